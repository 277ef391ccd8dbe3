"""`rabbet.link` against the static linker."""

import pytest
from support import behaviour, emit_bitcode, llc_and_link, llvm, symbols, text_of, write

import rabbet

CALLS_VALUE = "declare i32 @value()\ndefine i32 @main() { %x = call i32 @value() ret i32 %x }"


def value(linkage, number, comdat=""):
    return f"{comdat and '$value = comdat any'}\ndefine {linkage} i32 @value() {comdat} {{ ret i32 {number} }}"


def link(*texts):
    return rabbet.link(map(rabbet.IR, texts))


def assert_same_as_static_link(modules):
    expected = behaviour(llc_and_link(modules, "static"))
    assert behaviour(llc_and_link([rabbet.link(modules)], "joined")) == expected
    return expected


@pytest.mark.parametrize(
    ("definitions", "winner"),
    [
        ([value("weak", 1), value("", 2)], 2),
        ([value("", 1), value("weak", 2)], 1),
        ([value("weak", 1), value("weak", 2)], 1),
        ([value("linkonce", 1), value("weak", 2)], 1),
        ([value("internal", 1), value("linkonce_odr", 2)], 2),
        ([value("available_externally", 1), value("weak", 2)], 2),
        ([value("linkonce_odr", 1, "comdat"), value("linkonce_odr", 2, "comdat")], 1),
        ([value("", 1, "comdat"), value("", 2, "comdat")], 1),
    ],
)
def test_the_static_linkers_choice_wins(definitions, winner):
    modules = [text.encode() for text in ("@first = global i8 0", *definitions, CALLS_VALUE)]
    assert assert_same_as_static_link(modules)[0] == winner


def test_common_symbols_merge_to_the_largest():
    text = text_of(
        link("@c = common global [2 x i8] zeroinitializer, align 16", "@c = common global [9 x i8] zeroinitializer")
    )
    assert "@c = common global [9 x i8] zeroinitializer, align 16" in text


def test_nothing_is_dropped_and_linkonce_stays_linkonce():
    text = text_of(link(CALLS_VALUE, "define internal void @unused() { ret void }\n" + value("linkonce_odr", 1)))
    assert "define internal void @unused" in text
    assert "define linkonce_odr i32 @value" in text
    assert "rabbet" not in text


def test_constructors_run_module_by_module():
    def module(name):
        source = f"""extern "C" int puts(const char *);
            inline int shared_{name} = puts("inline {name}"); static int own = puts("static {name}");"""
        return emit_bitcode(write(f"{name}.cpp", source + "int main() {}" * (name == "c")))

    _, output = assert_same_as_static_link([module(name) for name in "abc"])
    assert output.split()[1::2] == [b"a", b"a", b"b", b"b", b"c", b"c"]


PRINT_TABLE = """extern int __start_table[], __stop_table[];
    int main(void) { for (int *p = __start_table; p < __stop_table; p++) printf("%d ", *p); }"""
IN_TABLE = '__attribute__((section("table")))'
C_FILES = {
    "a static named like a library call": [
        "static volatile int floor; int up(void) { return ++floor; }",
        'volatile double v = -1.5; int main(void) { printf("%g", __builtin_floor(v)); }',
    ],
    "an alias of an overridden function": [
        '__attribute__((weak)) int hook(void) { return 1; } int original(void) __attribute__((alias("hook")));',
        'int hook(void) { return 2; } int original(void); int main(void) { printf("%d %d", hook(), original()); }',
    ],
    "assembly that ends in another section and syntax": [
        r'__asm__(".intel_syntax noprefix\n.data\n.globl x\nx: .long 7");',
        r'__asm__(".globl f\nf: movl $35, %eax\nret"); extern int x, f(void); int main(void) { return f() + x; }',
    ],
    "constants among a section's variables": [
        f"{IN_TABLE} int a = 1;",
        f"{IN_TABLE} const int b = 2, c = 3;",
        f"{IN_TABLE} int d = 4; {PRINT_TABLE}",
    ],
    "an overridden member of a section": [
        f"{IN_TABLE} __attribute__((weak)) int a = 1;",
        f"{IN_TABLE} int a = 2; {PRINT_TABLE}",
    ],
}


@pytest.mark.parametrize("name", C_FILES)
def test_c_files_behave_as_when_linked_statically(name):
    files = [write(f"{n}.c", "int printf(const char *, ...);" + text) for n, text in enumerate(C_FILES[name])]
    assert assert_same_as_static_link([emit_bitcode(file) for file in files])[0] >= 0


def test_a_local_does_not_capture_a_call_that_the_optimizer_adds():
    write(
        "a.c", "static volatile int n; [[gnu::noinline]] static int puts(const char *s) { return n; } void *p = puts;"
    )
    write("b.c", 'int printf(const char *, ...); int main(void) { printf("hello\\n"); }')
    rabbet.build(rabbet.link(["a.c", "b.c"]), "program")
    assert behaviour("program") == (0, b"hello\n")


def test_a_local_does_not_capture_what_other_assembly_names():
    through_assembly = 'define i32 @main() { %x = call i32 asm "movl target(%rip), $0", "=r"() ret i32 %x }'
    modules = ["@target = internal global i32 1\n@keep = global ptr @target", through_assembly]
    llc_and_link([link(*modules), b"@target = hidden global i32 2"], "program")
    assert behaviour("program")[0] == 2


@pytest.mark.parametrize("other", ["x86_64-unknown-linux-gnu", "x86_64-linux-gnu", "amd64-redhat-linux", None])
def test_vendors_and_missing_triples_agree(other):
    second = (f'target triple = "{other}"\n' if other else "") + value("", 3)
    assert behaviour(llc_and_link([link(second, X86 + CALLS_VALUE)], "program"))[0] == 3


X86 = 'target triple = "x86_64-pc-linux-gnu"\n'
OWN = '@own = internal global i32 0\nmodule asm ".long own"'
HOOK = '@hook = internal global ptr null, section ".init_array"\n'
LIST = "@llvm.global_ctors = appending global [0 x {i32, ptr, ptr}] zeroinitializer\n"


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (value("", 1), value("", 2), ["duplicate symbol 'value'"]),
        (X86, 'target triple = "aarch64-unknown-linux-gnu"', ["x86_64-pc-linux-gnu", "aarch64-unknown-linux-gnu"]),
        (X86, 'target triple = "x86_64-pc-windows-gnu"', ["windows"]),
        (X86, 'target triple = "x86_64-pc-linux-musl"', ["musl"]),
        ("@v = thread_local global i32 0", "@v = external global i32", ["'v' is thread-local"]),
        (OWN, OWN, ["assembly", "'own'"]),
        ('module asm ".macro inc x\\0A.endm"', 'module asm "inc %eax"', ["'inc'"]),
        ('module asm ".weak value; value: ret"', value("", 1), ["'value'"]),
        ("define internal void @fmod() { ret void }", value("", 1), ["local 'fmod'"]),
        (HOOK + LIST, HOOK + LIST, ["another order"]),
    ],
)
def test_a_refusal_names_both_files(first, second, words):
    with pytest.raises(rabbet.RabbetError) as caught:
        rabbet.link([write("first.ll", first), write("second.ll", second)])
    for word in ("first.ll", "second.ll", *words):
        assert word in str(caught.value)


def test_the_linker_still_collects_each_modules_members_of_a_section():
    show = "extern int __start_table[], __stop_table[]; extern int live;"
    show += "int main() { return __stop_table - __start_table + live; }"
    sources = [write(f"{name}.c", f'__attribute__((section("table"))) int {name} = 10;') for name in ("dead", "live")]
    joined = rabbet.link([*sources, write("main.c", show)])
    assert behaviour(llc_and_link([joined], "program", "-Wl,--gc-sections"))[0] == 11


def test_a_local_binding_stays_within_its_module():
    own = "__attribute__((noinline)) int hook(void) { return 1; } int own(void) { return hook(); }"
    other = "int hook(void); int other(void) { return hook(); }"
    flags = ["-fPIC", "-fno-semantic-interposition"]
    joined = rabbet.link([emit_bitcode(write("a.c", code), *flags) for code in (own, other)])
    rabbet.build(joined, "libx.so", shared=True)
    main = "int own(void), other(void); int hook(void) { return 2; } int main() { return own() * 10 + other(); }"
    llvm("clang", write("main.c", main), "./libx.so", "-o", "program")
    assert behaviour("program")[0] == 12


def test_an_ifunc_stays_one_for_another_modules_sake():
    own = "static int one(void) { return 1; } void *choose(void) { return one; }"
    own += 'int f(void) __attribute__((ifunc("choose")));'
    modules = [
        emit_bitcode(write("a.c", code)) for code in (own, "int f(void); void *get = 0; int main() { get = f; }")
    ]
    programs = (
        llc_and_link(modules, "expected", "-rdynamic"),
        llc_and_link([rabbet.link(modules)], "program", "-rdynamic"),
    )
    assert [symbols(program, "-D")["f"] for program in programs] == ["i", "i"]
