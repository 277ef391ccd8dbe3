"""`rabbet run`, against the same program when it is built."""

import ctypes
import json
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import (
    CASES,
    MAIN,
    RABBET,
    UNSELECTABLE,
    behaviour,
    cli,
    emit_bitcode,
    error_of,
    every,  # fmt: skip
    link_natively,
    llvm,
    many_functions,
    needs,
    not_emulated,
    on_x86,
    slow,
    wait_until,
    write,
)

PROGRAMS = sorted((Path(__file__).parent / "programs").iterdir())
NEVER_COMPILES = UNSELECTABLE.replace("@main", "@broken")


def built(*inputs):
    language = ["-std=c++20"] if str(inputs[0]).endswith(".cpp") else ["-xc"] * str(inputs[0]).endswith(".c")
    return behaviour(link_natively("built", "-O2", *language, *inputs))


def run(*arguments, **options):
    done = cli("run", *arguments, "--stats", "stats.json", **options)
    assert b"rabbet:" not in done.stderr, done.stderr.decode()
    return done.returncode, done.stdout


def stats():
    return json.loads(Path("stats.json").read_text())


def fallback():
    (only,) = stats()["fallbacks"]
    return f"{only['subject']}: {only['reason']}"


def compiled_functions():
    return [name for part in stats()["recompiled"] for name in part]


def as_case(program):
    return pytest.param(program, marks=[not_emulated] if program.stem in ("descriptors", "forks") else [])


@pytest.mark.parametrize(
    "case",
    [*every(2, CASES, start=1), *(as_case(p) for p in PROGRAMS if p.stem != "surroundings")],
    ids=lambda p: p.name,
)
@pytest.mark.parametrize("modes", [[[], []], slow([[], ["--eager"]])], ids=["warm", "eager"])
def test_a_program_behaves_as_built_when_cold_and_then(case, modes):
    expected = built(case)
    assert expected[1]
    for mode in modes:
        assert run(case, "-std=c++20", *mode) == expected, mode


@pytest.mark.parametrize("case", every(3, [c for c in CASES if c.suffix != ".ll"]), ids=lambda path: path.name)
def test_unoptimized_code_with_debug_info_is_cut_from_a_shard(case):
    # Without PIC every symbol is marked as near, which no link can make a missing one.
    model = "-fPIE" if case.stem == "asm_weak" else "-fno-pic"
    assert run(write("case.bc", emit_bitcode(case, "-O0", "-g", model)), "--no-cache") == built(case)


@not_emulated
def test_the_program_inherits_what_the_command_did():
    (source,) = (path for path in PROGRAMS if path.stem == "surroundings")
    link_natively("built", "-xc", source)
    words = ["", "a b", "@file", "--", "--eager", os.fsdecode(b"\xff")]
    needed = ("RABBET_CACHE_DIR", "RABBET_LLVM", "XDG_DATA_HOME", "PATH")
    environment = {name: os.environ[name] for name in needed if name in os.environ}

    def outcome(command):
        def prepare():
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])

        done = subprocess.run(command, input=b"typed\n", env=environment, capture_output=True, preexec_fn=prepare)
        return done.returncode, done.stdout, done.stderr

    expected = outcome(["./built", *words])
    assert expected[0] == -signal.SIGPIPE
    assert outcome([*RABBET, "run", source, "--", *words]) == expected


def test_a_signal_reaches_the_program_and_nothing_is_left_behind(scratch):
    write("waits.c", """
        #include <signal.h>
        #include <stdio.h>
        #include <unistd.h>
        static void leave(int number) { _exit(number + 40); }
        int main(void) { signal(SIGINT, leave); puts("ready"); fflush(stdout); for (;;) pause(); }
    """)  # fmt: skip

    with subprocess.Popen([*RABBET, "run", "waits.c"], stdout=subprocess.PIPE, start_new_session=True) as program:
        assert program.stdout.readline() == b"ready\n"
        assert len(processes_here()) > 1
        os.killpg(program.pid, signal.SIGINT)  # As a terminal does.
        assert program.wait() == 42
    wait_until(lambda: not processes_here())
    assert list((scratch / "temporary").iterdir()) == []


def processes_here():
    found = psutil.process_iter(["cwd"])
    return [process for process in found if process.info["cwd"] == os.getcwd() and process != psutil.Process()]


def test_signals_do_not_wait_for_a_slow_first_call():
    write("slow.c", """
        #include <signal.h>
        #include <unistd.h>
        static void note(int number) { write(1, "handled\\n", 8); }
        __attribute__((noinline)) void late(void) { write(1, "late\\n", 5); }
        __attribute__((noinline)) void never(void) { write(1, "never\\n", 6); }
        int main(void) {
          sigset_t held;
          sigemptyset(&held), sigaddset(&held, SIGHUP), sigprocmask(SIG_BLOCK, &held, 0);
          signal(SIGUSR1, note), raise(SIGUSR1);
          char go;
          read(0, &go, 1), write(1, "calling\\n", 8), late();
          read(0, &go, 1), write(1, "calling\\n", 8), never();
        }
    """)  # fmt: skip
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([*RABBET, "run", "slow.c"], **pipes) as program:

        def line():
            assert select.select([program.stdout], [], [], 60)[0]
            return program.stdout.readline()

        def call_a_stopped_server():
            server.suspend()
            program.stdin.write(b"g")
            assert line() == b"calling\n"
            wait_until(lambda: psutil.Process(program.pid).num_fds() > descriptors)

        assert line() == b"handled\n"
        (server,) = (process for process in processes_here() if os.getsid(process.pid) == process.pid)
        descriptors = psutil.Process(program.pid).num_fds()
        try:
            call_a_stopped_server()
            program.send_signal(signal.SIGHUP)
            program.send_signal(signal.SIGUSR1)
            assert line() == b"handled\n"
            server.resume()
            assert line() == b"late\n"
            call_a_stopped_server()
            program.terminate()
            assert program.wait(60) == -signal.SIGTERM
        finally:
            program.kill()
            server.resume()
    wait_until(lambda: not processes_here())


def test_modules_are_joined_by_the_linkers_rules():
    first = write("first.c", """
        #include <stdio.h>
        static int __attribute__((noinline)) own(void) { return 1; }
        __attribute__((weak)) int chosen(void) { return 10; }
        __attribute__((weak)) int earlier(void) { return 100; }
        __attribute__((common)) int shared[1];
        __attribute__((used, section("listed"))) static int entry = 5;
        extern int __start_listed[], __stop_listed[];
        extern _Thread_local int per_thread;
        __attribute__((constructor)) static void up(void) { printf("first "); }
        int hidden(void), from_archive(void), from_library(void);
        int for_library(void) { return 20000; }
        int main(void) {
          printf("%d %d\\n", own() + chosen() + earlier() + hidden() + from_archive() + from_library() + per_thread,
                 (int)(__stop_listed - __start_listed) + shared[0]);
        }
    """)  # fmt: skip
    second = write("second.c", """
        #include <stdio.h>
        static int __attribute__((noinline)) own(void) { return 2000; }
        int chosen(void) { return 30; }
        __attribute__((weak)) int earlier(void) { return 300; }
        __attribute__((common)) int shared[4];
        __attribute__((used, section("listed"))) static int entry = 6;
        _Thread_local int per_thread = 7;
        __attribute__((constructor)) static void up(void) { printf("second "); }
        __attribute__((visibility("hidden"))) int hidden(void) { shared[0] = 50; return own(); }
    """)  # fmt: skip
    llvm("clang", "-c", write("member.c", "int from_archive(void) { return 400000; }"), "-o", "member.o")
    llvm("llvm-ar", "rc", "libstatic.a", "member.o")
    library = write("a dir/x.c", "int for_library(void); int from_library(void) { return for_library(); }")
    link_natively("a dir/libx.so", "-shared", "-fPIC", "-xc", library)
    bitcode = write("second.bc", emit_bitcode(second, "-O0"))
    for _ in range(2):
        assert run(first, bitcode, "-O0", "libstatic.a", "-La dir", "-lx") == (0, b"first second 422138 52\n")


@pytest.mark.parametrize(
    ("inputs", "complaints"),
    [
        ([MAIN, MAIN], ["duplicate symbol: main", "0.ll", "1.ll"]),
        ([MAIN + "declare void @gone()\ndefine void @f() { call void @gone()\nret void }"], ["undefined symbol: gone"]),
        (["define void @f() { ret void }"], ["undefined symbol: main"]),
        (["define i32 @main() { ret i64 0 }"], ["0.ll:1:"]),
        ([UNSELECTABLE], ["0.ll (function 'main')", "Cannot select"]),
        (['target triple = "aarch64-linux-gnu"\n' + MAIN], ["aarch64", "this machine"]),
    ],
)
def test_what_cannot_run_is_one_clear_error(inputs, complaints):
    message = error_of(cli("run", *(write(f"{number}.ll", text) for number, text in enumerate(inputs))))
    assert [complaint for complaint in complaints if complaint not in message] == []


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ('int puts(const char *); int main(void) { return puts("Enter your rabbet password.") < 0; }', []),
        ("__attribute__((weak)) double cbrt(double); int main(void) { return cbrt ? 1 : 2; }", []),
        ("void __jit_debug_register_code(void) {} int main(void) { return 3; }", []),
        ("int calls; void *dlvsym(void) { calls++; return 0; } int main(void) { return calls; }", []),
        ("void bad(void); int main(int n, char **w) { if (__builtin_constant_p(n)) bad(); return 4; }", ["-O0"]),
        (
            "void _exit(int); void on_trap(void) { _exit(5); } int main(void) { __builtin_trap(); }",
            ["-ftrap-function=on_trap"],
        ),
        (
            "long f(long x) { return x; } void *volatile p = f; int main(void) { return ((int (*)(int))p)(6); }",
            ["-fsanitize=function", "-fsanitize-trap=function"],
        ),
        ('int f(void) __asm__(".Lf"); int f(void) { return 7; } int main(void) { return f(); }', ["-O0"]),
    ],
)
def test_odd_programs(source, flags):
    bitcode = write("odd.bc", emit_bitcode(write("odd.c", source), *flags))
    assert run(bitcode) == behaviour(link_natively("built", bitcode))


@on_x86
def test_an_archive_supplies_what_code_generation_calls():
    llvm("clang", "-c", write("floor.c", "double floor(double x) { return 55; }"), "-o", "floor.o")
    llvm("llvm-ar", "rc", "libmine.a", "floor.o")
    assert (
        run(write("main.c", "volatile double x; int main(void) { return __builtin_floor(x); }"), "libmine.a")[0] == 55
    )
    assert "libmine.a: it defines 'floor'" in fallback()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("declare extern_weak void @cbrt()\n@p = global ptr @cbrt", "refers weakly to 'cbrt'"),
        ("define void @dlvsym() { ret void }", "defines 'dlvsym'"),
        ("define void @__jit_debug_register_code() { ret void }", "duplicate symbol: __jit_debug_register_code"),
    ],
)
def test_stats_say_why_a_program_was_compiled_whole(text, reason):
    assert run(write("main.ll", MAIN + text))[0] == 7
    assert fallback().startswith("main.ll: ") and reason in fallback()


def test_another_unwinder():
    unwinder = write("u.c", "void _exit(int); void _Unwind_RaiseException(void) { _exit(9); }")
    link_natively("libu.so", "-shared", "-fPIC", "-xc", unwinder)
    assert run(write("main.ll", f"{MAIN}define void @never() {{ ret void }}"), "libu.so")[0] == 7
    assert "never" in compiled_functions()
    assert "libu.so: it has an unwinder" in fallback()


def test_a_comdat_that_waits_still_displaces_a_later_one():
    common = "$f = comdat any\ndefine linkonce_odr i32 @f() comdat { ret i32 0 }\n"
    first = common + "@n = global i32 1\ndefine i32 @main() { call i32 @f()\n%n = load i32, ptr @n\nret i32 %n }"
    second = common + """
        @n = external global i32
        define internal void @up() comdat($f) { store i32 2, ptr @n  ret void }
        @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 9, ptr @up, ptr @f }]
    """  # fmt: skip
    inputs = write("first.ll", first), write("second.ll", second)
    assert run(*inputs) == run(*inputs) == behaviour(link_natively("built", *inputs)) == (1, b"")


@on_x86
def test_an_operand_of_assembly_may_be_another_modules_address():
    main = """
        __attribute__((visibility("hidden"))) extern int n;
        int main(void) { int v; __asm__("movl %c1(%%rip), %0" : "=r"(v) : "i"(&n)); return v; }
    """
    assert run(write("main.c", main), write("n.c", "int n = 8;"))[0] == 8


@not_emulated
def test_a_program_that_adopts_orphans_finds_no_child():
    def adopt():
        ctypes.CDLL(None).prctl(36, 1)

    write("main.c", "#include <sys/wait.h>\nint main(void) { return waitpid(-1, 0, WNOHANG) == -1; }")
    assert run("main.c", preexec_fn=adopt)[0] == 1
    assert "adopts orphans" in fallback()


@pytest.mark.parametrize("name", ["thin.a", "link/../value.o", "back\\slash.o"])
def test_the_kept_executable_follows_files_that_the_linker_does_not_list(name):
    main = write("main.ll", "declare i32 @value()\ndefine i32 @main() { %v = call i32 @value()\nret i32 %v }")
    Path("real/deep").mkdir(parents=True)
    Path("link").symlink_to("real/deep")
    for value in (1, 2):
        code = llvm("clang", "-c", write("value.c", f"int value(void) {{ return {value}; }}"), "-o", "-")
        Path("member.o" if name == "thin.a" else name).write_bytes(code)
        if name == "thin.a" and value == 1:
            llvm("llvm-ar", "rcT", name, "member.o")
        assert [run(main, name)[0] for _ in range(3)] == [value] * 3


def test_bad_arguments():
    write("main.ll", MAIN)
    assert "no inputs" in error_of(cli("run", "--", "main.ll"), 2)
    assert "go after --" in error_of(cli("run", "main.ll", "--verbose"), 2)
    assert "rabbet build" in error_of(cli("run", "main.ll", "-Wl,-s"), 2)
    assert "regular file" in error_of(cli("run", "main.ll", "--stats", "-"), 2)
    assert "-lmissing" in error_of(cli("run", "main.ll", "-lmissing"))


def test_only_what_is_reached_is_compiled():
    """A declaration that nothing uses needs no definition, as in a static link."""
    assert run(write("main.ll", f"{MAIN}{NEVER_COMPILES}\ndeclare void @unused()")) == (7, b"")
    assert (stats()["parts"], compiled_functions(), stats()["fallbacks"]) == (3, ["main"], [])


@on_x86
def test_a_wrong_guess_that_cannot_be_compiled_harms_nothing():
    main = """
        declare i32 @usleep(i32)
        define i32 @main(i32 %count) {
          call i32 @usleep(i32 200000)
          %many = icmp sgt i32 %count, 1
          br i1 %many, label %call, label %done
        call:
          call i32 @broken(i32 1)
          br label %done
        done:
          ret i32 0
        }
    """
    assert run(write("main.ll", main + NEVER_COMPILES), "-j2") == (0, b"")
    assert "function 'broken'" in error_of(cli("run", "main.ll", "-j2", "--", "go"))


def test_racing_threads_compile_each_function_once():
    (case,) = (case for case in CASES if case.stem == "racing_first_calls")
    assert run(case, "-std=c++20", "-O0", "-j4")[0] == 0
    assert len(compiled_functions()) == len(set(compiled_functions())) > 25


@pytest.mark.parametrize("flags", [[], ["-g"]])
def test_objects_are_kept_across_runs_and_edits(flags):
    def edit(function):
        return write("many.bc", emit_bitcode(write("many.c", many_functions(90, function)), *flags))

    first = run(edit(None), "-j1")
    assert (first, stats()["compiled"]) == (built("many.c"), 92)
    for _ in range(2):
        assert run("many.bc") == first
        assert (stats()["compiled"], stats()["cached"]) == (0, 92)
    assert run(edit("step7"), "-j1") == built("many.c") != first
    assert "step7" in compiled_functions()
    # With debug info, every part holds the source's checksum.
    assert flags or compiled_functions() == ["step7"]


def test_the_kept_executable_follows_its_libraries():
    def library(name, value):
        llvm("clang", "-c", "-fPIC", write("value.c", f"int value(void) {{ return {value}; }}"), "-o", "value.o")
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).unlink(missing_ok=True)
        llvm("llvm-ar", "rc", name, "value.o")

    main = write("main.ll", "declare i32 @value()\ndefine i32 @main() { %v = call i32 @value()\nret i32 %v }")
    Path("ahead").mkdir()
    for name, value in (("behind/libv.a", 1), ("behind/libv.a", 2), ("ahead/libv.a", 3)):
        library(name, value)
        assert [run(main, "-Lahead", "-Lbehind", "-lv")[0] for _ in range(3)] == [value] * 3


@pytest.mark.parametrize("optimize", ["none", slow("whole"), "parts"])
def test_the_optimizer_runs_first(optimize):
    source = write("many.c", many_functions(150, extra="void gone(void); static void dead(void) { if (0) gone(); }"))
    assert run(source, "-g", "--optimize", optimize) == built(source)


def test_a_program_can_run_itself_again():
    write("again.c", """
        #include <stdio.h>
        #include <unistd.h>
        __attribute__((noinline)) static int second(void) { return puts("second") < 0; }
        int main(int count, char **words) { return count > 1 ? second() : execl("/proc/self/exe", "x", "y", NULL); }
    """)  # fmt: skip
    assert run("again.c") == (0, b"second\n")


@not_emulated
@needs("gdb")
def test_gdb_stops_in_compiled_functions_and_shows_their_frames():
    write("app.c", "static int inner(int depth) {\n  return depth + 1;\n}\nint main(void) { return inner(41); }\n")
    script = ["set breakpoint pending on", "break inner", "run", "backtrace", "continue"]
    command = [
        "gdb",
        "-batch",
        "-nx",
        *(f"-ex={line}" for line in script),
        "--args",
        *RABBET,
        "run",
        "app.c",
        "-g",
        "-O0",
    ]
    for _ in ("cold", "warm"):
        output = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
        assert re.search(r"#0 +inner \(depth=41\) at app.c:2\n#1 .* in main \(\) at app.c:4", output), output
        assert "exited with code 052" in output


def test_the_perf_map_names_each_compiled_function():
    write("app.c", """
        #include <stdio.h>
        __attribute__((noinline)) static void *here(void) { return __builtin_return_address(0); }
        int main(void) { printf("%p", here()); }
    """)  # fmt: skip
    with subprocess.Popen([*RABBET, "run", "app.c", "--perf-map"], stdout=subprocess.PIPE) as program:
        inside_main = int(program.stdout.read(), 16)
    perf_map = Path(f"/tmp/perf-{program.pid}.map")
    rows = [line.split() for line in perf_map.read_text().splitlines()]
    perf_map.unlink()
    assert [name for start, size, name in rows if 0 <= inside_main - int(start, 16) < int(size, 16)] == ["main"]
    assert [name for *_, name in rows] == ["main", "here"]


def test_another_host_is_refused_by_name_unless_the_run_is_eager():
    script = "import rabbet.arch, rabbet.cli.main; rabbet.arch.HOST_PROCESSOR = 'riscv64'; rabbet.cli.main.main()"

    def run_there(*arguments):
        return subprocess.run([sys.executable, "-c", script, "run", *arguments], capture_output=True, timeout=120)

    assert "this machine is riscv64, and the JIT works only on AArch64 and x86-64" in error_of(run_there("absent.c"))
    assert run_there(write("seven.c", "int main(void) { return 7; }"), "--eager").returncode == 7
