import pytest

from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.linker.lto.crates import is_for_c
from rabbet.system.errors import HandOver

HOST = "x86_64-unknown-linux-gnu"
CARGOS = "--crate-name app --edition=2021 src/main.rs --emit=dep-info,link -C opt-level=3 --out-dir deps"


def line(more):
    return RustcLine([*CARGOS.split(), *more.split()])


@pytest.mark.parametrize(
    ("more", "does_lto"),
    [
        ("--crate-type bin -C lto", True),
        ("--test -Clto=thin", True),
        ("--crate-type=cdylib --codegen lto=fat", True),
        ("--crate-type bin -C lto=fat -C lto=no", False),
        ("--crate-type bin --cfg lto", False),
        ("--crate-type lib -C lto=fat", False),
        ("--crate-type bin -C lto --print=file-names", False),
    ],
)
def test_which_calls_do_lto(more, does_lto):
    assert line(more).does_lto == does_lto


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ("-Cprofile_use=a.profdata", "-C profile-use"),
        ("-C llvm-args=-inline-threshold=1", "-C llvm-args"),
        ("-Zsanitizer=address", "-Z sanitizer"),
        ("--target riscv64gc-unknown-linux-gnu", "it is for riscv64gc"),
        ("--emit asm", "--emit=asm"),
        ("-g -Csplit-debuginfo=unpacked", "split debug info"),
        ("-C opt-level=0", "opt-level is 0"),
    ],
)
def test_what_is_left_to_rustc(more, reason):
    line("--crate-type bin -C lto -Csplit-debuginfo=unpacked").check(HOST)
    with pytest.raises(HandOver, match=reason):
        line(f"--crate-type bin -C lto {more}").check(HOST)


def test_the_line_without_lto_keeps_all_else_in_order():
    given = line("-C lto=fat -Clink-arg=-Clto -C codegen_units=4 -O -C linker=clang -l static=z")
    kept = [*CARGOS.split(), "-Clink-arg=-Clto", "-O", "-l", "static=z"]
    assert given.without_lto("ours/clang")[: len(kept)] == kept
    assert RustcLine(given.without_lto("ours/clang")).codegen.items() >= {("linker", "ours/clang")}


def test_names_for_c():
    rusts = [
        "_ZN6engine4pick17h31e2f66572b5abe2E",
        "_RNvNtCsjrHSEGnQ3l9_3std9panicking11EMPTY_PANIC",
        "anon.ab.1.llvm.42",
    ]
    others = ["main", "_ZN6engine4pickEv", "_Reset", "_READ_ADC0", "cxxbridge1$string$new", "rust_eh_personality"]
    assert list(filter(is_for_c, rusts + others)) == others
