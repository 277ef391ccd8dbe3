"""Assembly text whose effect does not show in its words."""

import json
from pathlib import Path

import pytest
from support import behaviour, cli, emit_bitcode, llvm, write

import rabbet

pytestmark = pytest.mark.usefixtures("finest_parts")

PRINT = "int printf(const char *, ...);\n"
SHOW_TABLE = """extern const int __start_table[], __stop_table[];
    int main() { work(); for (const int *at = __start_table; at < __stop_table; at++) printf("%d;", *at); }"""
ENTRY_MACRO = '.macro entry value\n.pushsection table,"a"\n.long \\value\n.popsection\n.endm'


def asm(text):
    return f"__asm__({json.dumps(text)});\n"


def as_clang_builds(code, *others):
    llvm("clang", "-O2", "-fuse-ld=lld", write("a.c", code), *others, "-o", "expected")
    result = rabbet.build(["a.c", *others], "program")
    assert behaviour("program") == behaviour("expected")
    return result


@pytest.mark.parametrize(
    "text",
    [
        '.incbin "value"',
        '.include "more.s"',
        '.irp kind, bin\n.inc\\kind "value"\n.endr',
        '.macro load how, what\n.\\how "\\what"\n.endm\nload incbin, value',
    ],
)
@pytest.mark.parametrize("directory", [".", "assets"])
def test_a_file_that_the_assembler_reads_is_read_every_time(text, directory):
    blob = asm(f".pushsection .rodata\nblob:\n{text}\n.popsection")
    source = write("a.c", blob + 'extern char blob __attribute__((visibility("hidden"))); int main() { return blob; }')
    write(f"{directory}/more.s", '.incbin "value"\n')
    for value in (b"\3", b"\4"):
        write(f"{directory}/value", value)
        rabbet.build(source, "program", include_dirs=[directory])
        assert behaviour("program")[0] == value[0]


@pytest.mark.parametrize(
    "text", ["memset = counted", ".set memset, counted", ".macro swap a\nmem\\a = counted\n.endm\nswap set"]
)
def test_an_assignment_governs_the_calls_that_code_generation_adds(text):
    counted = (
        """int calls; void *counted(volatile char *to, int c, unsigned long n) { calls++; while (n--) to[n] = c; }"""
    )
    llvm("clang", "-w", "-c", write("counted.c", counted))
    code = f"""{PRINT}{asm(text)} extern int calls; struct wide {{ char bytes[999]; }} a, b;
        __attribute__((noinline)) void clear(void) {{ a = (struct wide){{0}}; }}
        int main() {{ clear(); b = (struct wide){{0}}; printf("%d", calls); }}"""
    assert "'memset'" in as_clang_builds(code, "counted.o").fallbacks[0].reason
    assert "'memset'" in rabbet.build(["a.c", "counted.o"], "from-the-cache").fallbacks[0].reason
    assert cli("run", "a.c", "counted.o").stdout == behaviour("expected")[1]


def test_the_assembler_tells_which_names_a_macro_makes():
    text = ".macro getter n\nget_\\n: mov value_\\n(%rip), %eax\nret\n.endm\ngetter one\ngetter two"
    code = f"""{PRINT}{asm(text)} __attribute__((used)) static int value_one = 1, value_two = 2;
        __attribute__((visibility("hidden"))) int get_one(void), get_two(void);
        __attribute__((noinline)) int second(void) {{ return get_two(); }} int apart(void) {{ return 5; }}
        int main() {{ printf("%d %d", get_one(), second()); }}"""
    result = as_clang_builds(code)
    assert result.parts > 1
    assert not result.fallbacks


@pytest.mark.parametrize(
    "statement",
    [
        '__asm__("mov value_%c1(%%rip), %0" : "=r"(result) : "i"(2));',
        r'__asm__(".irp n, %c1\nmov value_\\n(%%rip), %0\n.endr" : "=r"(result) : "i"(2));',
    ],
)
def test_a_name_that_depends_on_an_operand_keeps_the_module_whole(statement):
    code = f"__attribute__((used)) static int value_2 = 7; int main() {{ int result; {statement} return result; }}"
    assert "only the whole module" in as_clang_builds(code).fallbacks[0].reason


def test_a_numbered_label_of_another_function():
    code = r"""void first(void) { __asm__(".pushsection .rodata\n7: .long 42\n.popsection"); }
        int main() { int result; __asm__("mov 7b(%%rip), %0" : "=r"(result)); return result; }"""
    as_clang_builds(code)


@pytest.mark.parametrize(
    "use", ['__asm__("entry 7");', '__asm__("entry %c0" : : "i"(7));', '__asm__(".data; .long 1; .text; entry 7");']
)
def test_a_function_that_fills_a_section_through_a_macro_has_no_twin(use):
    code = f"{PRINT}{asm(ENTRY_MACRO)} __attribute__((noinline)) void work(void) {{ {use} }} {SHOW_TABLE}"
    with pytest.warns(rabbet.RabbetWarning, match="'work' is not traced"):
        twinned = rabbet.twin(write("a.c", code))
    rabbet.build(twinned, "program", optimize="none")
    assert behaviour("program") == (0, b"7;")


def test_names_that_are_not_ascii_count_for_folding():
    code = f"""{PRINT} int été(int x) {{ return x * 7; }} int œuvre(int x) {{ return x * 7; }}
        int main() {{ void *a, *b; __asm__("lea \\"été\\"(%%rip), %0; lea \\"œuvre\\"(%%rip), %1" : "=r"(a), "=r"(b));
            printf("%d", a == b); }}"""
    rabbet.build(write("a.c", code), "program", address_map=True, linker_flags=["--icf=safe"])
    assert behaviour("program") == (0, b"0")


@pytest.mark.parametrize(
    ("first", "second", "named"),
    [
        (asm("nop\n.end"), asm(".data\n.long 1"), r"\.end"),
        (asm("memcpy = other"), "void f(void) {}", "'memcpy'"),
        (asm(".weak missing"), "void missing(void); void f(void) { missing(); }", "'missing' weak"),
        (asm(".quad rare"), "__attribute__((weak)) void rare(void); void *f(void) { return rare; }", "'rare'"),
        (asm(".symver realpath, realpath@GLIBC_2.2.5"), "void realpath(void); void *f = realpath;", "version"),
        (asm('.section .note.gnu.property,"a"'), "void f(void) {}", "property"),
        (asm(".macro pause\nud2\n.endm"), 'void f(void) { __asm__("pause"); }', "macro 'pause'"),
    ],
)
def test_link_refuses_assembly_that_would_govern_another_module(first, second, named):
    with pytest.raises(rabbet.RabbetError, match=named):
        rabbet.link([write("first.c", first), write("second.c", second)])


@pytest.mark.parametrize("state", [".code32", ".intel_syntax noprefix", ".altmacro", ".macros_off", ".data 3"])
def test_link_resets_the_assembler_between_modules(state):
    text = ".macro give value\nmov $\\value, %rax # value\nvalue: ret\n.endm\n.globl get\nget: give 6"
    sources = [
        write("first.c", asm(state)),
        write("second.c", asm(text) + "int get(void); int main() { return get(); }"),
    ]
    rabbet.build(rabbet.link(sources), "program")
    assert behaviour("program")[0] == 6


@pytest.mark.parametrize("flag", ["-mstack-alignment=8", "-mcmodel=kernel", "-mstack-protector-guard-offset=8"])
def test_link_refuses_a_flag_that_would_govern_another_module(flag):
    modules = [emit_bitcode(write("a.c", "int a;"), flag), emit_bitcode(write("b.c", "int b;"))]
    with pytest.raises(rabbet.RabbetError, match=r"the module flag .* would govern"):
        rabbet.link(modules)


def test_a_symbol_that_only_metadata_names():
    needer = """declare void @llvm.reloc.none(metadata)
        define void @need() { call void @llvm.reloc.none(metadata !"optional")  ret void }"""
    user = "__attribute__((weak)) int optional(void); int main() { return optional ? optional() : 1; }"
    llvm("clang", "-c", write("optional.c", "int optional(void) { return 2; }"))
    llvm("llvm-ar", "rc", "lib.a", "optional.o")
    rabbet.build([rabbet.link([needer.encode(), write("main.c", user)]), Path("lib.a")], "program")
    assert behaviour("program")[0] == 2


def test_a_build_that_counts_also_searches_the_include_directories():
    write("assets/value", b"\5")
    blob = asm('.pushsection .rodata\nblob: .incbin "value"\n.popsection')
    source = write("a.c", blob + 'extern char blob __attribute__((visibility("hidden"))); int main() { return blob; }')
    rabbet.build(source, "program", include_dirs=["assets"], instrument=True)
    assert behaviour("program")[0] == 5


def test_an_included_file_may_ask_what_the_module_defines():
    write("choice.s", ".ifdef earlier\nmov $1, %eax\n.else\nmov $2, %eax\n.endif\n")
    code = r"""int earlier(void) { return 0; }
        int main() { __asm__ volatile(".include \"choice.s\"\nmov %eax, %edi\nmov $60, %eax\nsyscall"); }"""
    assert as_clang_builds(code).fallbacks


def test_a_symbol_behind_the_sign_for_a_remainder():
    code = asm(".set WRAP, 7") + "int other(void) { return 1; }"
    code += 'int main() { int r; __asm__("mov $10%%WRAP, %0" : "=r"(r)); return r; }'
    assert as_clang_builds(code).parts > 1


def test_an_inline_function_with_assembly_needs_no_other_definition():
    code = r"""inline int get(void) { int r;
            __asm__(".pushsection marks; .byte 1; .popsection; mov $7, %0" : "=r"(r)); return r; }
        __attribute__((noinline)) int one(void) { return get(); } int main() { return one() + get(); }"""
    as_clang_builds(code)


@pytest.mark.parametrize(
    "text",
    [
        ".irp n, 1, 2\njmp 1f\n1: add $\\n, %0\n.endr",
        ".macro more r\nadd $3, \\r\n.endm\nmore %0\n.purgem more",
        "add $3, %0 # a /* b */",
    ],
)
def test_link_takes_macros_that_get_operands(text):
    first = f'int get(int r) {{ __asm__({json.dumps(text)} : "+r"(r)); return r; }}'
    rabbet.build(
        rabbet.link([write("a.c", first), write("b.c", "int get(int); int main() { return get(1); }")]), "program"
    )
    assert behaviour("program")[0] == 4
