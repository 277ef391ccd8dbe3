"""A canary for each thing that `llvm/hacks/` takes for granted. With a new LLVM, a failure here names the hack."""

import ctypes
import hashlib
import mmap
from contextlib import contextmanager

import pytest
from filecheck import assemble, check, parse

from rabbet.llvm.attributes import effects_of
from rabbet.llvm.hacks import assembly_fragments, bitstream, llc_setup, printed_ir, source_checksums
from rabbet.llvm.hacks.import_table import ImportPatch
from rabbet.llvm.hacks.linker_symbols import read_linker_symbols
from rabbet.llvm.instructions import Op, blocks_of, calls_in
from rabbet.llvm.library import lib
from rabbet.llvm.metadata import inlined_frames
from rabbet.llvm.orc import ObjectLinker
from rabbet.llvm.target import TargetMachine, machine_from_flags
from rabbet.llvm.values import Kind
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.toolchain.version import MemoryEffects, Operand

CHECKSUM = hashlib.md5(b"source").hexdigest()
DEBUG_INFO = f"""
    @v = global i32 0, !dbg !6
    define void @f() !dbg !3 {{
      call void @f(), !dbg !5
      ret void
    }}
    !llvm.dbg.cu = !{{!0}}
    !llvm.module.flags = !{{!2, !9}}
    !0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !1, emissionKind: FullDebug,
        enums: !{{!10}}, retainedTypes: !{{!8}}, globals: !{{!6}}, imports: !{{!11}}, macros: !{{!12}})
    !1 = !DIFile(filename: "a.c", directory: "/", checksumkind: CSK_MD5, checksum: "{CHECKSUM}")
    !2 = !{{i32 2, !"Debug Info Version", i32 3}}
    !3 = distinct !DISubprogram(name: "f", linkageName: "_f", file: !1, type: !DISubroutineType(types: !{{}}),
        spFlags: DISPFlagDefinition, unit: !0)
    !4 = distinct !DILexicalBlock(scope: !3, file: !1)
    !5 = !DILocation(line: 7, scope: !4)
    !6 = !DIGlobalVariableExpression(var: !7, expr: !DIExpression())
    !7 = distinct !DIGlobalVariable(name: "v", scope: !0, type: !8, isDefinition: true)
    !8 = !DIBasicType(name: "int", size: 32)
    !9 = !{{i32 7, !"Dwarf Version", i32 5}}
    !10 = !DICompositeType(tag: DW_TAG_enumeration_type, name: "e", size: 32, elements: !{{}})
    !11 = !DIImportedEntity(tag: DW_TAG_imported_declaration, scope: !0, entity: !8)
    !12 = !DIMacro(type: DW_MACINFO_define, name: "M")
"""


@contextmanager
def relies_on(file, assumption):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"LLVM has changed: {file} relies on this: {assumption}\n{error}") from error


def object_of(module):
    with TargetMachine(module) as machine:
        machine.adopt_module()
        return machine.emit_object()


@pytest.fixture(scope="module")
def linker(libllvm, toolchain):
    with relies_on("hacks/import_table.py", "libLLVM imports mmap, mprotect and munmap through its GOT"):
        return ObjectLinker(toolchain.library)


def free_address(size):
    with mmap.mmap(-1, size + (1 << 30), flags=mmap.MAP_PRIVATE | 0x4000) as room:  # MAP_NORESERVE
        return ctypes.addressof(ctypes.c_char.from_buffer(room))


@relies_on("hacks/import_table.py", "patching a slot of libLLVM's GOT redirects its calls, until it is restored")
def test_import_table(libllvm, toolchain):
    seen = []
    patch = ImportPatch(toolchain.library, {"free": ctypes.CFUNCTYPE(None, ctypes.c_void_p)(seen.append)})
    first, second = (lib.LLVMNormalizeTargetTriple(b"x86_64-linux") for _ in range(2))
    with patch.applied():
        lib.LLVMDisposeMessage(first)
    lib.LLVMDisposeMessage(second)
    assert len(seen) == 1


LINKED = """
    @data = global i64 1234605616436508552
    @pointer = global ptr @outside
    declare void @outside()
    define i32 @f() { ret i32 7 }
"""


@relies_on("hacks/jitlink.py", "JITLink maps the debug object first, and then all segments with one mmap")
def test_jitlink_order_of_allocations(context, linker):
    places = []

    def place(size):
        places.append(free_address(size))
        return places[-1]

    linked = linker.link(object_of(parse(context, LINKED)), {"outside": 0x1234}, ["f", "data", "pointer"], place, 0)
    assert places == [linked.pages.start]
    assert [linked.symbols[name] in linked.writable for name in ("f", "data")] == [False, True]
    for name, value in ("data", 1234605616436508552), ("pointer", 0x1234):
        assert int.from_bytes(linked.content[linked.symbols[name] - places[0] :][:8], "little") == value


@relies_on("hacks/jitlink.py", "JITLink lays segments out from whatever mmap returns, even within a page")
def test_jitlink_takes_an_unaligned_address(context, linker):
    linked = linker.link(object_of(parse(context, "define void @f() { ret void }")), {}, ["f"], free_address, 192)
    assert (linked.symbols["f"] in linked.pages, linked.symbols["f"] % mmap.PAGESIZE) == (True, 192)


@relies_on("hacks/jitlink.py", "each link puts one debug object, with final addresses, on GDB's list")
def test_jitlink_debug_object(context, linker):
    for _ in range(2):
        linked = linker.link(object_of(parse(context, LINKED)), {"outside": 0x1234}, ["f"], free_address, 0)
        assert elf.addresses_of(linked.debug_object, ".text").start == linked.symbols["f"]


@relies_on("hacks/source_checksums.py", "bitcode has a checksum as plain text, and .debug_line as plain bytes")
def test_source_checksums(context):
    bitcode = assemble(DEBUG_INFO)
    hidden, pairs = source_checksums.hide_checksums(bitcode, [("a.c", CHECKSUM)])
    assert CHECKSUM not in context.read_bitcode(hidden).to_text()
    assert source_checksums.restore_in_bitcode(hidden, pairs) == bitcode
    code, expected = bytearray(object_of(context.read_bitcode(hidden))), object_of(context.read_bitcode(bitcode))
    assert code != expected
    source_checksums.restore_in_object(code, pairs)
    assert code == expected


@relies_on("hacks/bitstream.py", "function blocks are adjacent, with assembly and block addresses unabbreviated")
def test_bitstream_bodies(libllvm):
    text = """
        @v = global i8 0
        define void @f() {
          call void asm "nop", ""()
          br label %next
        next:
          ret void
        }
        define ptr @g() { ret ptr blockaddress(@f, %next) }
    """
    f, g = bitstream.skim_bodies(assemble(text), 2)
    assert (f.blocks, f.assembly, g.blocks, g.assembly) == (2, ["nop"], 1, [])
    assert 1 in g.addressed


@relies_on("hacks/bitstream.py", "outside the bodies, only a length and the table of their offsets depend on them")
def test_bitstream_frame(libllvm):
    def frame(body, more=""):
        bitcode = assemble(f"{more}\ndefine i32 @f(i32 %n) {{ {body} ret i32 %n }}")
        return bitstream.frame_of(bitcode, bitstream.likely_bodies(bitcode))

    assert None is not frame("") == frame("add i32 %n, 99999 " * 9) != frame("", "@v = global i32 0")


@relies_on("hacks/bitstream.py", "the characters of a string attribute are unabbreviated VBR6 operands")
def test_bitstream_attributes(libllvm):
    bitcode = assemble('@v = global i8 0 #0\nattributes #0 = { "bss-section"="mine" }')
    assert [bitstream.may_have_attribute(bitcode, text) for text in ("-section", "trap-func")] == [True, False]


@relies_on("hacks/bitstream.py", "the producer comes first, and a ThinLTO summary's header starts a word")
def test_bitstream_producer_and_summary(libllvm, toolchain):
    plain = assemble("define void @f() { ret void }")
    thin = toolchain.run("clang", ["-flto=thin", "-c", "-xir", "-", "-o", "-"], plain).output
    assert [bitstream.producer_major(each) for each in (plain, thin)] == [toolchain.major] * 2
    assert [bitstream.may_have_thin_summary(each) for each in (plain, thin)] == [False, True]


@relies_on("hacks/bitstream.py", "the triple is a record of the module, ahead of its functions")
def test_bitstream_triple(libllvm):
    for triple in ("aarch64-unknown-linux-gnu", ""):
        assert bitstream.triple_of(assemble(f'target triple = "{triple}"\ndefine void @f() {{ ret void }}')) == triple


@relies_on("hacks/assembly_fragments.py", "a module has a vector of fragments, each of three strings")
def test_assembly_fragments(context):
    if not lib.release.has_assembly_fragments:
        pytest.skip("this LLVM has one text")
    text = """
        module asm(target_features: "+lse,-sve", target_cpu: "generic") "first"
        module asm(target_features: "+sve") "a second, which is too long for a string's own bytes"
    """
    module = parse(context, text)
    assert module.assembly == "first\na second, which is too long for a string's own bytes\n"
    module.assembly = 'an\\"other'
    assert assembly_fragments.fragments_of(module.handle) == [('an\\"other\n', "-sve,+lse,+sve", "generic")]
    module.assembly = ""
    assert "module asm" not in module.to_text()


@relies_on("hacks/c_api_gaps.py", "libLLVM exports `BlockAddress::lookup`")
def test_finding_a_blocks_address(context):
    module = parse(context, "@a = global ptr blockaddress(@f, %b)\ndefine void @f() { br label %b\nb: ret void }")
    assert [block.is_address_taken for block in blocks_of(module.functions()[0])] == [False, True]


@relies_on("`Release` in toolchain/version.py", "it has each number of the C API that differs from `enums.py`")
def test_numbers_of_kinds_and_opcodes(context):
    text = """define i8 @f(i1 %c) { br label %a
        a: br i1 %c, label %a, label %b
        b: call void asm "", "r,r,r"(i8 1, ptr null, i8 poison)
           ret i8 0 }"""
    first, second, third = blocks_of(parse(context, text).functions()[0])
    assert (first.terminator.opcode, second.terminator.opcode) == (Op.BRANCH, Op.BRANCH)
    assert second.terminator.successors() == [second, third]
    call = third.instructions()[0]
    assert [each.kind for each in (*call.operands(), call)] == [
        Kind.INTEGER, Kind.NULL, Kind.POISON, Kind.ASSEMBLY, Kind.INSTRUCTION,
    ]  # fmt: skip


@relies_on("hacks/linker_symbols.py", "the symbol table is laid out as in IRSymtab.h")
def test_linker_symbols(libllvm):
    text = """
        target triple = "x86_64-pc-linux-gnu"
        module asm ".globl spelled; spelled:"
        $once = comdat any
        $group = comdat nodeduplicate
        @once = linkonce_odr hidden global i8 0, comdat
        @group = protected global i8 0, comdat
        declare void @strong()
        declare extern_weak void @weak()
    """
    table = read_linker_symbols(assemble(text))
    assert (table.comdats(), table.visibilities()) == ([b"once"], {b"once": elf.HIDDEN, b"group": elf.PROTECTED})
    assert table.names_in_ir() == [b"strong", b"weak", b"once", b"group"]
    assert (table.strong_references(), table.names_in_assembly()) == ({b"strong"}, {b"spelled"})


@relies_on("hacks/printed_ir.py", "printed IR has one statement a line, but for functions, and each name has a sigil")
def test_printed_ir(context):
    text = """
        ; CHECK: %T2 = type
        ; CHECK: $f2 = comdat
        ; CHECK: @"a b2" = constant [2 x i8] c"@f"
        ; CHECK: define void @f2(%T2 %x2) comdat
        ; CHECK: br label %next2
        %T = type { i8 }
        $f = comdat any
        @"a b" = constant [2 x i8] c"@f"
        define void @f(%T %x) comdat {
          br label %next
        next:
          ret void
        }
    """
    statements = printed_ir.statements_of(parse(context, text).to_text())
    assert [each.subject for each in statements if each.subject.sigil] == [
        ("%", "T"),
        ("$", "f"),
        ("@", '"a b"'),
        ("@", "f"),
    ]
    joined = "\n".join(each.text for each in statements)
    renamed = printed_ir.renamed(joined, lambda token: printed_ir.quoted(token.name.strip('"') + "2"))
    check(parse(context, renamed), text)


DSO_LOCAL = """
    @"a b" = dso_local global i8 0
    @text = global [11 x i8] c" dso_local "
    define dso_local void @near() { ret void }
    define void @far() { ret void }
"""


@relies_on("hacks/c_api_gaps.py", "printed IR has `dso_local` right behind `define` or `=`")
def test_reading_dso_local(context):
    module = parse(context, DSO_LOCAL)
    assert {symbol.name for symbol in module.globals() if symbol.is_dso_local} == {"a b", "near"}
    assert context.read_bitcode(module.to_bitcode(), lazily=True).dso_local_exports() == {"a b", "near"}


@relies_on("hacks/c_api_gaps.py", "hidden visibility sets `dso_local`, and default visibility does not clear it")
def test_setting_dso_local(context):
    module = parse(context, DSO_LOCAL)
    module.find_all(["far"])[0].mark_dso_local()
    check(module, "CHECK: define dso_local void @far()")


@relies_on("hacks/c_api_gaps.py", "an empty legacy pass manager materializes just the function that it runs on")
def test_materializing(context):
    module = context.read_bitcode(assemble(DSO_LOCAL), lazily=True)
    module.materialize(module.find_all(["far"]))
    assert [function.name for function in module.functions() if function.is_materialized] == ["far"]


@relies_on("`Operand` in toolchain/version.py", "debug metadata keeps its fields at these operand numbers")
def test_operands_of_debug_metadata(context):
    module = parse(context, DEBUG_INFO)
    (unit,), (f, v) = module.named_metadata("llvm.dbg.cu"), module.globals()
    (subprogram,), (variable,) = (module.attachment("dbg").on(symbol) for symbol in (f, v))
    file = unit.member(Operand.UNIT_FILE)
    assert [file.member(at).string for at in (Operand.FILE_NAME, Operand.FILE_CHECKSUM)] == ["a.c", CHECKSUM]
    lists = {
        Operand.UNIT_ENUMS: "DICompositeType",
        Operand.UNIT_RETAINED_TYPES: "DIBasicType",
        Operand.UNIT_GLOBALS: "DIGlobalVariableExpression",
        Operand.UNIT_IMPORTS: "DIImportedEntity",
        Operand.UNIT_MACROS: "DIMacro",
    }
    assert all(kind in unit.member(at).member(0).printed for at, kind in lists.items())
    assert variable.member(Operand.EXPRESSION_VARIABLE).member(Operand.VARIABLE_SCOPE) == unit
    assert (subprogram.member(Operand.SUBPROGRAM_UNIT), subprogram.member(Operand.SUBPROGRAM_NAME).string) == (
        unit,
        "f",
    )
    assert list(inlined_frames(calls_in(f)[0])) == [("_f", "a.c", 7)]


@pytest.mark.parametrize(
    ("spelled", "bits"),
    [
        ("argmem: read", MemoryEffects.READS_ARGUMENTS),
        ("argmem: write", MemoryEffects.WRITES_ARGUMENTS),
        ("inaccessiblemem: readwrite", MemoryEffects.INACCESSIBLE),
        ("readwrite", MemoryEffects.ANY),
    ],
)
@relies_on("`MemoryEffects` in toolchain/version.py", "the attribute `memory` has these bits")
def test_bits_of_memory_effects(context, spelled, bits):
    module = parse(context, f"define void @f() memory({spelled}) {{ call void @f() ret void }}")
    assert effects_of(calls_in(module.functions()[0])[0]) == bits


@relies_on("`MemoryEffects` in toolchain/version.py", "`OTHER` is the memory that has no name of its own")
def test_bits_of_other_memory(context):
    named = "argmem: none, inaccessiblemem: none, errnomem: none, target_mem0: none, target_mem1: none"
    module = parse(context, f"define void @f() memory(readwrite, {named}) {{ call void @f() ret void }}")
    assert effects_of(calls_in(module.functions()[0])[0]) == MemoryEffects.OTHER


@relies_on("hacks/llc_setup.py", "libLLVM exports the functions that turn llc's flags into a target machine")
def test_llc_setup(context):
    def sections(*flags):
        with machine_from_flags(parse(context, "define void @f() { ret void }"), 2, flags) as machine:
            machine.adopt_module()
            return machine.emit_object()

    assert b".text.f" in sections("-function-sections")
    assert b".text.f" not in sections()
    with pytest.raises(llc_setup.FlagsRefused):
        sections("-function-sections", "-no-such-flag")
    assert b".text.f" not in sections()
    with llc_setup.flags_in_force([]), pytest.raises(ModuleError, match="triple"):
        llc_setup.create_machine("nonsense", 2)
