"""What a REPL needs: typed buffers, objects, redefinition, interruption, and memory that stays level."""

import ctypes
import os
import signal
import subprocess
import threading
from pathlib import Path

import numpy
import pytest
from support import behaviour, emit_bitcode, link_natively, llvm, write

import rabbet
from rabbet import IR, RabbetError

SECOND = """define double @second(i32 %n, ptr %p) {
    %q = getelementptr double, ptr %p, i64 1  %x = load double, ptr %q  ret double %x
}"""


def compiled(name, source, *flags):
    llvm("clang", "-O1", *(flags or ["-fPIC"]), "-c", write(name, source), "-o", f"{name}.o")
    return f"{name}.o"


def reading(name, variable="x"):
    return IR(
        f"@{variable} = external global i64  define i64 @{name}() {{ %v = load i64, ptr @{variable}  ret i64 %v }}"
    )


@pytest.mark.parametrize(
    "stated",
    [
        {"elements": {1: "float64"}},
        {"elements": [None, numpy.float64]},
        {"elements": {1: ctypes.c_double}},
        {"elements": {1: numpy.dtype("f8")}},
        {"signature": ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, ctypes.POINTER(ctypes.c_double))},
    ],
    ids=range(5),
)
def test_stated_elements_are_checked(jit, stated):
    jit.add(IR(SECOND))
    second, grid = jit.function("second", **stated), numpy.array([[1.0, 2], [3, 4]])
    assert [second(0, each) for each in (grid, numpy.asfortranarray(grid), grid.ctypes.data)] == [2, 3, 2]
    assert second(0, (ctypes.c_double * 2)(5, 6)) == 6
    for wrong in (numpy.ones(4, numpy.float32), numpy.ones(4, numpy.int64), (ctypes.c_float * 4)()):
        with pytest.raises(TypeError, match=r"argument 2 of 'second': its elements are (float32|int64).*float64"):
            second(0, wrong)


def test_elements_must_name_a_pointer_and_a_number(jit):
    jit.add(IR(SECOND))
    for elements, words in (
        ({0: "int32"}, "no pointer at position 0"),
        ({1: "text"}, "no type of number"),
        ("f", "list"),
    ):
        with pytest.raises(RabbetError, match=words):
            jit.function("second", elements=elements)


def test_an_object_is_a_unit(jit):
    source = """int half(int); __thread int calls; int seen;
        __attribute__((constructor)) static void up(void) { seen = 4; }
        int f(int n) { return half(n) + seen + ++calls; }"""
    unit = jit.add(compiled("f.c", source))
    jit.add(IR("declare i32 @f(i32)  define i32 @half(i32 %n) { %h = sdiv i32 %n, 2  ret i32 %h }"
               "define i32 @g() { %r = call i32 @f(i32 20)  ret i32 %r }"))  # fmt: skip
    assert (jit.function("g")(), jit.function("f")(2)) == (15, 7)
    assert unit.to_object() == Path("f.c.o").read_bytes()
    with pytest.raises(RabbetError, match="duplicate symbol 'f'"):
        jit.add(Path("f.c.o").read_bytes())


def test_an_object_that_cannot_be_loaded_names_the_cure(jit):
    jit.add(compiled("f.c", "extern char **environ; void *f(void) { return &environ; }", "-fno-pic"))
    with pytest.raises(RabbetError, match="-fPIC"):
        jit.address("f")


def test_an_archive_gives_only_the_members_that_are_needed(jit):
    members = [
        compiled("a.c", "int b(void); int a(void) { return b() + 1; }"),
        write("b.o", emit_bitcode(write("b.c", "int b(void) { return 40; }"))),
        compiled("c.c", "int nowhere(void); int optional(void) { return nowhere(); } int user(void) { return 0; }"),
        compiled("d.c", "int d(void) { return 9; }"),
    ]
    subprocess.run(["ar", "qcS", "lib.a", *members], check=True)
    archive = jit.add("lib.a")
    source = "int a(void); __attribute__((weak)) int optional(void); int user(void) { return a() + !optional; }"
    user = jit.add(write("user.c", source))
    assert jit.function("user")() == 42
    assert jit.function("d", signature=ctypes.CFUNCTYPE(ctypes.c_int))() == 9
    user.remove()
    archive.remove()
    with pytest.raises(RabbetError, match="undefined symbol 'b'"):
        jit.function("b")


def test_a_units_object_serves_a_linker_and_another_jit(jit):
    source = write("a.c", '#include <stdio.h>\nint n = 6; int main(void) { return fputs("", stdout), ++n; }')
    code = write("a.o", jit.add(emit_bitcode(source)).to_object())
    assert behaviour(link_natively("program", code))[0] == 7
    with rabbet.JIT() as other:
        other.add(code)
        assert other.function("main", signature=ctypes.CFUNCTYPE(ctypes.c_int))() == 7


ALLOCATOR = """#include <stdlib.h>
    #include <vector>
    static int live;
    void *operator new(size_t size) { return live++, malloc(size); }
    void operator delete(void *block) noexcept { live--, free(block); }
    void operator delete(void *block, size_t) noexcept { live--, free(block); }
    extern "C" int count() {
      static std::vector<int> *volatile v;
      v = new std::vector<int>(3);
      int most = live;
      return delete v, 10 * most + live;
    }
"""


def test_a_unit_may_have_an_allocator_that_no_library_shares(jit):
    jit.add(write("new.cpp", ALLOCATOR))
    assert jit.function("count")() == 20
    text = '#include <string>\nextern "C" int size(const char *text) { return std::string(text).append(text).size(); }'
    with pytest.raises(RabbetError, match=r"keep their own allocator, and text\.cpp calls '_ZNSt"):
        jit.add(write("text.cpp", text))


def test_a_unit_may_define_free(jit):
    jit.add(IR("define i64 @free(i64 %n) { ret i64 %n }  define i64 @f() { %r = call i64 @free(i64 3)  ret i64 %r }"))
    assert jit.function("f")() == 3
    with pytest.raises(RabbetError, match="calls 'strdup'"):
        jit.add(IR("declare ptr @strdup(ptr)  define ptr @g(ptr %p) { %r = call ptr @strdup(ptr %p)  ret ptr %r }"))


def test_define_can_be_repeated(jit):
    jit.add(IR("declare i64 @get()  define i64 @f() { %r = call i64 @get()  ret i64 %r }"))
    jit.add(reading("g"))
    results = []
    for number, kind in enumerate([lambda f: f, lambda f: f, ctypes.CFUNCTYPE(ctypes.c_int64), lambda f: f]):
        jit.define("get", kind(lambda number=number: number))
        jit.define("x", numpy.array([10 * number]))
        results.append(jit.function("f")() + jit.function("g")())
    assert results == [0, 11, 22, 33]
    jit.add(IR("@x = external global i64  @p = global ptr @x"))
    assert jit.variable("p").value == jit.address("x")
    with pytest.raises(RabbetError, match="cannot define 'x' again: it has its address in the data of"):
        jit.define("x", numpy.array([1]))


def test_a_variable_can_be_replaced(jit):
    jit.add(IR("@x = global i64 1  define i64 @own() { %v = load i64, ptr @x  ret i64 %v }"))
    jit.add(reading("other"))
    own, other, x = jit.function("own"), jit.function("other"), jit.variable("x")
    for number in range(1, 4):
        assert (own(), other(), x.value) == (number,) * 3
        jit.add(IR(f"@x = global i64 {number + 1}"), replace=True)
    with pytest.raises(RabbetError, match="is `double`, but code is already bound to it as `i64`"):
        jit.add(IR("@x = global double 1.0"), replace=True)
    with pytest.raises(RabbetError, match="undefined symbol 'nowhere'"):
        jit.add(IR("@x = global i64 9  @nowhere = external global i8  @p = global ptr @nowhere"), replace=True)
    assert (own(), x.value) == (4, 4)


def test_a_running_call_keeps_the_old_variable_in_every_tier(jit):
    jit.add(IR("@x = global i64 1"))
    jit.define("hook", lambda: jit.add(IR("@x = global i64 0"), replace=True) and None)
    source = """extern volatile long x; void hook(void); void other(void) {}
        long sum(long n) { long total = 0; hook(); while (n--) total += x; return total; }"""
    jit.add(write("a.c", source))
    assert jit.function("sum")(500_000_000) == 500_000_000


def test_no_unit_is_freed_once_a_functions_address_is_about(jit):
    entered, replaced = threading.Event(), threading.Event()
    jit.define("wait", lambda: entered.set() or replaced.wait(60))
    jit.add(IR("declare void @wait()  define i32 @f() { call void @wait()  ret i32 1 }"))
    jit.add(IR("declare i32 @f()  define ptr @get() { ret ptr @f }"))
    function, results = ctypes.CFUNCTYPE(ctypes.c_int)(jit.function("get")()), []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    entered.wait()
    jit.add(IR("define i32 @f() { ret i32 2 }"), replace=True)
    replaced.set()
    thread.join()
    assert (results, function()) == ([1], 2)


def test_a_signature_can_change_together_with_its_only_caller(jit):
    caller = "define i64 @caller() {{ %r = call i64 @f({0})  ret i64 %r }}"
    jit.add(IR("define i64 @f() { ret i64 1 }"))
    jit.add(IR("declare i64 @f()" + caller.format("")))
    call = jit.function("caller")
    assert call() == 1
    with pytest.raises(RabbetError, match="already bound"):
        jit.add(IR("define i64 @f(i64 %n) { ret i64 %n }"), replace=True)
    jit.add(IR("define i64 @f(i64 %n) { ret i64 %n }" + caller.format("i64 2")), replace=True)
    assert (call(), jit.function("f")(3)) == (2, 3)


@pytest.mark.parametrize("signature", [None, ctypes.CFUNCTYPE(None)])
@pytest.mark.parametrize("how", ["raised", "signalled"])
def test_an_interrupt_stops_the_loop_that_calls_back(jit, how, signature):
    def step():
        if how == "raised":
            raise KeyboardInterrupt

    jit.define("step", step)
    jit.add(
        write(
            "a.c",
            "void step(void); void forever(void) { for (;;) { step(); for (volatile int n = 0; n < 99999; n++); } }",
        )
    )
    forever = jit.function("forever", signature=signature)
    for _ in range(2):
        if how == "signalled":
            threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            forever()


def test_a_replaced_unit_is_freed_unless_something_may_point_into_it(jit):
    def version(number):
        return IR(f"""@n = internal global i64 {number}  @x = global i64 0
            define i64 @f() {{ %n = load i64, ptr @n  store i64 %n, ptr @x  ret i64 %n }}""")

    for number in range(20):
        jit.add(version(number), replace=True)
        assert jit.function("f")() == jit.variable("x").value == number
    assert jit.stats["parts"] == 2
    text = '@s = private constant [4 x i8] c"{0}\\00"  define ptr @name() {{ ret ptr @s }}'
    jit.add(IR(text.format("old")))
    kept = jit.function("name")()
    jit.add(IR(text.format("new")), replace=True)
    assert (ctypes.string_at(kept), ctypes.string_at(jit.function("name")())) == (b"old", b"new")
