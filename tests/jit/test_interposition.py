"""Definitions that a unit and a shared library both have."""

import ctypes
import shutil
import threading

import pytest
from support import behaviour, link_natively, write

import rabbet
from rabbet import IR, RabbetError

SHARED = """
    inline int &counter() { static int n; return n; }
    template <class T> struct Pool { static inline T size = 10; };
    inline thread_local int depth;
    inline int started = ++counter();
    [[gnu::noinline]] inline int twice(int n) { return 2 * n; }
    struct Shape { virtual int sides() { return 4; } };
    [[gnu::visibility("hidden")]] inline int apart;
"""
LIBRARY = """
    extern "C" void *step() { ++counter(), ++Pool<long>::size, ++depth, ++apart; return (void *)twice; }
    extern "C" void *table() { static Shape shape; return *(void **)&shape; }
"""
UNIT = """
    extern "C" void *step(), *table();
    extern "C" int check() {
      Shape shape;
      int alike = (step() == twice) + (table() == *(void **)&shape);
      return ((((alike * 10 + ++counter()) * 100 + Pool<long>::size) * 10 + ++depth) * 10 + started) * 10 + apart;
    }
    extern "C" int printf(const char *, ...);
    int main() { printf("%d", check()); }
"""
NOISY = "struct Log { volatile int open = 1; ~Log() { open = 0; } }; inline Log &log_() { static Log it; return it; }"


def library(name, text, *flags):
    return link_natively(f"./lib{name}.so", "-shared", "-fPIC", "-O1", *flags, write(f"{name}.cpp", text))


@pytest.mark.parametrize("flags", [[], ["-Wl,-Bsymbolic"]])
def test_inline_definitions_are_one_exactly_where_they_are_in_a_linked_program(flags):
    path, unit = library("inline", SHARED + LIBRARY, *flags), write("unit.cpp", SHARED + UNIT)
    with rabbet.JIT(libraries=[path]) as jit:
        jit.add(unit)
        assert jit.function("check")() == int(behaviour(link_natively("linked", unit, path))[1])
        depth, seen = jit.variable("depth"), []
        thread = threading.Thread(target=lambda: seen.append(depth.value))
        thread.start()
        thread.join()
        assert (depth.value, seen) == (1 if flags else 2, [0])


def test_what_a_library_would_take_from_the_program_is_refused():
    text = """
        extern "C" {
          [[gnu::weak]] int level = 1;
          [[gnu::weak]] void hook();
          [[gnu::noinline]] int inner() { return 1; }
          int outer() { if (hook) hook(); return inner() + level; }
          inline int sized[2];
          int *get() { return sized; }
        }
    """
    with rabbet.JIT(libraries=[library("bound", text, "-fsemantic-interposition")]) as jit:
        for name, definition in {
            "level": "@level = weak global i32 2",
            "hook": "define void @hook() { ret void }",
            "inner": "define i32 @inner() { ret i32 2 }",
            "sized": "@sized = linkonce_odr global i8 0",
        }.items():
            with pytest.raises(RabbetError, match=rf"libbound\.so would use its '{name}'"):
                jit.add(IR(definition))
        jit.add(IR("define hidden i32 @inner() { ret i32 2 }\ndefine i32 @outer() { ret i32 3 }"))
        assert (jit.function("inner")(), jit.function("outer")()) == (2, 3)


def test_a_library_outranks_what_an_earlier_one_depends_on():
    base = library("base", 'extern "C" int which() { return 1; }')
    first, second = (
        library("first", "", "-Wl,--no-as-needed", base),
        library("second", 'extern "C" int which() { return 2; }'),
    )
    with rabbet.JIT(libraries=[first, second]) as jit:
        assert jit.function("which", signature=ctypes.CFUNCTYPE(ctypes.c_int))() == 2


def test_two_libraries_and_a_unit_have_one_copy_unless_a_library_was_loaded_before():
    shared = 'inline int n; inline thread_local int t; extern "C" { int one(), two(), f(); }'
    one, two = (library(name, f"{shared} int {name}() {{ return ++n + 10 * ++t; }}") for name in ("one", "two"))
    unit = write("unit.cpp", shared + "int f() { one(), two(); return ++n + 10 * ++t; } int main() { return f(); }")
    with rabbet.JIT(libraries=[one, two]) as jit:
        jit.add(unit)
        assert jit.function("f")() == behaviour(link_natively("linked", unit, one, two))[0] == 33
    new = shutil.copy(one, "./libnew.so")
    with rabbet.JIT(libraries=[new, two]) as jit, pytest.raises(RabbetError, match=r"libtwo\.so have one each"):
        jit.add(IR("@n = linkonce_odr global i32 0"))


def test_a_facets_id_is_the_cxx_librarys(jit):
    name = "_ZNSt8numpunctIcE2idE"
    jit.add(IR(f"@{name} = linkonce_odr global i64 0\n@p = global ptr @{name}"))
    assert jit.variable("p").value == ctypes.addressof(ctypes.c_long.in_dll(ctypes.CDLL("libstdc++.so.6"), name))


def test_no_library_is_left_with_an_object_that_a_unit_has_destroyed():
    path = library("noisy", NOISY + 'extern "C" int there() { return log_().open; }')
    source = write("unit.cpp", NOISY + 'extern "C" { int there(); int f() { return log_().open ? there() : 0; } }')
    for is_held in (False, True):
        with rabbet.JIT(libraries=[path]) as jit:
            unit = jit.add(source)
            assert jit.function("f")() == 1
            with pytest.raises(RabbetError, match="shares with a library"):
                unit.remove()
            if is_held:
                ctypes.CDLL(path)
    with pytest.raises(RabbetError, match=r"cannot use .*libnoisy\.so again"):
        rabbet.JIT(libraries=[path])
