"""Calls that code generation adds bind as they do in the program that clang and lld link."""

import json
import sys
from pathlib import Path

import pytest
from support import behaviour, cli, emit_bitcode, link_natively, llvm, write

import programs
import rabbet
from rabbet import IR, RabbetError, arch
from rabbet.toolchain.discovery import toolchain_of
from rabbet.toolchain.version import RELEASES

# Each helper only notes that it was reached.
HELPERS = [
    "memset",
    "fmod",
    "__udivti3",
    "__truncsfhf2",
    "__truncsfbf2",
    "__atomic_load",
    "__powidf2",
    "__addtf3",
    "strcpy",
]
CALLS = """
  call void @llvm.memset(ptr @space, i8 1, i64 %n, i1 true)
  %real = sitofp i64 %n to double
  %single = sitofp i64 %n to float
  %quad = load volatile fp128, ptr @space
  %wide = load volatile i128, ptr @space
  %short = trunc i64 %n to i32
  %a = frem double %real, 3.0                       store volatile double %a, ptr @space
  %b = udiv i128 77, %wide                          store volatile i128 %b, ptr @space
  %c = fptrunc float %single to half                store volatile half %c, ptr @space
  %d = fptrunc float %single to bfloat              store volatile bfloat %d, ptr @space
  %e = load atomic i256, ptr @space seq_cst, align 8
  %f = call double @llvm.powi(double %real, i32 %short)  store volatile double %f, ptr @space
  %g = fadd fp128 %quad, %quad                      store volatile fp128 %g, ptr @space
  call ptr @__strcpy_chk(ptr @space, ptr @text, i64 -1)
"""
CALLER = f"""
target triple = "x86_64-pc-linux-gnu"
@space = global [64 x i8] zeroinitializer, align 16
@text = global [2 x i8] c"a\\00"
@per_thread = thread_local global i32 0
@format = constant [7 x i8] c"%d %d\\0A\\00"
declare ptr @__strcpy_chk(ptr, ptr, i64)
declare i32 @printf(ptr, ...)
define i32 @waits(i64 %n) {{ {CALLS} %seen = call i32 @take()  ret i32 %seen }}
define i32 @resident(i64 %n) {{ store volatile i32 1, ptr @per_thread {CALLS} %seen = call i32 @take()  ret i32 %seen }}
define i32 @main() {{
  %a = call i32 @waits(i64 8)  %b = call i32 @resident(i64 8)
  call i32 (ptr, ...) @printf(ptr @format, i32 %a, i32 %b)
  ret i32 0
}}
"""
TAKE = "declare i32 @take()\n"
FLOOR = "define double @floor(double %x) {{ {} ret double {} }}\n"
ROUNDS = "define double @{}(double %x) {{ %r = call double @llvm.floor(double %x)  ret double %r }}\n"


def helpers(storage=""):
    text = f"@seen = internal {storage} global i32 0\n"
    text += "define i32 @take() { %old = atomicrmw xchg ptr @seen, i32 0 monotonic  ret i32 %old }\n"
    for bit, name in enumerate(HELPERS):
        text += f"define ptr @{name}(ptr, ptr) {{ atomicrmw or ptr @seen, i32 {1 << bit} monotonic  ret ptr %0 }}\n"
    return text


def inputs_with_helpers_in(place):
    if place == "the unit":
        return [write("all.ll", CALLER + helpers())]
    caller = write("caller.ll", CALLER + TAKE)
    source = write("helpers.ll", helpers("thread_local" * (place == "a resident part")))
    if place == "a library":
        return [caller, link_natively("./libhelpers.so", "-shared", "-fPIC", source)]
    if place == "an archive":
        llvm("clang", "-w", "-c", source, "-o", "helpers.o")
        llvm("llvm-ar", "rc", "libhelpers.a", "helpers.o")
        return [caller, "libhelpers.a"]
    return [caller, source]


def linked_output(inputs):
    status, output = behaviour(link_natively("linked", "-O2", "-Xclang", "-disable-llvm-passes", *inputs))
    assert status == 0 and min(int(seen).bit_count() for seen in output.split()) == len(HELPERS)
    return output


@pytest.mark.parametrize("place", ["the unit", "a later unit", "a resident part", "a library"])
def test_a_jit_finds_helpers_where_the_linker_does(place):
    inputs = inputs_with_helpers_in(place)
    with rabbet.JIT(libraries=[path for path in inputs if str(path).endswith(".so")]) as jit:
        for path in (path for path in inputs if str(path).endswith(".ll")):
            jit.add(path)
        seen = [jit.function(name)(8) for name in ("waits", "resident")]
    assert seen == list(map(int, linked_output(inputs).split()))


@pytest.mark.parametrize("place", ["a library", "an archive"])
def test_a_run_finds_helpers_where_the_linker_does(place):
    inputs = inputs_with_helpers_in(place)
    assert cli("run", *inputs, "--stats", "stats.json").stdout == linked_output(inputs)
    assert bool(json.loads(Path("stats.json").read_text())["fallbacks"]) == (place == "an archive")


@pytest.mark.parametrize("architecture", arch.supported(), ids=lambda each: each.name)
def test_the_names_are_those_of_llvms_table(architecture):
    at_hand = [major for major in RELEASES if toolchain_of(major)]
    # Other tests have loaded one libLLVM into this process.
    script = (
        f"from tools.generate_runtime_libcalls import *; print(*runtime_libcalls({architecture.triple!r}, {at_hand}))"
    )
    declared = programs.run(sys.executable, "-c", script, cwd=Path(__file__).parents[2]).split()
    known = architecture.load_library_calls()
    assert known == declared if at_hand == list(RELEASES) else set(known) >= set(declared), "run `make bindings`"


def test_a_helper_leaves_functions_lazy_and_may_come_after_the_look_up(jit):
    jit.add(IR(ROUNDS.format("early") + ROUNDS.format("late")))
    early, late = jit.function("early"), jit.function("late")
    assert early(1.5) == 1
    jit.add(IR(FLOOR.format("", 9.0)))
    assert (early(1.5), late(1.5)) == (1, 9)
    with rabbet.JIT(jobs=1) as other:
        other.add(IR(FLOOR.format("", 9.0) + ROUNDS.format("f")))
        other.function("f")
        assert (other.stats["compiled"], other.stats["cached"]) == (0, 0)


def test_a_helper_can_be_replaced_and_removed(jit):
    jit.add(IR(ROUNDS.format("f") + "define i32 @other() { ret i32 1 }"))
    first = jit.add(IR(FLOOR.format("", 7.0) + "define void @log() { ret void }"))
    f, other = jit.function("f"), jit.function("other")
    assert f(1.5) == 7
    second = jit.add(IR(FLOOR.format("", 8.0) + "define i32 @log() { ret i32 2 }"), replace=True)
    first.remove()
    assert (f(1.5), jit.function("log")()) == (8, 2)
    second.remove()
    assert other() == 1
    with pytest.raises(RabbetError, match="removed"):
        f(1.5)


def test_a_helper_that_cannot_be_loaded_yet_stops_only_its_callers(jit):
    jit.add(IR(ROUNDS.format("f") + "define i32 @other() { ret i32 1 }"))
    jit.add(IR("declare void @later()\n" + FLOOR.format("call void @later()", 6.0)))
    assert jit.function("other")() == 1
    with pytest.raises(RabbetError, match="undefined symbol 'later', which 'floor'"):
        jit.function("f")
    jit.add(IR("define void @later() { ret void }"))
    assert jit.function("f")(1.5) == 6


def test_a_weak_helper_that_cannot_wait_loses_to_a_strong_one(jit):
    touch = "store volatile i8 0, ptr @t"
    weak = FLOOR.format(touch, 1.0).replace("define", "define weak")
    jit.add(IR("@t = thread_local global i8 0\n" + weak + ROUNDS.format("f").replace("{", "{" + touch)))
    jit.add(IR(FLOOR.format("", 5.0)))
    assert jit.function("f")(0) == 5


def test_the_stack_protector_uses_the_programs_guard_and_handler():
    source = write("guarded.c", """
        #include <unistd.h>
        long __stack_chk_guard = 1;
        void __stack_chk_fail(void) { _exit(33); }
        int main(void) { *(volatile long *)&__stack_chk_guard = 2; return 0; }
    """)  # fmt: skip
    bitcode = write("guarded.bc", emit_bitcode(source, "-fstack-protector-all", "-mstack-protector-guard=global"))
    assert cli("run", bitcode).returncode == behaviour(link_natively("linked", bitcode))[0] == 33


def test_thread_locals_never_go_through_a_units_tls_get_addr(jit):
    jit.add(IR("define ptr @__tls_get_addr(ptr) { ret ptr null }"))
    jit.add(IR("@t = thread_local global i32 3\ndefine i32 @f() { %v = load i32, ptr @t  ret i32 %v }"))
    assert jit.function("f")() == 3
