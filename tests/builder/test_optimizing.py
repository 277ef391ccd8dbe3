"""`--optimize parts`: as good as optimizing the whole, and never stale."""

import signal
from pathlib import Path

import pytest
from support import FINEST, behaviour, emit_bitcode, llvm, many_functions, slow, symbols, write

import rabbet


def unoptimized(code, *flags, name="program.c"):
    return emit_bitcode(write(name, code), "-Xclang", "-disable-llvm-passes", *flags)


def with_callers(declarations, *calls):
    """A program that prints each expression from a function of its own, and so, at the finest, from its own part."""
    callers = "".join(
        f'__attribute__((noinline)) void show{n}(int n) {{ printf("%d ", {call}); }}\n' for n, call in enumerate(calls)
    )
    main = "".join(f"show{n}(argc);" for n in range(len(calls)))
    includes = "#include <stdio.h>\n#include <stdlib.h>\n"
    return f"{includes}{declarations}\n{callers}int main(int argc, char **argv) {{ {main} }}"


def printed(source, *others, **options):
    assert rabbet.build([source, *others], "program", **options).parts > 2
    status, output = behaviour("program")
    assert status == 0
    return output.decode().split()


def test_small_callees_and_constants_cross_parts(finest_parts):
    declarations = """
        static const int table[] = {10, 20, 30};
        static int inner(int n) { return table[1] + n; }
        static int outer(int n) { return 2 * inner(n); }"""
    assert printed(unoptimized(with_callers(declarations, "outer(n)", "outer(n + 1)", "table[2]"))) == [
        "42",
        "44",
        "30",
    ]
    assert not {"table", "inner", "outer"} & symbols("program").keys()


def test_a_local_with_one_caller_is_inlined_at_any_size():
    steps = "".join(f'if (n % {k} == 1) printf("{k}");' for k in range(2, 120))
    extra = f"static void big(int n) {{ {steps} }}\nvoid caller(int n) {{ big(n); }}"
    assert rabbet.build(unoptimized(many_functions(200, extra=extra)), "program").parts > 3
    assert "big" not in symbols("program")


def test_a_constructor_is_inlined_through_its_alias(finest_parts):
    declarations = "struct Box { int n; Box(int); }; Box::Box(int n) : n(n + 1) {}"
    assert printed(unoptimized(with_callers(declarations, "Box(n).n", "Box(5).n"), name="box.cpp")) == ["2", "6"]
    assert b"<_ZN3Box" not in llvm("llvm-objdump", "--disassemble-symbols=_Z5show0i,_Z5show1i", "program")


def test_what_nothing_reaches_is_in_no_part(finest_parts):
    text = """
        declare void @nowhere()
        @table = internal constant ptr @dead
        define internal void @dead() noinline { call void @nowhere() call void @also_dead(ptr @table) ret void }
        define linkonce_odr void @also_dead(ptr) { call void @dead() ret void }
        define i32 @other() noinline { ret i32 1 }
        define i32 @main() { ret i32 0 }"""
    assert {name for part in rabbet.build(rabbet.IR(text), "program").recompiled for name in part} == {"main", "other"}


def test_what_only_the_optimizer_finds_dead_is_dropped(finest_parts):
    declarations = """
        int nowhere(void);
        static int enabled(void) { return 0; }
        __attribute__((noinline)) static int deeper(void) { return nowhere(); }
        __attribute__((noinline)) static int feature(void) { return deeper() + deeper(); }"""
    assert printed(unoptimized(with_callers(declarations, *["enabled() ? feature() : 7"] * 2))) == ["7", "7"]


def test_a_weak_definition_is_never_imported(finest_parts):
    weak = "__attribute__((weak)) int hook(void) { return 1; } __attribute__((weak)) extern const int limit = 1;"
    strong = write("strong.c", "int hook(void) { return 2; } const int limit = 3;")
    assert printed(unoptimized(with_callers(weak, "hook()", "limit")), strong) == ["2", "3"]


def test_semantic_interposition_is_kept(finest_parts):
    library = "int hook(void) { return 1; } int call(void) { return hook(); } int again(void) { return hook(); }"
    rabbet.build(unoptimized(library, "-fPIC", "-fsemantic-interposition"), "libx.so", shared=True)
    user = write(
        "user.c", "int call(void), again(void); int hook(void) { return 4; } int main() { return call() + again(); }"
    )
    llvm("clang", user, "./libx.so", "-o", "user")
    assert behaviour("user")[0] == 8


def test_the_programs_own_malloc_is_not_taken_for_the_librarys(finest_parts):
    declarations = """
        int calls; static char heap[1 << 20]; static size_t used;
        __attribute__((noinline)) void *malloc(size_t n) {
            calls++; used += n = n + 15 & -16; return heap + used - n; }
        void free(void *p) {}
        void *volatile kept;"""
    source = unoptimized(with_callers(declarations, "(calls = 0, kept = malloc(n), calls)", "n"))
    assert printed(source) == ["1", "1"]


def test_a_string_keeps_one_address(finest_parts):
    declarations = """
        static const char twin[] = "sixteen letters!";
        const char *volatile kept;
        static const char *text(void) { return "sixteen letters!"; }"""
    source = unoptimized(with_callers(declarations, "(kept = twin, kept = text(), 1)", "kept == text()"))
    assert printed(source) == ["1", "1"]


def test_assembly_that_must_be_inlined_is(finest_parts):
    declarations = """
        static inline __attribute__((always_inline)) int constant(int k) {
            int r; __asm__(".pushsection .note.k\\n.long %c1\\n.popsection\\nmov %1, %0" : "=r"(r) : "i"(k));
            return r; }
        static inline __attribute__((always_inline)) int twice(int k) { return 2 * constant(k); }"""
    assert printed(unoptimized(with_callers(declarations, "twice(3)", "twice(4)", "n", "n"))) == ["6", "8", "1", "1"]


@pytest.mark.parametrize("fillers", [0, 60], ids=["one level", "shards"])
def test_fortify_sees_the_size_of_another_parts_buffer(finest_parts, fillers):
    declarations = '#include <string.h>\nstatic char buffer[8]; const char *volatile text = "thirteen long";'
    code = with_callers(declarations, "buffer[n]", *["n"] * fillers, "*strcpy(buffer, text)", "buffer[n]")
    rabbet.build(unoptimized(code, "-D_FORTIFY_SOURCE=2"), "program")
    assert behaviour("program")[0] == -signal.SIGABRT


def test_constructors_keep_their_order(finest_parts):
    declarations = """
        static int x; int compute(int);
        __attribute__((constructor)) static void first(void) { x = compute(1); }
        __attribute__((constructor)) static void second(void) { x = x * 10 + 2; }"""
    code = with_callers(declarations, "x", "n") + "__attribute__((noinline)) int compute(int a) { return a; }"
    assert printed(unoptimized(code)) == ["12", "1"]


CHOICES = "".join(f"if (k == {k}) return rand() % 1 + {k};" for k in range(16))


@pytest.mark.parametrize(
    "declarations",
    [
        f"int nowhere(void); static inline int pick(int k) {{ {CHOICES} return nowhere(); }}",
        f"inline int pick(int k) {{ {CHOICES} return 0; }}",
        "int nowhere(void); static int debug;\n#define pick(k) (debug ? nowhere() : k)\n",
    ],
    ids=["a call that folds away", "an inline with no definition", "a variable that is never written"],
)
def test_programs_that_link_only_when_optimized(finest_parts, declarations):
    assert printed(unoptimized(with_callers(declarations, "pick(3)", "pick(4)"))) == ["3", "4"]


@pytest.mark.parametrize(
    "writer", ["flag = 5", "*(kept = &flag) = 5", "*table[0] = 5", '({ __asm__("movl $5, flag(%rip)"); 5; })']
)
def test_a_variable_that_is_written_anywhere_is_no_constant(finest_parts, writer):
    used = "__attribute__((used))" * ("asm" in writer)
    declarations = f"{used} static int flag; int *volatile kept;" + "int *table[] = {&flag};" * ("table" in writer)
    assert printed(unoptimized(with_callers(declarations, "flag", writer, "flag"))) == ["0", "5", "5"]


def test_flatten_reaches_into_other_parts(finest_parts):
    declarations = f"int pick(int k) {{ {CHOICES} return 0; }} __attribute__((flatten)) void show0(int);"
    assert printed(unoptimized(with_callers(declarations, "pick(n)", "pick(n)"))) == ["1", "1"]
    assert b"<pick>" not in llvm("llvm-objdump", "--disassemble-symbols=show0", "program")


@pytest.mark.parametrize("flags", [slow(()), ("-g",)])
@pytest.mark.parametrize("shards", [slow(False), True])
def test_an_edit_reaches_the_parts_that_import_it_and_no_others(flags, shards, part_sizes):
    if shards:
        part_sizes(FINEST._replace(largest=400))

    def program(factor, **options):
        code = many_functions(200, extra=f"static int scaled(int n) {{ return n * {factor}; }}", **options)
        for step in (10, 190):
            code = code.replace(f"step{step}(int n) {{", f"step{step}(int n) {{ n = scaled(n);")
        return unoptimized(code, *flags)

    def build(source, **options):
        return rabbet.build(source, "program", **options), Path("program").read_bytes()

    cold, _ = build(program(2))
    assert cold.parts > (40 if shards else 4)
    before = behaviour("program")
    assert build(program(2))[0].compiled == 0

    result, binary = build(program(3))
    assert [{"step10", "step190"}.intersection(names) for names in result.recompiled] == [{"step10"}, {"step190"}]
    assert behaviour("program") != before
    assert binary == build(program(3), no_cache=True, jobs=1)[1] == build(program(3), no_cache=True, jobs=5)[1]

    (recompiled,) = build(program(3, edited="step100"))[0].recompiled
    assert "step100" in recompiled


def test_a_long_chain_of_calls():
    links = "".join(f"define internal i32 @f{n}() {{ %r = call i32 @f{n + 1}() ret i32 %r }}\n" for n in range(3000))
    text = links + "define internal i32 @f3000() { ret i32 9 }\ndefine i32 @main() { %r = call i32 @f0() ret i32 %r }"
    rabbet.build(rabbet.IR(text), "program")
    assert behaviour("program")[0] == 9
