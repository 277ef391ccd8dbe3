"""RABBET_SHARED_CACHE, with a directory and with a real S3 server. A machine is a local cache and a checkout."""

import json
import os
import pickle
import shutil
import socket
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest
from stock_tools import needs_lld
from support import CC, RABBET, behaviour, cli, emit_bitcode, error_of, many_functions, wait_until, write

import rabbet
from programs import s3
from rabbet.tasks.cache.sharing import FINISH, SharedCache, SharedPlace
from rabbet.tasks.cache.store import Store
from rabbet.tasks.cache.tiers import EDITION, Tiers, private

BUCKET = "team"
SECRETS = [*s3.WRITER, *s3.READER, "wrong-secret"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3.s3_server(tmp_path_factory.mktemp("s3"), BUCKET) as started:
        yield started


class Bucket:
    def __init__(self, server, prefix):
        (self.port, self._client), self._prefix = server, prefix
        self.location = f"s3://{BUCKET}/{prefix}"

    def entries(self):
        listed = self._client.list_objects_v2(Bucket=BUCKET, Prefix=f"{self._prefix}/").get("Contents", ())
        return {each["Key"]: self._client.get_object(Bucket=BUCKET, Key=each["Key"])["Body"].read() for each in listed}

    def write(self, name, content):
        self._client.put_object(Bucket=BUCKET, Key=name, Body=content)


class Directory:
    def __init__(self, path):
        self.location = str(path)

    def entries(self):
        return {path: path.read_bytes() for path in Path(self.location).rglob("*") if path.is_file()}

    def write(self, name, content):
        name.write_bytes(content)


@pytest.fixture
def bucket(server, scratch, monkeypatch):
    found = Bucket(server, scratch.name)
    for name, value in {**s3.environment_for(found.port), "RABBET_SHARED_CACHE": found.location}.items():
        monkeypatch.setenv(name, value)
    return found


@pytest.fixture
def directory(scratch, monkeypatch):
    monkeypatch.setenv("RABBET_SHARED_CACHE", str(scratch / "shared cache"))
    return Directory(scratch / "shared cache")


@pytest.fixture(params=["directory", "bucket"])
def store(request):
    return request.getfixturevalue(request.param)


def on(machine, **more):
    os.makedirs(machine, exist_ok=True)
    return {"cwd": machine, "env": os.environ | {"RABBET_CACHE_DIR": os.path.abspath(f"{machine}/cache")} | more}


def build(machine, *flags, edited=None, warning="", **environment):
    """The statistics. The source has an absolute path, as under CMake."""
    source = write(f"{machine}/app.c", many_functions(edited=edited)).absolute()
    done = cli("build", source, "-o", "app", "--stats", "stats", *flags, **on(machine, **environment))
    said = done.stderr.decode()
    assert (done.returncode, said.count("\n")) == (0, bool(warning)), said
    assert warning in said
    assert not any(secret in said for secret in SECRETS)
    assert behaviour(f"{machine}/app")[0] == 0
    return json.loads(Path(machine, "stats").read_text())


def test_a_fresh_machine_compiles_only_what_changed(store):
    first = build("first")
    assert first["compiled"] == first["parts"] > 4
    assert build("second")["compiled"] == 0
    assert behaviour("second/app") == behaviour("first/app")
    assert 1 <= build("third", edited="step7")["compiled"] <= 2
    build("alone", edited="step7", RABBET_SHARED_CACHE="")
    assert Path("third/app").read_bytes() == Path("alone/app").read_bytes()


def test_read_mode_never_writes(store):
    build("first")
    before = store.entries()
    assert build("second", edited="step7", RABBET_SHARED_CACHE_MODE="read")["cached"] > 4
    assert store.entries() == before


def test_a_damaged_entry_is_a_miss_and_is_replaced(store):
    parts = build("first")["parts"]
    entries = store.entries()
    others = [*entries.values(), b""][1:]
    for number, ((name, content), other) in enumerate(zip(entries.items(), others, strict=True)):
        store.write(name, (content[:-1], content[:20], b"", content[:-1] + bytes([content[-1] ^ 1]), other)[number % 5])
    assert build("second")["compiled"] == parts
    assert Path("second/app").read_bytes() == Path("first/app").read_bytes()
    assert build("third")["compiled"] == 0


def test_writers_may_race(store):
    machines = ["a", "b", "c"]
    for machine in machines:
        write(f"{machine}/app.c", many_functions())
    command = [*RABBET, "build", "app.c", "-o", "app"]
    builds = [subprocess.Popen(command, stderr=subprocess.PIPE, **on(machine)) for machine in machines]
    assert [(each.communicate()[1], each.returncode) for each in builds] == [(b"", 0)] * 3
    assert build("fresh")["compiled"] == 0


def test_a_warm_machine_fills_a_new_shared_cache(directory):
    build("first", RABBET_SHARED_CACHE="")
    assert build("first")["compiled"] == 0
    assert 1 <= build("second", edited="step7")["compiled"] <= 2
    written = {path: path.stat().st_ino for path in directory.entries()}
    build("first")
    assert {path: path.stat().st_ino for path in directory.entries()} == written
    shutil.rmtree(directory.location)
    assert build("first")["compiled"] == build("third")["compiled"] == 0


def test_no_cache_leaves_it_alone(directory):
    build("first", "--no-cache")
    assert not directory.entries()


@pytest.mark.parametrize(
    ("fault", "warning"),
    [({"latency": 1.5}, "it is too slow"), ({"latency": 60}, "it is too slow"), ({"is_full": True}, "it is full")],
)
def test_a_faulty_server_costs_one_warning(bucket, fault, warning):
    with s3.proxy(bucket.port, **fault) as port:
        build("first", warning=warning, **s3.environment_for(port))


def test_a_reply_that_is_cut_short_is_a_miss(bucket):
    build("first")
    with s3.proxy(bucket.port, longest_reply=1500) as port:
        assert build("second", RABBET_SHARED_CACHE_MODE="read", **s3.environment_for(port))["compiled"]
    assert Path("second/app").read_bytes() == Path("first/app").read_bytes()


def test_refusals_cost_one_warning(bucket):
    build("wrong", warning="it refuses the credentials", AWS_SECRET_ACCESS_KEY="wrong-secret")
    build("missing", warning="there is no such bucket", RABBET_SHARED_CACHE="s3://nowhere/x")
    build("no scheme", warning="AWS_ENDPOINT_URL must be a URL", AWS_ENDPOINT_URL=f"127.0.0.1:{bucket.port}")
    build("pasted", AWS_ACCESS_KEY_ID=f"{s3.WRITER[0]}\n", AWS_SECRET_ACCESS_KEY=f" {s3.WRITER[1]}\r\n")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://user:wrong-secret@127.0.0.1:{unused.getsockname()[1]}"
        build("unreachable", warning="it cannot be reached", AWS_ENDPOINT_URL=address)


def test_a_reader_that_may_not_write_still_reads(bucket):
    build("first")
    reading = s3.environment_for(bucket.port, s3.READER)
    assert build("second", edited="step7", warning="cannot write to the shared cache", **reading)["cached"] > 4


def test_credentials_from_a_profile(bucket, monkeypatch):
    key, secret = s3.WRITER
    write("credentials", f"[team]\naws_access_key_id = {key}\naws_secret_access_key = {secret}\n")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    chosen = {"AWS_SHARED_CREDENTIALS_FILE": os.path.abspath("credentials"), "AWS_PROFILE": "team"}
    build("first", AWS_EC2_METADATA_DISABLED="true", **chosen)
    assert bucket.entries()


def test_a_faulty_directory_costs_one_warning(directory):
    build("reader", warning="No such file or directory", RABBET_SHARED_CACHE_MODE="read")
    assert not os.path.exists(directory.location)
    build("misled", warning="File exists", RABBET_SHARED_CACHE=str(write("file", "").absolute()))
    build("first")
    for path in directory.entries():
        path.unlink()
        os.mkfifo(path)  # Opening one hangs, as on a file server that is gone.
    build("second", warning="it is too slow")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("RABBET_SHARED_CACHE", "s3://key:wrong-secret@team/x", "must be a directory or s3://"),
        ("RABBET_SHARED_CACHE", "https://wrong-secret.example/team", "must be a directory or s3://"),
        ("RABBET_SHARED_CACHE", "s3:/team/x", "must be a directory or s3://"),
        ("RABBET_SHARED_CACHE_MODE", "readonly", "must be `read` or `write`"),
    ],
)
def test_a_setting_that_makes_no_sense(directory, name, value, message):
    said = error_of(cli("build", write("app.c", "int main() {}"), "-o", "app", env=os.environ | {name: value}))
    assert f"{name} {message}" in said
    assert "wrong-secret" not in said


@needs_lld
def test_lto_of_rabbet_cc(directory):
    for machine in ("first", "second"):
        source = write(f"{machine}/app.c", many_functions()).absolute()
        subprocess.run([CC, "-O2", "-flto", source, "-o", "app"], check=True, **on(machine, RABBET_STATS="stats"))
    stats = json.loads(Path("second/stats").read_text())
    assert stats["cached"] == stats["parts"] > 0


def test_the_jit_shares_its_functions_and_no_pickle(directory):
    module = write("app.bc", emit_bitcode(write("app.c", many_functions()))).absolute()
    first = cli("run", module, "--stats", "stats", **on("first"))
    compiled = json.loads(Path("first/stats").read_text())["compiled"]

    def second_compiles_nothing():
        shutil.rmtree("second", ignore_errors=True)
        done = cli("run", module, "--stats", "stats", **on("second", RABBET_SHARED_CACHE_MODE="read"))
        assert (done.returncode, done.stdout, done.stderr) == (0, first.stdout, b"")
        return json.loads(Path("second/stats").read_text())["compiled"] == 0

    assert compiled > 50
    wait_until(second_compiles_nothing)  # The first one's server may still be writing.
    assert any(b"SummarizedInput" in content for content in Directory("first/cache").entries().values())
    assert not any(b"SummarizedInput" in content for content in directory.entries().values())


def test_the_shared_cache_cannot_supply_a_private_entry(directory):
    key = private(bytes(32))
    Store(directory.location).put(key, [pickle.dumps("planted")])
    tiers = Tiers(local := Store.from_environment(), SharedPlace.from_environment())
    assert tiers.get(key).result() is None
    assert local.get(key) is None


def test_after_a_refused_upload_none_is_waited_for(directory, monkeypatch):
    write(f"{directory.location}/entries-v1/0", "a file in the place of a folder")
    shared = SharedCache(SharedPlace.from_environment())
    refused, taken = bytes(32), b"\xff" * 32
    shared.put(refused, b"x")
    shared.put(taken, b"x")
    while shared.is_writable or not shared.stored:
        shared.collect()
    sent = []
    monkeypatch.setattr(shared, "_send", lambda kind, *_: sent.append(kind))
    shared.close()
    assert FINISH not in sent
    assert len(shared.warnings) == 1


def _become_machine(environment):
    os.environ.update(environment)


def test_cluster_workers_use_their_own_cache_and_the_shared_one(scratch, monkeypatch):
    source, shared = write("app.c", many_functions()), Directory(scratch / "shared")

    def build_on(worker, caller, **keywords):
        monkeypatch.setenv("RABBET_CACHE_DIR", str(scratch / caller))
        settings = {"RABBET_CACHE_DIR": str(scratch / worker), "RABBET_SHARED_CACHE": shared.location}
        with ProcessPoolExecutor(1, get_context("fork"), _become_machine, (settings,)) as executor:
            rabbet.build([source], caller + ".out", executor=executor, **keywords)
        return {path.name: path.stat().st_ino for path in Directory(scratch / worker).entries()}

    assert not build_on("worker", "uncached", no_cache=True)
    kept = build_on("worker", "first")
    wait_until(lambda: len(shared.entries()) > len(kept) > 8)
    uploaded = {path: path.stat().st_ino for path in shared.entries()}
    assert build_on("other worker", "second").keys() >= {path.name for path in uploaded} - {EDITION.hex()}
    assert {path: path.stat().st_ino for path in shared.entries()} == uploaded, "nothing was compiled again"
    shutil.rmtree(shared.location)
    assert build_on("worker", "third").items() >= kept.items()
    assert Path("third.out").read_bytes() == Path("second.out").read_bytes() == Path("uncached.out").read_bytes()
