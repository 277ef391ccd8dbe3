"""Adding, replacing and removing modules, by the linker's rules."""

import ctypes
import gc
import threading
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import UNSELECTABLE, emit_bitcode, link_natively, llvm, many_functions, on_x86, write

import rabbet
from rabbet import IR, RabbetError


def returning(name, value, linkage=""):
    return f"define {linkage} i32 @{name}() noinline {{ ret i32 {value} }}\n"


def calling(name, callee, declared=True):
    declaration = f"declare i32 @{callee}()\n" * declared
    return f"{declaration}define i32 @{name}() {{ %r = call i32 @{callee}()\nret i32 %r }}\n"


def is_mapped(address):
    spans = (line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines())
    return any(int(start, 16) <= address < int(stop, 16) for start, stop in spans)


def test_internals_are_private_unless_exposed(jit):
    for number in (1, 2):
        jit.add(IR(returning("own", number, "internal") + calling(f"get{number}", "own", declared=False)))
    jit.add(IR(calling("outsider", "own")))
    assert [jit.function(name)() for name in ("get1", "get2")] == [1, 2]
    for name in ("own", "outsider"):
        with pytest.raises(RabbetError, match=r"'own'.* exists in <input 1>, but is internal.*expose=\['own'\]"):
            jit.function(name)
    source = write("static.c", "static int n = 3; static int own(void) { return n; } int get3(void) { return own(); }")
    jit.add(source, expose=["own", "n"])
    jit.variable("n").value = 4
    assert [jit.function(name)() for name in ("own", "outsider", "get3", "get1")] == [4, 4, 4, 1]
    with pytest.raises(RabbetError, match="cannot expose 'absent'"):
        jit.add(IR(returning("f", 1)), expose="absent")


def test_a_duplicate_is_refused_and_leaves_no_trace(jit):
    jit.add(IR(returning("f", 1, "hidden")))
    with pytest.raises(RabbetError, match=r"duplicate symbol 'f'.*<input 1> and in <input 2>.*replace=True"):
        jit.add(IR(returning("g", 2) + returning("f", 2)))
    with pytest.raises(RabbetError, match="undefined symbol 'g'"):
        jit.function("g")
    assert jit.function("f")() == 1


@pytest.mark.parametrize("loader", ["", "@forces_a_library = thread_local global i8 0\n"])
def test_weak_and_common_definitions(jit, loader):
    read = "define i32 @read() { %v = load i32, ptr @v\nret i32 %v }\n@pointer = global ptr @v\n"
    jit.add(IR(loader + "@v = weak global i32 1\n@c = common global i8 0\n" + read + returning("f", 1, "weak")))
    jit.add(IR("@v = global i32 2\n@c = common global i64 0\n@w = weak global i32 0\n" + returning("f", 2, "linkonce")))
    assert (jit.function("read")(), jit.variable("pointer").value) == (2, jit.address("v"))
    jit.variable("c").value = 2**40
    f = jit.function("f")
    assert f() == 1
    strong = jit.add(IR(returning("f", 3)))
    assert f() == 3
    strong.remove()
    assert f() == 1
    assert jit.variable("w").value == 0
    with pytest.raises(RabbetError, match=r"its 'w' would override .* in use already"):
        jit.add(IR("@w = global i32 1"))


def test_inline_functions_and_their_statics_are_one(jit):
    shared = "inline int &count() { static int n; return n; } inline int start = ++count(); inline thread_local int t;"
    for name in "ab":
        source = write(f"{name}.cpp", f'{shared} extern "C" int {name}() {{ return ++count() + start + 100 * ++t; }}')
        jit.add(emit_bitcode(source, "-O0"))
    assert [jit.function(name)() for name in "aba"] == [103, 204, 305]


def test_an_undefined_symbol_is_found_before_anything_runs(jit):
    jit.add(IR(calling("outer", "inner", declared=False) + calling("inner", "later") + returning("fine", 1)))
    with pytest.raises(RabbetError, match="undefined symbol 'later', which 'inner' in <input 1> uses"):
        jit.function("outer")
    assert jit.function("fine")() == 1
    jit.add(IR(returning("later", 2)))
    assert jit.function("outer")() == 2


@pytest.mark.parametrize("loader", ["", 'module asm "nop"\n'])
def test_variables_may_point_at_each_other(jit, loader):
    jit.add(IR(loader + "@a = global ptr @b\n@b = external global ptr"))
    jit.add(IR("@b = global ptr @a\n@a = external global ptr"))
    assert (jit.variable("a").value, jit.variable("b").value) == (jit.address("b"), jit.address("a"))


def test_invalid_input_leaves_the_jit_usable(jit):
    invalid = llvm("llvm-as", "-disable-verify", stdin=b"define i32 @f() { %x = add i32 %x, 1\nret i32 %x }")
    bitcode = emit_bitcode(write("good.ll", returning("f", 1)))
    llvm("clang", "-c", "good.ll", "-o", "good.o", "-w")
    for source, complaint in [
        (IR("define i32 @f() { ret i64 0 }"), r"<input 1>:1:"),
        (invalid, "invalid IR"),
        (bitcode[:-40], "truncated or corrupt"),
        (write("bad.c", "int f(void) { return }"), "cannot compile bad.c"),
        (link_natively("good.so", "-shared", "good.o"), "a shared library"),
        (IR('target triple = "riscv64-linux-gnu"'), "riscv64"),
    ]:
        with pytest.raises(RabbetError, match=complaint):
            jit.add(source)
    jit.add(bitcode)
    assert jit.function("f")() == 1


def test_libraries():
    link_natively(
        "libmine.so", "-shared", "-fPIC", "-xc", write("x.c", "__thread int t = 4; int mine(void) { return 5; }")
    )
    with rabbet.JIT(libraries=["mine", "m"], library_dirs=["."]) as jit:
        jit.add(write("y.c", "extern __thread int t; int mine(void); int f(void) { return mine() + t; }"))
        assert jit.function("f")() == 9
    with pytest.raises(RabbetError, match="cannot load the shared library 'absent'"):
        rabbet.JIT(libraries=["absent"])


@on_x86
def test_assembly_and_code_generation_find_the_jits_symbols_before_the_processs(jit):
    jit.add(IR(returning("getpid", -5) + "define double @fmod(double %a, double %b) { ret double 0.5 }"))
    jit.add(IR("""
        module asm ".globl from_assembly; from_assembly: jmp getpid"
        declare i32 @from_assembly()
        define double @remainder_of(double %a) { %r = frem double %a, 3.0 ret double %r }
    """))  # fmt: skip
    assert (jit.function("from_assembly")(), jit.function("remainder_of")(4)) == (-5, 0.5)


def test_a_section_cannot_be_read_across_units(jit):
    entry = '@{} = global i32 1, section "listed"\n'
    jit.add(IR(entry.format("a") + "@__start_listed = external global i8\n@first = global ptr @__start_listed"))
    assert jit.variable("first").value == jit.address("a")
    with pytest.raises(RabbetError, match=r"section 'listed'.*rabbet\.link"):
        jit.add(IR(entry.format("b")))


def test_constructors_wait_for_what_they_need_and_destructors_run_in_order(jit):
    seen = []
    unit = jit.add(write("hooks.cpp", """
        #include <cstdlib>
        extern "C" void note(int);
        struct Noisy { int n; Noisy(int n) : n(n) { note(n); } ~Noisy() { note(-n); } };
        Noisy global(2);
        thread_local Noisy local(4);
        [[gnu::constructor(200)]] static void first() { note(1); }
        [[gnu::destructor]] static void last() { note(-1); }
        extern "C" int use() { atexit([] { note(-3); }); return local.n; }
    """))  # fmt: skip
    jit.define("note", seen.append)
    assert seen == [1, 2]
    assert jit.function("use")() == 4
    unit.remove()
    assert seen == [1, 2, 4, -4, -3, -2, -1]


def test_a_constructor_that_fails_takes_its_unit_back(jit):
    jit.define("fail", lambda: 1 // 0)
    with pytest.raises(ZeroDivisionError):
        jit.add(write("c.c", "void fail(void); int f; __attribute__((constructor)) static void up(void) { fail(); }"))
    jit.add(IR(returning("f", 1)))
    assert jit.function("f")() == 1


@pytest.mark.parametrize("body", ["return 1;", "static _Thread_local volatile int t = 1; return t;"])
def test_replacing_leaves_callers_compiled_and_addresses_alone(jit, body):
    jit.add(write("old.c", f"int f(void) {{ {body} }} int g(void) {{ return f() + 10; }} void *p = f;"))
    f, g, address = jit.function("f"), jit.function("g"), jit.address("f")
    assert (f(), g()) == (1, 11)
    compiled, earlier = jit.stats["compiled"], None
    for value in (2, 3):
        latest = jit.add(IR(returning("f", value)), replace=True)
        if earlier:
            earlier.remove()
        earlier = latest
        assert (f(), g(), ctypes.CFUNCTYPE(ctypes.c_int)(address)()) == (value, value + 10, value)
    assert jit.address("f") == jit.variable("p").value == address
    assert jit.stats["compiled"] == compiled + 2
    for source, complaint in [
        ("define i64 @f() { ret i64 4 }", r"is `i64 \(\)`, but code is already bound to it as `i32 \(\)`"),
        (calling("f", "absent"), "undefined symbol 'absent'"),
        ("define void @p() { ret void }", "duplicate symbol 'p'"),
    ]:
        with pytest.raises(RabbetError, match=complaint):
            jit.add(IR(source), replace=True)
        assert (f(), g()) == (3, 13)


def test_a_replacement_that_cannot_wait_sees_the_old_address_as_its_own(jit):
    jit.add(write("old.c", "void *f(void) { return 0; }"))
    address = jit.address("f")
    jit.add(write("new.c", "_Thread_local int calls; void *f(void) { calls++; return f; }"), replace=True)
    assert (jit.function("f")(), jit.variable("calls").value) == (address, 1)


@on_x86
def test_an_eager_jit_reports_what_cannot_be_compiled_at_every_look_up():
    with rabbet.JIT(eager=True) as jit:
        jit.add(IR(UNSELECTABLE + "define i32 @f() { %r = call i32 @main(i32 1)\nret i32 %r }"))
        for _ in range(2):
            with pytest.raises(RabbetError, match="Cannot select"):
                jit.function("f")


def test_a_replacement_keeps_the_signature_for_callers_that_have_not_run(jit):
    jit.add(IR(returning("f", 1) + returning("alone", 1) + calling("g", "f", declared=False)))
    alone, retyped = jit.function("alone"), "define double @{}() {{ ret double 2.0 }}\n"
    with pytest.raises(RabbetError, match="already bound"):
        jit.add(IR(retyped.format("f")), replace=True)
    with pytest.raises(RabbetError, match="undefined symbol 'absent'"):
        jit.add(IR(retyped.format("alone") + "@p = global ptr @absent\ndeclare void @absent()"), replace=True)
    assert alone() == 1
    jit.add(IR(retyped.format("alone")), replace=True)
    assert jit.function("alone")() == 2.0
    with pytest.raises(RabbetError, match="another type"):
        alone()


def test_replacing_inline_functions_and_constructors(jit):
    def version(n):
        return f"""
            struct S {{ int n; S(); }};
            S::S() : n({n}) {{}}
            [[gnu::noinline]] inline int step() {{ volatile int step = {n}0; return step; }}
            int (*other{n})() = step;
            extern "C" int use{n}() {{ return S().n + step(); }}
        """

    jit.add(write("1.cpp", version(1)))
    assert jit.function("use1")() == 11
    jit.add(write("2.cpp", version(2)), replace=True)
    assert jit.function("use1")() == 22
    with pytest.raises(RabbetError, match="inline function, which the optimizer may have copied"):
        jit.add(IR(returning("_Z4stepv", 3).replace("define ", "define noundef")), replace=True)


def test_a_unit_that_constructed_a_shared_object_stays(jit):
    shared = "struct S { volatile int n; S() { n = 42; } ~S() { n = -1; } }; inline S &get() { static S s; return s; }"
    units = [jit.add(write(f"{n}.cpp", f'{shared} extern "C" int {n}() {{ return get().n; }}')) for n in "abc"]
    assert [jit.function(name)() for name in "bc"] == [42, 42]
    units[2].remove()
    with pytest.raises(RabbetError, match=r"cannot remove b\.cpp: it may have constructed"):
        units[1].remove()
    assert jit.function("a")() == 42


def test_what_a_linker_refuses_or_a_running_process_cannot_take(jit):
    unique = IR("$f = comdat nodeduplicate\ndefine void @f() comdat { ret void }")
    jit.add(unique)
    for alignment in (1, 256):
        jit.add(
            IR(f"@odd{alignment} = common global i8 0\n@c = common global [64 x i8] zeroinitializer, align {alignment}")
        )
    assert jit.address("c") % 256 == 0
    for source, complaint in [
        (unique, "duplicate symbol 'f'"),
        (IR("@c = common global [65 x i8] zeroinitializer, align 1"), "the more aligned"),
        (
            write("new.cpp", "void operator delete(void *) noexcept {} int *volatile p = new int;"),
            "keep their own allocator",
        ),
        ("define void @g() { ret void }", r"rabbet\.IR"),
    ]:
        with pytest.raises(RabbetError, match=complaint):
            jit.add(source)


def test_a_full_jit_says_so(jit):
    """The filler takes all but about 1 MiB of the addresses, and no memory, since nothing touches it."""
    jit.add(IR(f"@filler = global [{(2 << 30) - (6 << 20)} x i8] zeroinitializer"))
    jit.address("filler")
    jit.add(IR("@large = global [2000000 x i8] zeroinitializer"))
    jit.add(IR(returning("f", 1)))
    with pytest.raises(RabbetError, match="no room"):
        jit.address("large")
    assert jit.function("f")() == 1


def test_a_function_under_a_second_name_is_not_left_dangling(jit):
    unit = jit.add(IR(returning("f", 1)))
    jit.define("alias", jit.function("f"))
    jit.add(IR(calling("g", "alias")))
    assert jit.function("g")() == 1
    unit.remove()
    with pytest.raises(RabbetError, match="removed"):
        jit.function("g")()


def test_a_jit_that_its_callback_refers_to_is_collected_and_runs_its_destructors():
    jit, seen = rabbet.JIT(), []
    jit.define("note", lambda owner=jit: seen.append("gone"))
    jit.add(write("d.c", "void note(void); __attribute__((destructor)) static void down(void) { note(); }"))
    del jit
    gc.collect()
    assert seen == ["gone"]


def test_the_replaced_unit_can_go(jit):
    old = jit.add(IR(returning("f", 1)))
    jit.add(IR(calling("g", "f")))
    assert jit.function("g")() == 1
    jit.add(IR(returning("f", 2)), replace=True)
    old.remove()
    assert jit.function("g")() == 2


def test_removing_frees_memory_and_later_use_raises(jit):
    unit = jit.add(IR(returning("f", 1) + "@v = global i32 0"))
    f, v, addresses = jit.function("f"), jit.variable("v"), [jit.address("f"), jit.address("v")]
    assert all(map(is_mapped, addresses))
    unit.remove()
    unit.remove()
    assert not any(map(is_mapped, addresses))
    jit.add(IR(returning("f", 2) + "@v = global i32 0"))
    for use in (f, lambda: f.address, lambda: v.value):
        with pytest.raises(RabbetError, match="has been removed"):
            use()
    assert jit.function("f")() == 2


def test_removing_what_others_use(jit):
    callee, data = jit.add(IR(returning("f", 1))), jit.add(IR("@v = global i32 0"))
    jit.add(IR(calling("g", "f")))
    user = jit.add(IR("@v = external global i32\n@p = global ptr @v"))
    g = jit.function("g")
    assert (g(), jit.variable("p").value) == (1, jit.address("v"))
    callee.remove()
    with pytest.raises(RabbetError, match=r"'f' \(its unit has been removed\)"):
        g()
    jit.add(IR(returning("f", 2)))
    assert g() == 2
    with pytest.raises(RabbetError, match="cannot remove <input 2>: <input 4> uses its 'v'"):
        data.remove()
    user.remove()
    data.remove()


@pytest.mark.parametrize("how", ["remove", "close"])
def test_a_running_call_keeps_its_code(jit, how):
    inside, leave, results = threading.Event(), threading.Event(), []
    jit.define("pause", lambda: inside.set() or leave.wait())
    unit = jit.add(
        write("slow.c", "void pause(void); int later(void) { return 7; } int f(void) { pause(); return later(); }")
    )
    f = jit.function("f")
    address, thread = f.address, threading.Thread(target=lambda: results.append(f()))
    thread.start()
    inside.wait()
    unit.remove() if how == "remove" else jit.close()
    with pytest.raises(RabbetError, match=r"removed|closed"):
        f()
    leave.set()
    thread.join()
    assert (results, is_mapped(address)) == ([7], False)


def test_a_function_keeps_its_jit_alive():
    jit = rabbet.JIT()
    jit.add(IR(returning("f", 1)))
    f, address = jit.function("f"), jit.address("f")
    del jit
    gc.collect()
    assert f() == 1
    del f
    assert not is_mapped(address)


def test_rounds_leave_nothing_behind(jit):
    def state():
        return Path("/proc/self/maps").read_text().count("\n"), len(list(Path("/proc/self/fd").iterdir()))

    def rounds(count):
        for number in range(count):
            unit = jit.add(IR(returning("f", number) + f"@v = {'thread_local' * (number % 20 == 1)} global i32 0"))
            assert jit.function("f")() == number
            unit.remove()

    rounds(2)
    before = state()
    rounds(100)
    assert all(now <= then + 2 for now, then in zip(state(), before, strict=True))


def test_a_second_jit_finds_objects_in_the_cache():
    bitcode = emit_bitcode(write("many.c", many_functions(40).replace("printf", "return state; printf")))
    counts = []
    for _ in range(2):
        with rabbet.JIT() as jit:
            jit.add(bitcode)
            counts.append((jit.function("main")(1, None), jit.stats["compiled"], jit.stats["cached"]))
    assert counts[1] == (counts[0][0], 0, counts[0][1])


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.sampled_from(["add", "replace", "weak", "remove", "call"]), st.integers(0, 3)), max_size=25)
)
def test_any_history_gives_what_a_fresh_link_would(history):
    """Each `fN` returns its own mark plus `fN+1`'s result, so a call shows which definitions it went through."""
    definitions = {number: [] for number in range(4)}
    with rabbet.JIT() as jit:
        for step, (action, number) in enumerate(history):
            own, name = definitions[number], f"f{number}"
            winners = [found[0][0] if found else None for found in list(definitions.values())[number:]]
            if action == "call" and None in winners:
                with pytest.raises(RabbetError, match="undefined"):
                    jit.function(name)()
            elif action == "call":
                assert jit.function(name)() == sum(winners)
            elif action == "remove":
                own and own.pop(step % len(own))[2].remove()
            else:
                mark, is_strong = step + 1 << 6 * number, action != "weak"
                rest = f"%r = call i32 @f{number + 1}()" if number < 3 else "%r = add i32 0, 0"
                body = f"{{ {rest}\n%s = add i32 %r, {mark}\nret i32 %s }}"
                text = IR(f"declare i32 @f{number + 1}()\ndefine {'' if is_strong else 'weak'} i32 @{name}() {body}")
                try:
                    entry = (mark, is_strong, jit.add(text, replace=action == "replace"))
                except RabbetError as error:
                    is_duplicate = action == "add" and own and own[0][1]
                    assert "duplicate" in str(error) if is_duplicate else None in winners[1:]
                    continue
                own[slice(0, bool(own and own[0][1])) if is_strong else slice(len(own), None)] = [entry]


def test_an_unwritable_cache_is_a_warning(monkeypatch):
    with rabbet.JIT() as first:  # It loads the runtime, so that the module is the first thing to be kept.
        first.add(IR(returning("f", 1)))
        first.function("f")
    monkeypatch.setenv("RABBET_CACHE_DIR", str(write("a file", "").absolute()))
    with rabbet.JIT() as jit, pytest.warns(rabbet.RabbetWarning, match="cannot write to the cache"):
        jit.add(IR("".join(returning(f"f{number}", number) for number in range(400))))
