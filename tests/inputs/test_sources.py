"""Input as people have it."""

import codecs
import subprocess
from pathlib import Path

import pytest
from support import MAIN, behaviour, cli, emit_bitcode, in_order, many_functions, needs, slow, text_of, write

import rabbet

OLD_BITCODE = Path(__file__).with_name("bitcode")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mark.ll", codecs.BOM_UTF8 + MAIN.encode()),
        ("windows.ll", ("; a comment\n" + MAIN).replace("\n", "\r\n").encode()),
        ("powershell.ll", MAIN.encode("utf-16")),
        ("no suffix", MAIN.encode()),
        ("text.bc", MAIN.encode()),
        ("text.c", b"; ModuleID = 'x'\n" + MAIN.encode()),
        ('dossier été/l\'entrée $(x) "q".txt', MAIN.encode()),
        ("not utf-8 \udcff.ll", MAIN.encode()),
        ("-dash é.c", b"int main(void) { return 7; }"),
        ("@at.c", codecs.BOM_UTF8 + b"int main(void) {\r\n return 7; }"),
    ],
    ids=range(10),
)
def test_any_name_and_encoding(name, content):
    rabbet.build(write(name, content), "résultat final")
    assert behaviour("résultat final")[0] == 7


def test_standard_input_and_pipes():
    for content in (MAIN.encode(), emit_bitcode(write("main.ll", MAIN))):
        for name in ("-", "/dev/stdin"):
            assert cli("build", name, "-o", "program", input=content).returncode == 0
            assert behaviour("program")[0] == 7


@pytest.mark.parametrize("major", range(14, 22))
def test_older_bitcode(major, finest_parts):
    old = OLD_BITCODE / f"llvm-{major}.bc"
    for source in (old, rabbet.link(in_order(rabbet.split(old, 3)))):
        rabbet.build(source, "program", optimize="none")
        assert behaviour("program") == (0, b"oak 42\n")


@pytest.mark.parametrize("optimize", ["none", "whole"])
def test_thin_and_full_lto_objects_mix(optimize):
    thin = emit_bitcode(write("thin.c", many_functions(20).replace("int main(", "int entry(")), "-flto=thin")
    full = emit_bitcode(write("full.c", "int entry(int, char **); int main(void) { entry(1, 0); return 7; }"), "-flto")
    for inputs in ([thin, full], [full, thin], [rabbet.link([thin, full])]):
        rabbet.build(inputs, "program", optimize=optimize)
        assert behaviour("program")[0] == 7


def test_text_with_no_layout_is_aligned_for_the_target():
    (part,) = rabbet.split(rabbet.IR("define ptr @f() { %x = alloca i128 ret ptr %x }"), 1)
    assert "alloca i128, align 16" in text_of(part.bitcode)


def test_llvmlite_modules():
    from llvmlite import binding, ir

    module, word = ir.Module("from llvmlite"), ir.IntType(32)
    helper, main = (ir.Function(module, ir.FunctionType(word, []), name) for name in ("the helper", "main"))
    helper.linkage = "internal"
    builder = ir.IRBuilder(helper.append_basic_block())
    builder.store(word(7), slot := builder.alloca(word))
    builder.ret(builder.load(slot))
    builder = ir.IRBuilder(main.append_basic_block())
    builder.ret(builder.call(helper, []))

    parsed = binding.parse_assembly(str(module))
    for source in (module, parsed, parsed.as_bitcode(), rabbet.IR(str(module))):
        rabbet.build(source, "program")
        assert behaviour("program")[0] == 7


@needs("rustc")
@pytest.mark.parametrize("emit", ["llvm-bc", slow("llvm-ir")])
def test_rustc_output(emit):
    write("main.rs", """use std::collections::BTreeMap;
        fn main() {
            std::panic::set_hook(Box::new(|_| {}));
            let squares: BTreeMap<_, _> = (1..5).map(|n| (n.to_string(), n * n)).collect();
            println!("{squares:?} {}", std::panic::catch_unwind(|| squares["9"]).is_err());
        }""")  # fmt: skip
    subprocess.run(["rustc", "-O", "-Clto=fat", f"--emit={emit}=module,link=reference", "main.rs"], check=True)
    assert rabbet.build("module", "program", optimize="none").parts > 4
    assert behaviour("program") == behaviour("reference")
