"""`cargo rabbet` against plain cargo, on `workspace/`."""

import json
import os
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
from cargo_workspace import APP, cargo, edit, workspace  # noqa: F401
from emulation import NEEDS_QEMU, emulated
from support import behaviour, needs, slow, symbols, write

import programs.rust
from rabbet.codegen.rustc import RustcBackend
from rabbet.codegen.tasks import compile_part
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.rust import ask_rustc

pytestmark = needs("cargo")
HOST = "x86_64-unknown-linux-gnu"
LIBRARY = """thread_local!(static SEEN: std::cell::RefCell<Vec<f32>> = Default::default());
pub fn note(numbers: &mut [f32], at: usize) -> String {
    numbers.iter_mut().for_each(|number| *number = number.mul_add(2.0, 1.0));
    SEEN.with_borrow_mut(|seen| seen.push(numbers[at]));
    format!("{numbers:?}")
}
pub unsafe fn never() { std::hint::unreachable_unchecked() }"""
C_USER = """#include <stdio.h>
int distinct_words(unsigned long);
int main(void) { printf("%d\\n", distinct_words(3)); }"""


def in_parts(*arguments, **environment):
    """The statistics of the last link."""
    Path("stats").unlink(missing_ok=True)
    assert "rabbet:" not in cargo("rabbet", *arguments, **environment).stderr
    stats = json.loads(Path("stats").read_text())
    assert stats["parts"] > 1
    assert not stats["fallbacks"]
    return stats


def panic_of(program):
    done = subprocess.run([program, "x"], capture_output=True, text=True, env={"RUST_BACKTRACE": "1"})
    return done.returncode, done.stdout, re.sub(r"'main' \(\d+\)", "", done.stderr)


def both_programs(**environment):
    """The same target directory serves both, so only the last step is repeated."""
    cargo("build", *APP, **environment)
    shutil.copy("target/release/my-app", "stock")
    os.utime("app/src/main.rs")
    in_parts("build", *APP, **environment)
    return "target/release/my-app", "./stock"


@pytest.mark.slow
@pytest.mark.parametrize("debug", [pytest.param(level, marks=NEEDS_QEMU) for level in "10"])
def test_another_target(debug):
    target, settings = (
        "aarch64-unknown-linux-gnu",
        programs.rust.cross_compiler() | {"CARGO_PROFILE_RELEASE_DEBUG": debug},
    )
    cargo("build", *APP, "--target", target, **settings)
    expected = emulated(program := f"target/{target}/release/my-app")
    os.utime("app/src/main.rs")
    in_parts("build", *APP, "--target", target, **settings)
    assert emulated(program) == expected
    assert expected[1]


def without_times(messages):
    return sorted(re.sub(r" in [\d.]+s", "", messages).splitlines())


def script(name, text):
    (path := write(name, f"#!/bin/sh\n{text}\n")).chmod(0o755)
    return str(path.absolute())


@pytest.mark.parametrize(
    "profile",
    [
        {"DEBUG": "1"},
        {"OPT_LEVEL": "z", "PANIC": "abort", "STRIP": "true", "CODEGEN_UNITS": "16", "LTO": "thin"},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"OPT_LEVEL": "s", "DEBUG": "2"}, marks=pytest.mark.slow),
        pytest.param({"OPT_LEVEL": "1", "DEBUG": "line-tables-only", "INCREMENTAL": "true"}, marks=pytest.mark.slow),
        pytest.param({"OPT_LEVEL": "2", "OVERFLOW_CHECKS": "true", "STRIP": "none"}, marks=pytest.mark.slow),
    ],
    ids=lambda profile: "-".join(profile.values()),
)
def test_the_program_is_that_of_rustcs_lto(profile):
    if {"LTO", "INCREMENTAL"} & profile.keys():
        write("engine/src/lib.rs", Path("engine/src/lib.rs").read_text().replace("#[link_section", "// "))
        edit("app/src/main.rs", "[u32; 2]", "[u32; 1]")
    if "PANIC" not in profile:
        edit("app/src/main.rs", "let unused = 1;", 'let _ = std::panic::catch_unwind(|| { println!("a"); panic!() });')
    ours, stock = both_programs(**{f"CARGO_PROFILE_RELEASE_{name}": value for name, value in profile.items()})
    assert behaviour(ours) == behaviour(stock)
    assert panic_of(ours) == panic_of(stock)
    assert bool(symbols(ours)) == bool(symbols(stock))
    assert not [name for name in symbols(ours) if ".rabbet." in name or name.startswith("constant.")]
    assert os.path.getsize(ours) < 1.1 * os.path.getsize(stock)


@needs("gdb")
def test_an_edit_compiles_little_and_moves_the_lines(monkeypatch):
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_DEBUG", "1")
    parts = in_parts("build", *APP)["parts"]
    edit("engine/src/lib.rs", "use std::cell::Cell;", "\n\nuse std::cell::Cell;")
    edit("app/src/main.rs", "the saw", "the\n saw")
    assert 1 <= in_parts("build", *APP)["compiled"] <= 3 < parts
    assert re.search(r"(?s)panicked at engine/src/lib.rs:43:5.*main.rs:60:5", panic_of("target/release/my-app")[2])
    command = ["gdb", "-batch", "-ex", "break engine::pick", "-ex", "run", "-ex", "bt", "target/release/my-app"]
    frames = subprocess.run(command, capture_output=True, text=True).stdout
    assert re.search(r"#0 .*engine::pick .*lib.rs:43\n#1 .*my_app::fail .*main.rs:48\n#2 .*main.rs:60", frames), frames


def test_a_checkout_at_another_path_finds_all_in_the_shared_cache(scratch, monkeypatch):
    monkeypatch.setenv("RABBET_SHARED_CACHE", str(scratch / "shared"))
    monkeypatch.setenv("CARGO_PROFILE_RELEASE_DEBUG", "1")
    shutil.copytree(".", scratch / "elsewhere")
    in_parts("build", *APP)
    monkeypatch.chdir(scratch / "elsewhere")
    assert in_parts("build", *APP, RABBET_CACHE_DIR="cache", RABBET_STATS=os.path.abspath("stats"))["compiled"] == 0
    assert "at ./engine/src/lib.rs:41:5" in panic_of("target/release/my-app")[2]
    assert bytes(scratch / "work") not in Path("target/release/my-app").read_bytes()


def test_messages_and_statuses_are_cargos():
    def compare(*arguments, status=0):
        results = []
        for command in ([], ["rabbet"]):
            os.utime("app/src/main.rs")
            done = cargo(*command, *arguments, *APP, status=status)
            results.append((sorted(done.stdout.splitlines()), without_times(done.stderr)))
        assert results[0] == results[1]
        return done.stdout + done.stderr

    in_parts("build", *APP)
    assert "unused variable" in compare("run", "--message-format=json", status=3)
    compare("build", "--no-such-flag", status=1)
    edit("app/src/main.rs", "let unused = 1;", 'let unused: u8 = "";')
    assert "error[E0308]: mismatched types" in compare("build", status=101)
    edit("app/src/main.rs", 'let unused: u8 = "";', 'extern "C" { fn missing(); } let unused = unsafe { missing() };')
    said = cargo("rabbet", "build", *APP, status=101).stderr
    assert [said.count(text) for text in ("undefined symbol: missing", "unused variable:", "rabbet:")] == [1, 1, 0]
    assert "duplicate" not in said


def test_run_test_bench_and_install():
    assert "plugins [22, 11]" in cargo("rabbet", "run", *APP, "--", "--config", "x", status=101).stdout
    in_parts("test", *APP)
    assert "measured 2" in cargo("rabbet", "bench", "-p", "my-app", "--bench", "once").stdout
    os.utime("app/src/main.rs")
    in_parts("install", "--path", "app", "--root", "installed")
    assert behaviour("installed/bin/my-app")[0] == 3


@pytest.mark.parametrize(("crate", "library"), [("for-c", "libfor_c.so"), slow("for-c-static", "libfor_c_static.a")])
def test_libraries_for_c(crate, library):
    def result():
        path = os.path.abspath(f"target/release/{library}")
        subprocess.run(["cc", write("user.c", C_USER), path, "-o", "user"], check=True)
        exported = symbols(path, "--defined-only", "-D") if library.endswith(".so") else None
        return behaviour("user"), exported

    cargo("build", "--release", "-p", crate)
    stock = result()
    os.utime("for-c/src/lib.rs")
    in_parts("build", "--release", "-p", crate)
    assert result() == stock
    sections = subprocess.run(["objdump", "-h", "user", f"target/release/{library}"], capture_output=True).stdout
    assert all(each.count(b" .debug_str ") <= 1 for each in sections.split(b"file format"))
    assert stock[0] == (0, b"105\n")
    assert not [
        name for name, kind in symbols("user").items() if kind == "T" and "4core" in name and "builtins" not in name
    ]


def test_flags_a_linker_and_a_wrapper_from_the_configuration():
    script("tools/wrapper", 'echo "$*" >> "${0%/*}/wrapped"; exec "$@"')
    script("tools/gcc", 'echo "$*" >> "${0%/*}/linked"; exec cc "$@"')
    flags = ["-Ctarget-cpu=x86-64-v3", "-Crelocation-model=static", "-Clink-arg=-Wl,--defsym=marker=7"]
    settings = f'[build]\nrustc-wrapper = "tools/wrapper"\nrustflags = {flags}\n'
    write(".cargo/config.toml", settings + f'[target.{HOST}]\nlinker = "tools/gcc"\n')
    in_parts("build", *APP, "--target", HOST)
    status, output = behaviour(program := f"target/{HOST}/release/my-app")
    assert (status, output.splitlines()[-2]) == (3, b"allocated true, avx true")
    assert symbols(program)["marker"] == "A"
    assert {"engine", "my_app"} <= set(re.findall(r"--crate-name (\w+)", Path("tools/wrapped").read_text()))
    assert re.search(r"lto\.0\.o.* -no-pie", Path("tools/linked").read_text())


@needs("sccache")
def test_with_sccache(scratch):
    sccache = {"SCCACHE_DIR": str(scratch / "sccache"), "SCCACHE_SERVER_PORT": str(20000 + os.getpid() % 10000)}
    subprocess.run(["sccache", "--start-server"], env=os.environ | sccache, check=True, capture_output=True)
    try:
        for _ in range(2):
            cargo("clean")
            in_parts("build", *APP, RUSTC_WRAPPER="sccache", **sccache)
    finally:
        report = subprocess.run(["sccache", "--stop-server"], env=os.environ | sccache, capture_output=True, text=True)
    assert re.search(r"Cache hits +[1-9]", report.stdout)
    assert behaviour("target/release/my-app")[0] == 3


def test_one_job_means_one_worker():
    edit("engine/src/lib.rs", "to_lowercase", "to_uppercase")
    stats = in_parts("build", "-j1", *APP)
    assert stats["compiled"] > 1
    assert sum(stats["seconds_by_action"].values()) <= stats["seconds"]


def test_what_only_rustc_can_do_goes_to_rustc():
    said = cargo(
        "rabbet", "build", *APP, CARGO_PROFILE_RELEASE_DEBUG="1", CARGO_PROFILE_RELEASE_SPLIT_DEBUGINFO="packed"
    )
    assert re.findall("rabbet: .*", said.stderr) == [
        "rabbet: warning: rustc has done the LTO of `my_app` itself, without parts or cache: "
        "only rustc can write split debug info"
    ]
    assert os.path.exists("target/release/my-app.dwp")
    assert json.loads(Path("stats").read_text())["fallbacks"]


def test_constructors_whose_order_only_rustc_knows():
    said = cargo("rabbet", "build", *APP, CARGO_PROFILE_RELEASE_CODEGEN_UNITS="4").stderr
    assert "rustc's order in the section '.init_array' is known only for" in said


def test_the_linker_wraps_and_exports_what_it_would_after_rustcs_lto():
    odd = '#[export_name = "_ZN3foo3bar17h0123456789abcdefE"] extern "C" fn odd() {}'
    edit("app/src/main.rs", "struct Guard;", f"{odd} struct Guard;")
    in_parts("rustc", *APP, "--bin", "my-app", "--", "-Clink-arg=-rdynamic")
    assert "_ZN3foo3bar17h0123456789abcdefE" in symbols("target/release/my-app", "-D")
    wrapping = "-Clink-args=-Wl,--wrap,offset_for_c,--defsym=__wrap_offset_for_c=__real_offset_for_c"
    said = cargo("rabbet", "rustc", *APP, "--bin", "my-app", "--", wrapping).stderr
    assert "the linker redefines 'offset_for_c'" in said


def test_rustc_has_the_users_environment():
    seen = 'println!("{:?} {:?}", option_env!("RUSTC_WRAPPER"), option_env!("RABBET_CARGO"));'
    edit("app/src/main.rs", "let unused = 1;", seen)
    for wrapper, expected in (({}, b"None None"), ({"RUSTC_WRAPPER": "env"}, b'Some("env") None')):
        in_parts("build", *APP, **wrapper)
        assert behaviour("target/release/my-app")[1].startswith(expected)


def test_a_faulty_shared_cache_costs_a_command_one_warning():
    arguments = ("rabbet", "build", *APP, "-p", "for-c")
    said = cargo(*arguments, RABBET_SHARED_CACHE=f"{os.devnull}/shared", RABBET_STATS="").stderr
    assert said.count("rabbet: ") == said.count("shared cache") == 1
    assert "rabbet: " not in cargo(*arguments).stderr


def test_a_profile_without_lto_is_left_alone():
    assert "rabbet" not in cargo("rabbet", "build", *APP, CARGO_PROFILE_RELEASE_LTO="false").stderr.replace(
        os.getcwd(), ""
    )
    assert not os.path.exists("stats")


def test_another_llvm_means_plain_cargo():
    rustc = script(
        "rustc",
        'if [ "$1" = -vV ]; then rustc -vV | sed "s/^LLVM version: 22/LLVM version: 17/"; else exec rustc "$@"; fi',
    )
    said = cargo("rabbet", "check", "-p", "engine", RUSTC=rustc).stderr
    assert re.fullmatch(
        r"rustc \S+ has LLVM 17\S+, and Rabbet needs LLVM 22 or 23; running plain cargo",
        *re.findall("rabbet: warning: (.*)", said),
    )


@pytest.mark.slow
def test_the_rust_release_that_the_tuned_library_is_from():
    in_parts("build", *APP, PATH=f"{programs.rust.toolchain()}/bin:{os.environ['PATH']}")
    assert behaviour("target/release/my-app")[0] == 3


@pytest.mark.parametrize(("level", "processor"), [("3", "x86-64-v3"), ("z", "x86-64")])
def test_code_generation_is_rustcs(level, processor):
    def listing(path):
        return subprocess.run(["objdump", "-dr", path], capture_output=True, check=True).stdout.splitlines()[2:]

    flags = [f"-Copt-level={level}", f"-Ctarget-cpu={processor}", "-Ccodegen-units=1", "--edition=2021"]
    subprocess.run(["rustc", *flags, "--crate-type=lib", "--emit=llvm-bc,obj", write("lib.rs", LIBRARY)], check=True)
    call = partial(compile_part, RustcBackend(level, processor, ""), Path("lib.bc").read_bytes())
    with Session(SessionOptions(ask_rustc("rustc").toolchain)) as session:
        write("ours.o", session.wait(Task(call, "compile", "lib.bc", takes_toolchain=True)))
    assert listing("ours.o") == listing("lib.o")
