import pytest
from support import (
    behaviour,
    emit_bitcode,
    in_order,
    link_natively,
    llc,
    llc_and_link,
    llvm,
    many_functions,
    symbols,
    text_of,
    write,
)

import rabbet

TOGETHER = {
    "comdat": """$c = comdat any
        define linkonce_odr void @a() comdat($c) { ret void }
        @b = linkonce_odr global i32 0, comdat($c)""",
    "aliasee": "define void @a() { ret void }\n@b = alias void (), ptr @a",
    "resolver": "define ptr @a() { ret ptr null }\n@b = ifunc void (), ptr @a",
    "block's address": "define void @a() {\n br label %x\nx:\n ret void }\n@b = global ptr blockaddress(@a, %x)",
    "!associated": "@a = global i32 0\n@b = global i32 0, !associated !0\n!0 = !{ptr @a}",
    "!associated makes": '@a = global i32 0\ndefine void @b() section "s" !associated !0 { ret void }\n!0 = !{ptr @a}',
    "section 's'": '@a = global i32 0, section "s"\n@b = global i32 0, section "s"',
    "names the local 'a'": """@a = internal global i32 0
        define void @b() { call void asm "incl a(%rip)", ""() ret void }""",
    "defines 'label'": """define void @a() { call void asm "label: nop", ""() ret void }
        define void @b() { call void asm "jmp label", ""() ret void }""",
    "section 'table'": """define void @a() { call void asm ".pushsection table; .byte 1; .popsection", ""() ret void }
        @b = global i8 2, section "table" """,
    "its key": """@a = global i32 0
        @b = global i32 0
        declare void @f()
        @llvm.global_ctors = appending global [2 x {i32, ptr, ptr}]
            [{i32, ptr, ptr} {i32 1, ptr @f, ptr @a}, {i32, ptr, ptr} {i32 1, ptr @f, ptr @b}]""",
    "pragma": '@a = global i32 1 "data-section"="s"\n@b = global i32 1 "data-section"="s"',
    "calls the local 'a'": 'define internal void @a() { ret void }\ndefine void @b() "probe-stack"="a" { ret void }',
    "calls the local 'fmod'": """define internal void @fmod() { ret void }
        define void @a() { ret void }
        define void @b() { ret void }""",
    "calls the local 'floorf'": """define internal void @floorf() { ret void }
        define void @a() { call void @floorf() ret void }
        define float @b(float %x) { %y = call float @llvm.floor.f32(float %x) ret float %y }""",
    "stack maps": """define void @a() { call void (i64, i32, ...) @llvm.experimental.stackmap(i64 1, i32 0) ret void }
        define void @b() { call void (i64, i32, ...) @llvm.experimental.stackmap(i64 2, i32 0) ret void }""",
}


@pytest.fixture
def program():
    return emit_bitcode(write("program.c", many_functions()))


@pytest.mark.parametrize("reason", TOGETHER)
def test_tearing_a_group_says_why(reason):
    source = rabbet.IR(TOGETHER[reason])
    with pytest.raises(rabbet.RabbetError, match="must stay together") as caught:
        list(rabbet.split(source, 2, assign={"a": 0, "b": 1}.get))
    assert reason in str(caught.value)
    assert "'a' in part 0" in str(caught.value)
    (part,) = (part for part in rabbet.split(source, 2, assign={"a": 1}.get) if part.index == 1)
    assert {"a", "b"} <= set(part.symbols)


@pytest.mark.parametrize("answer", [2, -1, "0", 0.0])
def test_assign_must_give_a_part(program, answer):
    with pytest.raises(rabbet.RabbetError, match="from 0 to 1"):
        list(rabbet.split(program, 2, assign=lambda name: answer))


@pytest.mark.parametrize("count", [1, 4, 41, 200])
def test_every_symbol_is_in_exactly_one_valid_part(program, count):
    parts = list(rabbet.split(program, count))
    assert sorted(part.index for part in parts) == list(range(count))
    names = sorted(name for part in parts for name in part.symbols)
    assert names == sorted(["main", "state", *(f"step{number}" for number in range(60))])
    assert behaviour(llc_and_link([rabbet.link(in_order(parts))], "joined")) == behaviour(
        llc_and_link([program], "whole")
    )


@pytest.mark.parametrize("count", [5, 50])
def test_parts_do_not_depend_on_jobs(count):
    modules = [emit_bitcode(write(f"{n}.c", many_functions().replace("main", f"main{n}")), "-g") for n in range(3)]
    joined = rabbet.link(modules)
    assert in_order(rabbet.split(joined, count, jobs=1)) == in_order(rabbet.split(joined, count, jobs=3))


def test_a_part_is_handed_over_before_the_rest_are_cut(program, monkeypatch):
    begun = []
    begin = rabbet.tasks.workers.process.Worker.begin
    monkeypatch.setattr(
        rabbet.tasks.workers.process.Worker, "begin", lambda w, task: (begun.append(task.action), begin(w, task))
    )
    parts = rabbet.split(program, 20, jobs=1)
    next(parts)
    assert begun.count("cut") == 2
    parts.close()


def test_preserve_locals_promotes_nothing():
    source = rabbet.IR("""
        @x = internal global i32 0
        @0 = private global i32 0
        define internal void @helper() { store i32 1, ptr @x ret void }
        define void @a() { call void @helper() ret void }
        define void @b() { store i32 1, ptr @0 ret void }
        define i32 @c() { %x = load i32, ptr @x ret i32 %x }""")
    parts = list(rabbet.split(source, 4, preserve_locals=True, emit_text=True))
    assert sorted(sorted(part.symbols) for part in parts) == [[], [], ["__unnamed_1", "b"], ["a", "c", "helper", "x"]]
    assert not any("hidden" in part.text or "rabbet" in part.text for part in parts)


def test_two_split_modules_and_a_native_object_keep_their_own_locals():
    def module(number):
        source = f"""static volatile int own = {number};
            __attribute__((noinline)) static int get(void) {{ return own; }}
            int entry{number}(void) {{ return get(); }}"""
        return in_order(rabbet.split(emit_bitcode(write("same.c", source)), 3))

    main = "int own = 4, entry1(void), entry2(void); int get(void) { return own; }"
    write("main.c", main + "int main(void) { return entry1() + 10 * entry2() + 25 * get(); }")
    llvm("clang", "-c", "main.c")
    assert behaviour(llc_and_link([*module(1), *module(2)], "program", "main.o"))[0] == 121


def test_a_library_from_parts_exports_what_the_whole_does():
    source = """static volatile int hidden_state; int visible_state;
        __attribute__((noinline)) static int helper(void) { return hidden_state++; }
        __attribute__((noinline)) int answer(void) { return helper() + visible_state++ + 5; }
        int outer(void) { return answer() + visible_state; }"""
    bitcode = emit_bitcode(write("library.c", source), "-fPIC", "-fno-semantic-interposition")
    llc_and_link([bitcode], "whole.so", "-shared")
    llc_and_link(in_order(rabbet.split(bitcode, 6)), "split.so", "-shared")
    assert symbols("split.so", "-D") == symbols("whole.so", "-D")
    write("main.c", "int outer(void); int answer(void) { return 99; } int main(void) { return outer(); }")
    for library in ("./whole.so", "./split.so"):
        assert behaviour(link_natively("program", "-xc", "main.c", "-xnone", library))[0] == 6


def test_a_weak_empty_constructor_can_still_be_replaced():
    source = """define weak void @start() { ret void }
        @llvm.global_ctors = appending global [1 x {i32, ptr, ptr}]
            [{i32, ptr, ptr} {i32 65535, ptr @start, ptr null}]"""
    write("main.c", "static int ran; void start(void) { ran = 9; } int main(void) { return ran; }")
    llvm("clang", "-c", "main.c")
    assert behaviour(llc_and_link(in_order(rabbet.split(rabbet.IR(source), 1)), "program", "main.o"))[0] == 9


def test_a_used_list_is_shared_out():
    source = rabbet.IR("""@a = internal global i32 0
        @b = internal global i32 0
        @llvm.used = appending global [2 x ptr] [ptr @a, ptr @b], section "llvm.metadata" """)
    for part in rabbet.split(source, 2, assign={"a": 0, "b": 1}.get):
        assert f"@llvm.used = appending global [1 x ptr] [ptr @{part.symbols[0]}." in text_of(part.bitcode)


@pytest.mark.parametrize(
    "triple", ["aarch64-linux-gnu", "arm64-apple-macosx14", "x86_64-pc-windows-msvc", "wasm32", "nvptx64-nvidia-cuda"]
)
def test_any_target_is_split(triple):
    source = """static volatile int total;
        template <int N> [[gnu::noinline]] int add() { static volatile int n; return n = N; }
        [[gnu::noinline]] static int twice(const char *s) { return total = total + *(volatile char *)s; }
        int first() { return twice("a") + add<1>(); } int second() { return twice("b") + add<2>(); }"""
    parts = in_order(rabbet.split(emit_bitcode(write("any.cpp", source), f"--target={triple}"), 4))
    assert sum(text_of(part).count("\ndefine ") for part in parts) == 5
    for part in parts:
        assert triple.partition("-")[0] in text_of(part)
        llvm("llc", "-o", "-", stdin=part) if "nvptx" in triple else llc(part, "part.o")
