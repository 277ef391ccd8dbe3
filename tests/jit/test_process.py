"""A JIT's life in a Python process of its own."""

import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support import CASES, UNSELECTABLE, behaviour, emit_bitcode, every, link_natively, needs, write

PROGRAMS = Path(__file__).parent / "programs"
IN_PYTHON = ("signal_handler.c", "small_stack.c", "through_libraries.cpp", "helpers.c", "far_apart.c")
ADD = "define i64 @add(i64 %a, i64 %b) { %c = add i64 %a, %b\nret i64 %c }"


def python(script, *prefix):
    write("script.py", f"import ctypes, os, sys, rabbet\nADD = rabbet.IR({ADD!r})\n{textwrap.dedent(script)}")
    return subprocess.run([*prefix, sys.executable, "script.py"], capture_output=True, timeout=120)


def output_of(script):
    done = python(script)
    assert (done.returncode, done.stderr.decode()) == (0, "")
    return done.stdout.decode()


@pytest.mark.parametrize("case", [*every(2, CASES), *(PROGRAMS / n for n in IN_PYTHON)], ids=lambda path: path.name)
def test_a_program_behaves_as_built(case):
    """As IR for an executable, which is the furthest from what a running process can take."""
    write("case.bc", emit_bitcode(case))
    done = python("""
        jit = rabbet.JIT()
        jit.add("case.bc")
        sys.exit(jit.function("main", signature=ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int))(1))
    """)
    assert (done.returncode, done.stdout) == behaviour(link_natively("built", "-O2", "case.bc", "-lm")), done.stderr


def test_the_interpreter_exits_cleanly_with_work_pending():
    write("pending.cpp", """
        #include <unistd.h>
        extern "C" void note(int);
        struct Noisy { int n; ~Noisy() { note(n); } };
        Noisy global{2};
        thread_local Noisy local{1};
        extern "C" int use() { return local.n; }
        extern "C" void forever() { for (use();;) usleep(100); }
    """)  # fmt: skip
    script = """
        import threading
        jit = rabbet.JIT()
        jit.define("note", print)
        jit.add("pending.cpp")
        jit.function("use")()
        threading.Thread(target=jit.function("forever"), daemon=True).start()
    """
    assert output_of(script) == "1\n2\n"


def test_forked_children_compile_and_add_without_disturbing_the_parent():
    script = """
        jit = rabbet.JIT()
        unit = jit.add(rabbet.IR(ADD.text + "\\n" + ADD.text.replace("add(", "again(")))
        add = jit.function("add")
        for number in range(3):
            if os.fork() == 0:
                jit.add(rabbet.IR("define i64 @own() { ret i64 %d }" % number))
                status = add(jit.function("again")(1, 2), jit.function("own")())
                unit.remove()
                jit.close()
                os._exit(status)
        print(sorted(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(3)), add(1, 1), jit.function("again")(2, 2))
        try:
            os.wait()
        except ChildProcessError:
            print("no other child")
    """
    assert output_of(script) == "[3, 4, 5] 2 4\nno other child\n"


def test_a_fork_waits_for_another_threads_work():
    write("slow.c", "void linger(void); int n; __attribute__((constructor)) static void up(void) { linger(); n = 5; }")
    script = """
        import threading, time
        jit, inside = rabbet.JIT(), threading.Event()
        jit.define("linger", lambda: inside.set() or time.sleep(0.2))
        threading.Thread(target=jit.add, args=["slow.c"]).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(jit.variable("n").value)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert output_of(script) == "5\n"


def test_a_failed_first_call_never_jumps_over_pythons_frames():
    script = f"""
        jit = rabbet.JIT()
        jit.add(rabbet.IR({UNSELECTABLE!r}))
        jit.add(rabbet.IR("define void @apply(ptr %f) {{ call void %f() ret void }}"))
        broken = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(jit.function("main").address)
        jit.function("apply")(ctypes.CFUNCTYPE(None)(lambda: broken(1)))
    """
    done = python(script)
    assert (done.returncode, b"Cannot select" in done.stderr) == (-signal.SIGABRT, True)


def test_the_server_ends_with_the_jit_and_its_death_is_an_exception():
    script = """
        import psutil, time
        def others():
            found = psutil.process_iter(["cwd", "cmdline"])
            return [p for p in found if p.info["cwd"] == os.getcwd() and "rabbet.jit" in str(p.info["cmdline"])]
        with rabbet.JIT() as jit:
            jit.add(ADD)
            assert others()
        while others():
            time.sleep(0.01)
        jit = rabbet.JIT()
        jit.add(ADD)
        add = jit.function("add")
        for process in others():
            process.kill()
        while others():
            time.sleep(0.01)
        for use in (lambda: add(1, 2), lambda: jit.add(ADD)):
            try:
                use()
            except rabbet.RabbetError as error:
                print("server" in str(error))
        jit.close()
    """
    assert output_of(script) == "True\nTrue\n"


@pytest.mark.parametrize("reused", [0, 40])
def test_closing_leaves_alone_the_descriptors_that_the_application_has_taken(reused):
    script = f"""
        jit = rabbet.JIT()
        jit.add(rabbet.IR("@t = thread_local global i32 1"))
        jit.variable("t")
        os.closerange(3, 1000)
        mine = [os.open("mine", os.O_WRONLY | os.O_CREAT) for _ in range({reused})]
        try:
            jit.add(ADD)
        except rabbet.RabbetError:
            pass
        jit.close()
        print(sum(os.fstat(number).st_size for number in mine))
    """
    assert output_of(script) == "0\n"


def test_it_lives_beside_numba_and_never_loads_llvm():
    script = """
        import numba
        jit = rabbet.JIT()
        jit.add(ADD)
        add = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(jit.address("add"))
        twice = numba.cfunc("int64(int64)")(lambda n: add(n, n))
        jit.define("twice", twice.address)
        jit.add(rabbet.IR("declare i64 @twice(i64)\\ndefine i64 @f() { %r = call i64 @twice(i64 21)\\nret i64 %r }"))
        print(jit.function("f")(), "libLLVM" in open("/proc/self/maps").read())
    """
    assert output_of(script) == "42 False\n"


@needs("gdb")
def test_gdb_shows_the_frames():
    write("app.c", """
        static _Thread_local volatile int calls;
        int inner(int *nowhere) { return *nowhere; }
        int outer(void) { return calls++ + inner(0); }
    """)  # fmt: skip
    script = 'jit = rabbet.JIT(debug=True, opt_level=0)\njit.add("app.c")\njit.function("outer")()'
    output = python(script, "gdb", "-batch", "-nx", "-ex=run", "-ex=backtrace", "--args").stdout.decode()
    assert re.search(
        r"#0 .*inner \(nowhere=0x0\) at app.c:3\n#1 .* in outer \(\) at app.c:4\n(.*\n)*.*rabbet_call", output
    )


def test_the_perf_map():
    output = output_of('jit = rabbet.JIT(perf_map=True)\njit.add(ADD)\njit.function("add")(1, 2)\nprint(os.getpid())')
    path = f"/tmp/perf-{int(output)}.map"
    content = Path(path).read_text()
    os.unlink(path)
    assert re.fullmatch(r"[0-9a-f]+ [0-9a-f]+ add\n", content)
