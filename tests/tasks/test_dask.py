"""`--scheduler`, against a real `dask scheduler` and real `dask worker` processes on loopback."""

import asyncio
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import dask
import psutil
import pytest
from distributed import Client
from stock_tools import needs_own
from support import RABBET, UNSELECTABLE, cli, error_of, many_functions, needs, slow, wait_until, write

import rabbet
from rabbet.tasks.cluster.timeouts import Timeouts
from rabbet.tasks.session import SessionOptions


class Cluster:
    """Each process has a directory and a cache of its own, so that nothing can be shared through files."""

    def __init__(self, home, protocol="tcp"):
        self.home, self.processes = home, []
        self.start(
            "scheduler",
            "--port=0",
            "--dashboard-address=127.0.0.1:0",
            f"--protocol={protocol}",
            f"--scheduler-file={home}/address",
        )
        self.address = wait_until(self._announced_address)

    def _announced_address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.home / "address").read_text())["address"]

    def start(self, *arguments, **environment):
        directory = self.home / str(len(self.processes))
        directory.mkdir()
        own = {"RABBET_CACHE_DIR": str(directory / "cache"), "TMPDIR": str(directory)}
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--no-dashboard"]
        with open(directory / "log", "wb") as log:
            self.processes.append(psutil.Popen(command, cwd=directory, env=os.environ | own | environment, stderr=log))
        return self.processes[-1]

    def add_worker(self, name, **environment):
        options = ["--nthreads=1", "--no-nanny", "--dashboard-address=127.0.0.1:0", f"--name={name}"]
        worker = self.start("worker", self.address, *options, **environment)
        wait_until(lambda: name in self.worker_names())
        return worker

    def remove(self, worker, name):
        worker.kill()
        wait_until(lambda: name not in self.worker_names())

    def worker_names(self):
        with Client(self.address, set_as_default=False) as client:
            return {worker["name"] for worker in client.scheduler_info(n_workers=-1)["workers"].values()}


@contextmanager
def running(home, **options):
    cluster = Cluster(home, **options)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster")) as started:
        started.add_worker("ash")
        started.add_worker("oak")
        yield started


def command(address, source="program.c"):
    return ["build", source, "-o", "program", "--scheduler", address, "--stats", "stats.json"]


def built_here():
    rabbet.build("program.c", "local", no_cache=True)
    return Path("local").read_bytes()


def test_the_program_is_the_local_one_and_only_misses_travel(cluster):
    for edited, sent in ((None, None), (None, 0), ("step77", 2)):
        write("program.c", many_functions(200, edited=edited))
        done = cli(*command(cluster.address))
        assert (done.returncode, done.stderr) == (0, b"")
        stats = json.loads(Path("stats.json").read_text())
        assert stats["sent"] == (2 * stats["parts"] if sent is None else sent)
        assert Path("program").read_bytes() == built_here()


def serves(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return "p.serve_spawned(" in " ".join(process.cmdline())


def test_a_worker_is_killed_in_the_middle_of_a_build(cluster):
    write("program.c", many_functions(600))
    victim = cluster.add_worker("elm")
    with subprocess.Popen([*RABBET, *command(cluster.address)], stderr=subprocess.PIPE) as build:
        # Its LLVM process exists from its first task on.
        wait_until(lambda: any(map(serves, victim.children())))
        victim.kill()
        assert build.poll() is None
        assert build.wait(timeout=120) == 0, build.stderr.read()
    assert Path("program").read_bytes() == built_here()


def test_a_crash_of_llvm_leaves_the_cluster_whole(cluster):
    message = error_of(cli(*command(cluster.address, write("crash.ll", UNSELECTABLE))))
    assert "crash.ll" in message
    assert "Cannot select" in message
    assert {"ash", "oak"} <= cluster.worker_names()
    assert rabbet.build(write("program.c", "int main() {}"), "program", scheduler=cluster.address).compiled == 1


@pytest.mark.parametrize("other", ["Rabbet 9.9", pytest.param("LLVM 22", marks=needs_own("llc")), "no Rabbet"])
def test_a_worker_with_other_software_is_refused_by_name(cluster, toolchain, other):
    environment = {"PYTHONPATH": os.path.abspath("site")}
    if other == "LLVM 22":
        # The same LLVM, but for one byte more in a tool that has lost its build ID.
        shutil.copytree(f"{toolchain.prefix}/bin", "llvm/bin", copy_function=os.symlink)
        os.symlink(f"{toolchain.prefix}/lib", "llvm/lib")
        os.unlink("llvm/bin/llc")
        write("llvm/bin/llc", f'#!/bin/sh\nexec {toolchain.tool("llc")} "$@"\n').chmod(0o755)
        environment = {"RABBET_LLVM": os.path.abspath("llvm")}
    elif other == "no Rabbet":
        write("site/rabbet/__init__.py", "")
    else:
        init = Path(shutil.copytree(Path(rabbet.__file__).parent, "site/rabbet"), "__init__.py")
        write(init, init.read_text().replace(rabbet.__version__, "9.9"))
    stranger = cluster.add_worker("yew", **environment)
    try:
        message = error_of(cli(*command(cluster.address, write("program.c", "int main() {}"))))
    finally:
        cluster.remove(stranger, "yew")
    assert "'yew' at tcp://127.0.0.1:" in message
    assert ("cannot load this Rabbet" if other == "no Rabbet" else f"it has {other}") in message


@pytest.mark.parametrize("listens", [False, slow(True)])
def test_an_unreachable_scheduler(listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        message = error_of(cli(*command(address, write("program.c", "int main() {}"))))
    assert f"cannot reach the Dask scheduler at {address}" in message
    assert message.count("\n") == 1


def wait_less(monkeypatch, **seconds):
    """Give every session of this process these timeouts."""
    monkeypatch.setattr(
        SessionOptions, "from_keywords", partial(SessionOptions.from_keywords, timeouts=Timeouts(**seconds))
    )


@pytest.mark.slow
def test_a_scheduler_with_no_workers_and_one_that_dies(scratch, monkeypatch):
    wait_less(monkeypatch, without_workers=0.1)
    source = write("program.c", many_functions(600))
    with running(scratch) as lonely:
        with pytest.raises(rabbet.RabbetError, match="has no workers"):
            rabbet.build(source, "program", scheduler=lonely.address)
        worker = lonely.add_worker("ash")
        with subprocess.Popen([*RABBET, *command(lonely.address)], stderr=subprocess.PIPE) as build:
            wait_until(lambda: any("p.serve_spawned(" in " ".join(child.cmdline()) for child in worker.children()))
            lonely.processes[0].kill()
            _, message = build.communicate(timeout=120)
    error_of(subprocess.CompletedProcess([], build.returncode, b"", message))


@contextmanager
def through(door, cluster):
    """The keywords for `rabbet.build`."""
    if door == "scheduler":
        yield {"scheduler": cluster.address}
    else:
        with Client(cluster.address, set_as_default=False) as client:
            yield {"executor": client.get_executor()}


def spoil_fetches(monkeypatch, how, count):
    """The client's next fetches fail or hang."""
    gather, left = Client._gather, iter(range(count))

    async def spoilt(client, *arguments, **options):
        if next(left, None) is None:
            return await gather(client, *arguments, **options)
        await asyncio.sleep(60 if how == "hang" else 0)
        raise OSError("the line is down")

    monkeypatch.setattr(Client, "_gather", spoilt)
    if how == "hang":
        wait_less(monkeypatch, fetch=1)


@pytest.mark.parametrize(
    ("door", "how"),
    [("scheduler", "fail"), pytest.param("scheduler", "hang", marks=pytest.mark.slow), ("executor", "fail")],
)
def test_a_fetch_is_tried_again_but_not_for_ever(cluster, monkeypatch, door, how):
    source = write("program.c", "int main() {}")
    with through(door, cluster) as options:
        spoil_fetches(monkeypatch, how, 1)
        rabbet.build(source, "program", no_cache=True, **options)
        assert Path("program").read_bytes() == built_here()
        spoil_fetches(monkeypatch, how, 99)
        with pytest.raises(rabbet.RabbetError, match=r"program\.c.*could not be fetched.*(line is down|no answer)"):
            rabbet.build(source, "program", no_cache=True, **options)


MOMENTS = [pytest.param("before", marks=pytest.mark.slow), "midway"]


@contextmanager
def freezing(processes, moment, monkeypatch):
    """Gives a function for `progress`, which is first called when the workers have been checked."""
    wait_less(monkeypatch, silence=3, connect=2)

    def freeze(*_):
        for process in processes:
            process.send_signal(signal.SIGSTOP)

    try:
        if moment == "before":
            freeze()
        yield freeze
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("moment", MOMENTS)
@pytest.mark.parametrize("who", [slow("scheduler"), "workers"])
def test_a_frozen_cluster_ends_the_build(cluster, monkeypatch, who, moment):
    frozen = cluster.processes[:1] if who == "scheduler" else cluster.processes[1:3]
    complaint = "cannot reach the Dask scheduler" if who == "scheduler" else "worker '(ash|oak)' at .* has not answered"
    with freezing(frozen, moment, monkeypatch) as freeze, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*goes on without it")  # One falls silent a moment before the other.
        with pytest.raises(rabbet.RabbetError, match=complaint):
            rabbet.build(write("program.c", "int main() {}"), "program", scheduler=cluster.address, progress=freeze)


@pytest.mark.slow
@pytest.mark.parametrize("moment", MOMENTS)
def test_the_build_goes_on_without_a_frozen_worker(cluster, monkeypatch, moment):
    source = write("program.c", many_functions())
    with (
        freezing(cluster.processes[1:2], moment, monkeypatch) as freeze,
        pytest.warns(rabbet.RabbetWarning, match="worker 'ash' at .* has not answered"),
    ):
        assert rabbet.build(source, "program", scheduler=cluster.address, progress=freeze).parts > 1
    assert Path("program").read_bytes() == built_here()


@pytest.mark.parametrize(
    ("door", "size"),
    [("scheduler", 2000), ("executor", 2000), pytest.param("scheduler", 11_000_000, marks=pytest.mark.slow)],
)
def test_a_large_task_gives_no_warning(cluster, door, size):
    limit = dask.config.set({"distributed.admin.large-graph-warning-threshold": "1kB"} if size < 10**7 else {})
    module = rabbet.IR(f'@text = constant [{size} x i8] c"{"é" * (size // 2)}"')
    with limit, through(door, cluster) as options, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        rabbet.build(module, "text.o", compile_only=True, optimize="none", stats="stats.json", **options)
    assert [str(warning.message) for warning in caught if warning.category is UserWarning] == []
    assert json.loads(Path("stats.json").read_text())["sent"]


@needs("openssl")
def test_tls_as_the_manual_sets_it_up(scratch, monkeypatch):
    certificate = [
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-subj",
        "/CN=cluster",
        "-keyout",
        "key.pem",
        "-out",
        "cert.pem",
    ]
    subprocess.run(["openssl", "req", *certificate], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": "True", "TLS__CA_FILE": os.path.abspath("cert.pem")}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__{part.upper()}": os.path.abspath(f"{part}.pem") for part in ("cert", "key")}
    for name, value in settings.items():
        monkeypatch.setenv(f"DASK_DISTRIBUTED__COMM__{name}", value)
    with running(scratch, protocol="tls") as secure:
        secure.start("worker", secure.address, "--protocol=tls", "--no-nanny", "--dashboard-address=127.0.0.1:0")
        assert cli(*command(secure.address, write("program.c", "int main() {}"))).returncode == 0
        monkeypatch.delenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT")
        monkeypatch.delenv("DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY")
        assert "cannot reach" in error_of(cli(*command(secure.address)))
