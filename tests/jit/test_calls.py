"""Calling a JIT's functions from Python, and Python's from them."""

import array
import ctypes
import errno
import threading

import numpy
import pytest
from llvmlite import ir
from support import UNSELECTABLE, on_x86, write

import rabbet
from rabbet import IR, RabbetError, arch

SUM = """
    double sum(const double *values, long count) { double total = 0; while (count--) total += *values++; return total; }
    void fill(unsigned char *bytes, int count) { while (count--) bytes[count] = count; }
"""


def identity(jit, type_, attribute=""):
    jit.add(IR(f"define {attribute} {type_} @same({type_} {attribute} %x) {{ ret {type_} %x }}"), replace=True)
    return jit.function("same")


def test_scalars_keep_their_values(jit):
    for type_, attribute, given, expected in [
        ("i32", "", -5, -5),
        ("i32", "", 2**32 - 1, -1),
        ("i64", "", -(2**63), -(2**63)),
        ("i64", "", numpy.uint64(2**64 - 1), -1),
        ("i8", "zeroext", 200, 200),
        ("i8", "signext", ctypes.c_byte(-3), -3),
        ("i24", "", 2**23, -(2**23)),
        ("i1", "", numpy.True_, True),
        ("float", "", 0.1, numpy.float32(0.1)),
        ("double", "", 3, 3.0),
        (arch.host().long_double, "", 1e300, 1e300),
        ("ptr", "", 2**63, 2**63),
        ("ptr", "", None, None),
    ]:
        assert identity(jit, type_, attribute)(given) == expected, type_


def test_arguments_beyond_the_registers(jit):
    parameters = [f"{('long', 'double', 'char', 'long double')[n % 4]} a{n}" for n in range(23)]
    body = " + ".join(f"a{n} * {n + 1}" for n in range(23))
    jit.add(write("many.c", f"double many({', '.join(parameters)}) {{ return {body}; }}"))
    assert jit.function("many")(*range(23)) == sum(n * (n + 1) for n in range(23))


def test_buffers_are_passed_in_place(jit):
    jit.add(write("sum.c", SUM))
    total, fill = jit.function("sum"), jit.function("fill")
    doubles = (ctypes.c_double * 3)(1, 2, 3)
    for values in (numpy.arange(1.0, 4), array.array("d", doubles), doubles, ctypes.byref(doubles), bytes(doubles)):
        assert total(values, 3) == 6
    assert total(ctypes.c_double(8), 1) == 8
    for target in (bytearray(4), numpy.zeros((2, 2), "u1"), ctypes.create_string_buffer(4)):
        fill(target, 4)
        assert bytes(target) == b"\0\1\2\3"


def test_arguments_that_do_not_fit_are_refused(jit):
    jit.add(write("sum.c", SUM))
    for arguments, complaint in [
        ((None,), "takes 2 arguments, not 1"),
        ((None, 1.5), "argument 2 of 'fill': 1.5 is no integer"),
        ((None, 2**32), "does not fit in an i32"),
        (("text", 0), "argument 1 .* encode it"),
        ((numpy.zeros(8)[::2], 0), "contiguous"),
        ((numpy.zeros((4, 4), order="F")[::2], 0), "contiguous"),
        ((1.0, 0), "no pointer"),
        ((numpy.float64(1), 0), "no pointer"),
        ((-1, 0), "no pointer"),
    ]:
        with pytest.raises(RabbetError, match=complaint):
            jit.function("fill")(*arguments)


@on_x86
def test_what_the_ir_cannot_tell_needs_a_signature(jit):
    class Triple(ctypes.Structure):
        _fields_ = tuple((name, ctypes.c_long) for name in "abc")

    class Pair(ctypes.Structure):
        _fields_ = (("x", ctypes.c_double), ("n", ctypes.c_long))

    jit.add(write("abi.c", """
        #include <stdarg.h>
        struct triple { long a, b, c; };
        struct pair { double x; long n; };
        long by_value(int first, struct triple t, const long *last) { return first + t.a + t.b + t.c + *last; }
        struct triple in_memory(long n) { return (struct triple){n, n + 1, n + 2}; }
        struct pair in_registers(void) { return (struct pair){1.5, 2}; }
        double variadic(int n, ...) { va_list more; va_start(more, n); return n + va_arg(more, double); }
        __int128 wide(void) { return 1; }
        __attribute__((ms_abi)) int foreign(int n) { return n; }
    """))  # fmt: skip
    for name in ("by_value", "in_memory", "in_registers", "variadic", "wide"):
        with pytest.raises(RabbetError, match=f"'{name}' is .* pass signature="):
            jit.function(name)

    def call(name, types, *arguments):
        return jit.function(name, signature=ctypes.CFUNCTYPE(*types))(*arguments)

    types = (ctypes.c_long, ctypes.c_int, Triple, ctypes.POINTER(ctypes.c_long))
    assert call("by_value", types, 1, Triple(2, 3, 4), numpy.array([5])) == 15
    assert call("in_memory", (Triple, ctypes.c_long), 4).c == 6
    assert call("in_registers", (Pair,)).n == 2
    assert call("variadic", (ctypes.c_double, ctypes.c_int, ctypes.c_double), 1, 2.5) == 3.5
    assert call("strlen", (ctypes.c_size_t, ctypes.c_char_p), b"four") == 4
    with pytest.raises(RabbetError, match="calling convention"):
        call("foreign", (ctypes.c_int, ctypes.c_int), 1)
    with pytest.raises(RabbetError, match="CFUNCTYPE"):
        jit.function("wide", signature="int")


def test_variables(jit):
    jit.add(IR("""
        @counter = global i32 -1
        @limit = constant double 2.5
        @record = global { i8, i64, [2 x float], ptr } { i8 1, i64 2, [2 x float] [float 3.0, float 4.0], ptr @counter }
        @text = global [3 x i8] c"abc"
    """))  # fmt: skip
    counter, record = jit.variable("counter"), jit.variable("record")
    assert (counter.value, jit.variable("limit").value, jit.variable("text").value) == (-1, 2.5, b"abc")
    assert record.value == (1, 2, [3, 4], jit.address("counter"))
    counter.value, record.value = 7, (5, 6, [7, 8], None)
    jit.add(IR("@counter = external global i32\ndefine i32 @get() { %v = load i32, ptr @counter\nret i32 %v }"))
    assert (jit.function("get")(), ctypes.c_int.from_address(counter.address).value) == (7, 7)
    with pytest.raises(RabbetError, match="cannot set 'record'"):
        record.value = (0, 0, [0, "x"], None)
    assert record.value == (5, 6, [7, 8], None)
    with pytest.raises(RabbetError, match="constant"):
        jit.variable("limit").value = 1
    with pytest.raises(RabbetError, match="is a variable"):
        jit.function("counter")
    with pytest.raises(RabbetError, match="is a function"):
        jit.variable("get")


def test_each_thread_has_its_own_thread_local(jit):
    jit.add(IR("@mine = thread_local global i32 5"))
    jit.add(write("get.c", "extern _Thread_local int mine; int get(void) { return mine; }"))
    mine, seen = jit.variable("mine"), []
    mine.value = 6
    thread = threading.Thread(target=lambda: seen.extend((mine.value, jit.function("get")())))
    thread.start()
    thread.join()
    assert (seen, jit.function("get")()) == ([5, 5], 6)


def test_defined_callbacks_and_addresses(jit):
    seen, table = [], numpy.array([10, 20])
    jit.define("log", lambda number, real, text: seen.append((number, real, ctypes.string_at(text))) or -2)
    jit.define("table", table)
    jit.define("twice", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda n: 2 * n))
    jit.add(IR("""
        @text = private constant [3 x i8] c"hi\\00"
        @table = external dso_local global [2 x i64]
        declare i32 @log(i8, double, ptr)
        declare i32 @twice(i32)
        declare dso_local i32 @magnitude(i32)
        define i32 @run() {
          %slot = alloca ptr
          store volatile ptr @magnitude, ptr %slot
          %far = load volatile ptr, ptr %slot
          %second = load i8, ptr getelementptr (i64, ptr @table, i64 1)
          %a = call i32 @log(i8 %second, double 1.5, ptr @text)
          %b = call i32 @twice(i32 %a)
          %c = call i32 %far(i32 %b)
          ret i32 %c
        }
    """))  # fmt: skip
    jit.define("magnitude", jit.address("abs"))
    table[1] = -3
    assert (jit.function("run")(), seen) == (4, [(-3, 1.5, b"hi")])
    with pytest.raises(RabbetError, match="duplicate symbol 'run'"):
        jit.define("run", print)


def test_what_native_code_points_at_stays_alive(jit):
    jit.define("text", lambda: bytes([104, 105] * 500))
    jit.add(
        write(
            "p.c", "double *p; char *text(void), *t; void ask(void) { t = text(); } double f(void) { return *p + *t; }"
        )
    )
    jit.variable("p").value = numpy.full(4, 1.5)
    jit.function("ask")()
    others = [(numpy.full(4, 9.0), bytes(1000)) for _ in range(10)]
    assert (jit.function("f")(), len(others)) == (105.5, 10)


def test_a_signatures_flags_hold_and_its_registers_are_checked(jit):
    jit.add(write("api.c", """
        int close(int); void *PyList_New(long);
        int fails(void) { return close(-1); }
        void *list(void) { return PyList_New(0); }
        double half(double x) { return x / 2; }
    """))  # fmt: skip
    assert jit.function("list", signature=ctypes.PYFUNCTYPE(ctypes.py_object))() == []
    assert jit.function("fails", signature=ctypes.CFUNCTYPE(ctypes.c_int, use_errno=True))() == -1
    assert ctypes.get_errno() == errno.EBADF
    with pytest.raises(RabbetError, match="c_int for `double`"):
        jit.function("half", signature=ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int))


def test_a_callback_that_raises_under_a_bare_address_gives_zero(jit, capsys):
    jit.define("ask", lambda n: 1234 // n)
    jit.add(IR("declare i32 @ask(i32)\ndefine i32 @run(i32 %n) { %r = call i32 @ask(i32 %n)\nret i32 %r }"))
    run = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(jit.address("run"))
    assert (run(1), run(0)) == (1234, 0)
    assert "ZeroDivisionError" in capsys.readouterr().err


def test_a_callbacks_exception_comes_out_of_the_call(jit):
    jit.add(IR("declare i32 @ask(i32)\ndefine i32 @run(i32 %n) { %r = call i32 @ask(i32 %n)\nret i32 %r }"))
    jit.define("ask", lambda n: "text" if n == 1 else jit.function("run")(n - 2) + 1 if n > 2 else 10 // n)
    assert jit.function("run")(6) == 7
    with pytest.raises(ZeroDivisionError):
        jit.function("run")(0)
    with pytest.raises(RabbetError, match="the result of the callback 'ask'"):
        jit.function("run")(5)
    assert jit.function("run")(2) == 5


@on_x86
def test_a_crash_of_the_code_generator_is_an_exception(jit):
    jit.add(IR(UNSELECTABLE))
    jit.add(IR("""
        declare i32 @main(i32)
        define i32 @maybe(i1 %go) {
          br i1 %go, label %call, label %done
        call:
          %r = call i32 @main(i32 1)
          ret i32 %r
        done:
          ret i32 3
        }
    """))  # fmt: skip
    maybe = jit.function("maybe")
    for attempt in (lambda: maybe(True), lambda: jit.function("main")(1), lambda: jit.address("main")):
        with pytest.raises(RabbetError, match=r"function 'main'.*Cannot select"):
            attempt()
        assert maybe(False) == 3
    jit.add(IR("define i32 @main(i32 %n) { ret i32 9 }"), replace=True)
    assert maybe(True) == 9


def test_calls_release_the_gil_and_threads_compile_each_function_once(jit):
    """Each call spins until all threads are inside one."""
    spin = "__atomic_add_fetch(&arrived, 1, 5); while (__atomic_load_n(&arrived, 5) < 8) sched_yield();"
    functions = "".join(f"int f{n}(void) {{ {spin} return shared() + {n}; }}\n" for n in range(4))
    jit.add(write("spin.c", f"#include <sched.h>\nint arrived; int shared(void) {{ return 10; }}\n{functions}"))
    results = []
    threads = [threading.Thread(target=lambda n=n: results.append(jit.function(f"f{n % 4}")())) for n in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [10, 10, 11, 11, 12, 12, 13, 13]
    assert jit.stats == {"parts": 6, "compiled": 6, "cached": 0}


def test_a_first_call_does_not_need_the_gil(jit):
    jit.add(write("joins.c", """
        #include <pthread.h>
        void *work(void *n) { return (char *)n + 1; }
        long run(void) { pthread_t t; void *r; pthread_create(&t, 0, work, (void *)4); pthread_join(t, &r);
                         return (long)r; }
    """))  # fmt: skip
    assert ctypes.PYFUNCTYPE(ctypes.c_long)(jit.address("run"))() == 5


def test_llvmlites_modules_and_the_optimizer():
    module, integer = ir.Module(), ir.IntType(32)
    function = ir.Function(module, ir.FunctionType(integer, [integer] * 2), "add")
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(builder.add(*function.args))
    for options in ({}, {"optimize": "whole", "march": "native"}, {"opt_level": 0, "eager": True, "no_cache": True}):
        with rabbet.JIT(**options) as jit:
            jit.add(module)
            assert jit.function("add")(2, 3) == 5
