"""Two versions of LLVM at hand. `make test-llvm-23` installs the newer, and runs these."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import CC, MAIN, behaviour, cli, error_of, many_functions, needs, write

import rabbet
from rabbet.llvm.hacks.bitstream import producer_major
from rabbet.toolchain import locations, version
from rabbet.toolchain.discovery import find_toolchain, toolchain_of

OLD, NEW = toolchain_of(22), toolchain_of(23)
pytestmark = pytest.mark.skipif(not (OLD and NEW), reason="it needs both LLVM 22 and LLVM 23")
without_lld = pytest.mark.skipif(bool(NEW) and NEW.has("ld.lld"), reason="this LLVM 23 has its own lld")
TESTS = Path(__file__).parent.parent
TENTH = 'int puts(const char *); volatile float f = 0.1f; int main(void) { puts("hi"); return f * 75; }'


@pytest.fixture(autouse=True)
def no_choice(monkeypatch):
    monkeypatch.delenv("RABBET_LLVM", raising=False)


def compiled(toolchain, name, source, *flags):
    run = toolchain.run(
        "clang", ["-O2", "-fPIC", *(flags or ["-c", "-emit-llvm"]), "-xc", "-", "-o", name], source.encode()
    )
    assert not run.status, run.messages
    return name


def cc(*arguments, command=CC):
    return subprocess.run([command, *arguments], capture_output=True, timeout=120)


def test_the_oldest_that_can_read_the_inputs_is_chosen(monkeypatch):
    old, new = compiled(OLD, "old.bc", "int old(void) { return 1; }"), compiled(NEW, "new.bc", TENTH)
    text = compiled(NEW, "new.ll", TENTH, "-S", "-emit-llvm")
    chosen = [producer_major(rabbet.link(inputs)) for inputs in ([old], [write("a.c", TENTH)], [old, new], [text])]
    assert chosen == [22, 22, 23, 23]
    monkeypatch.setenv("RABBET_LLVM", "23")
    assert producer_major(rabbet.link(old)) == 23


def test_every_job_takes_the_newer_bitcode():
    new, expected = compiled(NEW, "new.bc", TENTH), (7, b"hi\n")
    for inputs in ([new], [part.bitcode for part in rabbet.split(new, 2)], [rabbet.twin(new)]):
        rabbet.build(inputs, "program")
        assert behaviour("program") == expected
    assert (cc("-O2", new, "-o", "by-cc").returncode, behaviour("by-cc")) == (0, expected)
    assert cli("run", new).returncode == 7
    with rabbet.JIT() as jit:
        jit.add(compiled(OLD, "old.bc", "int old(void) { return 40; }"))
        jit.add(compiled(NEW, "more.bc", "int old(void); int more(void) { return old() + 2; }"))
        assert jit.function("more")() == 42
    with ThreadPoolExecutor(1) as executor:
        rabbet.build(new, "program", executor=executor, no_cache=True)
    assert behaviour("program") == expected


@pytest.mark.parametrize("command", ["build", "split", "link", "twin", "run", "cc", "archive"])
def test_newer_bitcode_gets_both_versions_and_the_cure(command, monkeypatch, scratch):
    new = compiled(NEW, "new.bc", TENTH)
    subprocess.run(["ar", "qcS", "libnew.a", compiled(OLD, "native.o", "int n;", "-c"), new], check=True)
    arguments = {
        "split": [new, "-n2", "-o", "o"],
        "run": [new],
        "archive": [write("a.c", "int a;"), "-L.", "-lnew", "-o", "o"],
    }

    def message():
        words = arguments.get(command, [new, "-o", "o"])
        return error_of(cc(*words) if command == "cc" else cli(command.replace("archive", "build"), *words))

    monkeypatch.setenv("RABBET_LLVM", OLD.prefix)
    assert "LLVM 23, which is newer than Rabbet's LLVM 22; unset RABBET_LLVM" in message()
    if locations.is_own(NEW.prefix):
        monkeypatch.delenv("RABBET_LLVM")
        monkeypatch.setenv("XDG_DATA_HOME", str(scratch / "nothing"))
        assert "newer than Rabbet's LLVM 22; run `rabbet toolchain install --llvm 23`" in message()


def test_newer_text_without_a_mark_gets_a_hint():
    assert "if it is LLVM 23's, set RABBET_LLVM=23" in error_of(
        cli("link", write("a.ll", "@f = global float 0.1"), "-o", "o")
    )


def test_assembly_keeps_the_features_that_it_was_written_for(finest_parts):
    text = '__asm__(".globl {0}; {0}: {1}; ret"); int {0}(void); int use_{0}(void) {{ return {0}(); }}'
    modules = [
        compiled(NEW, f"{name}.bc", text.format(name, code), "-c", "-emit-llvm", "--target=aarch64-linux-gnu", march)
        for name, code, march in (
            ("a", "ldadd w0, w1, [sp]", "-march=armv8.1-a"),
            ("b", "cntb x0", "-march=armv8-a+sve"),
        )
    ]
    rabbet.build(rabbet.link(modules), "both.o", compile_only=True)
    code = OLD.run("llvm-objdump", ["-d", "both.o"]).output
    assert b"ldadd" in code and b"cntb" in code


def test_the_cache_keeps_the_versions_apart(monkeypatch):
    counts = []
    for choice in ("22", "23", "22", "23"):
        monkeypatch.setenv("RABBET_LLVM", choice)
        counts.append(bool(rabbet.build(rabbet.IR(MAIN), "program").compiled))
    assert counts == [True, True, False, False]


@without_lld
def test_what_needs_the_missing_lld_says_so(monkeypatch):
    new, needed = compiled(NEW, "new.o", TENTH, "-c", "-flto"), "needs the ld.lld of LLVM 23"
    subprocess.run(["ar", "qcS", "libnew.a", new], check=True)
    assert f"of new.o {needed}" in error_of(cli("build", new, "-flto", "-o", "o"))
    assert f"of libnew.a(new.o) {needed}" in error_of(cli("build", "libnew.a", "-o", "o"))
    assert f"of new.o {needed}" in error_of(cc("-flto", write("b.c", "int b;"), new, "-o", "o"))
    assert "needs the llvm-ar of LLVM 23" in error_of(cc("rc", "b.a", new, command=CC.replace("-cc", "-llvm-ar")))
    monkeypatch.setenv("RABBET_LLVM", "23")
    assert needed in error_of(cc("-flto", write("a.c", TENTH), "-o", "o"))
    assert "need lld 23" in cli("toolchain", "show").stdout.decode()
    assert not os.path.exists("o")


@without_lld
@pytest.mark.parametrize("way", ["-lnew", "-Wl,--library-path=lib,--library=new", "script"])
def test_no_way_leads_the_newer_bitcode_to_the_older_lld(way, monkeypatch):
    os.mkdir("lib")
    subprocess.run(["ar", "qcS", "lib/libnew.a", compiled(NEW, "new.o", TENTH)], check=True)
    monkeypatch.setenv("LIBRARY_PATH", "lib" if way == "-lnew" else "")
    write("script", "INPUT(new.o)")
    old = compiled(OLD, "old.o", "int old;", "-c", "-flto")
    assert "new.o" in error_of(cli("build", old, way, "-o", "o"))
    assert "new.o" in error_of(cc("-flto", old, way, "-o", "o"))


def test_an_archive_that_the_linker_passes_over_does_not_count():
    subprocess.run(["ar", "qcS", "libf.a", compiled(NEW, "new.o", "int f;")], check=True)
    compiled(OLD, "libf.so", "int f;", "-shared")
    assert cli("build", write("a.c", TENTH), "-L.", "-lf", "-o", "o").returncode == 0
    assert cc("-flto", "a.c", "-L.", "-lf", "-o", "o").returncode == 0


@without_lld
def test_the_older_lld_still_links_its_own_bitcode(monkeypatch):
    old = compiled(OLD, "old.o", many_functions(400), "-c", "-flto")
    assert cc("-flto", old, "-o", "expected").returncode == 0
    monkeypatch.setenv("RABBET_LLVM", "23")
    monkeypatch.setenv("RABBET_STATS", "stats")
    assert cc("-O2", "-flto", old, "-o", "program").returncode == 0
    assert behaviour("program") == behaviour("expected")
    assert json.loads(Path("stats").read_text())["parts"] > 1


def test_a_profile_from_the_other_version_is_matched_or_stale(monkeypatch, recwarn):
    source = write("a.c", many_functions(12))
    for recording, using in (("22", "23"), ("23", "22")):
        monkeypatch.setenv("RABBET_LLVM", recording)
        recorded = rabbet.tune(source, "expected", train="{}").profile
        assert recorded.ir_counts
        monkeypatch.setenv("RABBET_LLVM", using)
        rabbet.build(source, "counting", instrument=True)
        try:
            rabbet.build(source, "program", profile=recorded)
        except rabbet.RabbetError as error:
            assert "LLVM" in str(error) and "record it again" in str(error)
            continue
        assert behaviour("program") == behaviour("expected")
    assert all("stale" in str(warning.message) for warning in recwarn)


def test_the_optimizer_gets_the_very_counts_of_the_newer_runtime(monkeypatch):
    monkeypatch.setenv("RABBET_LLVM", "23")
    source = """volatile int n; __attribute__((noinline)) void rare(void) { n--; }
        __attribute__((noinline)) void often(void) { n++; } void (*volatile call)(void) = often;
        int main(void) { for (int i = 0; i < 1234; i++) call(); rare(); }"""
    write("counts", rabbet.tune(write("a.c", source), "program", train="{}").profile.ir_counts)
    shown = NEW.run("llvm-profdata", ["show", "--all-functions", "--counts", "--ic-targets", "counts"]).output.decode()
    blocks = {piece.split(":")[0]: piece for piece in shown.replace("\n    ", " ").split("\n  ")}
    assert "Block counts: [1234]" in blocks["often"] and "Block counts: [1]" in blocks["rare"]
    assert "often,       1234" in shown


def test_a_prefix_with_only_clang_borrows_from_the_system(monkeypatch):
    for real, folder in ((NEW.own_library, "lib"), (NEW.tool("clang"), "bin")):
        Path("bare", folder).mkdir(parents=True)
        Path("bare", folder, os.path.basename(real)).symlink_to(real)
    monkeypatch.setenv("RABBET_LLVM", "bare")
    assert (find_toolchain().major, locations.major_of(find_toolchain().tool("ld.lld"))) in ((23, 22), (23, 23))
    monkeypatch.setattr(version, "SYSTEM_PREFIXES", ())
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("XDG_DATA_HOME", os.path.abspath("nothing"))
    with pytest.raises(rabbet.RabbetError, match=r"ld\.lld' is missing, and no older LLVM has one"):
        find_toolchain()


@needs("cargo")
@pytest.mark.parametrize("level", ["3", "z"])
def test_cargo_with_a_rustc_that_loads_the_newer_library(level):
    """No such rustc can be installed. This one only claims to be: it writes the older bitcode."""
    compiled(NEW, "main.o", "int main(void) {}", "-c")
    os.makedirs("sysroot/bin")
    linking = ["main.o", "-Wl,--no-as-needed,--allow-shlib-undefined", NEW.own_library, f"-Wl,-rpath,{NEW.prefix}/lib"]
    assert not NEW.run("clang", [*linking, "-o", "sysroot/bin/rustc"]).status
    claims = f"""case "$*" in
        -vV) rustc -vV | sed 's/^LLVM version.*/LLVM version: 23.1.3/';;
        '--print sysroot') echo '{os.path.abspath("sysroot")}';;
        *) exec rustc "$@";; esac"""
    write("rustc-23", f"#!/bin/sh\n{claims}\n").chmod(0o755)
    subprocess.run(["cp", "-r", TESTS / "cargo/workspace", "."], check=True)
    settings = {"RUSTC": os.path.abspath("rustc-23"), "RABBET_STATS": os.path.abspath("stats")}
    settings |= {
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": level,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    outcomes = []
    for command in (["cargo"], ["cargo", "rabbet"]):
        os.utime("workspace/app/src/main.rs")
        building = [*command, "build", "--offline", "--release", "-p", "my-app"]
        subprocess.run(building, cwd="workspace", env=os.environ | settings, check=True)
        outcomes.append(behaviour("workspace/target/release/my-app"))
    stats = json.loads(Path("stats").read_text())
    assert (outcomes[1], stats["fallbacks"]) == (outcomes[0], [])
    assert b"rustc" in Path("workspace/target/release/my-app").read_bytes() and stats["parts"] > 1
