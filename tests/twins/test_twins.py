"""`rabbet twin`: programs behave as before, and record what a flag in every block would."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from stock_tools import needs_lld
from support import (
    CASES,
    behaviour,
    cli,
    emit_bitcode,
    error_of,
    every,
    llc_and_link,
    llvm,
    reference,
    text_of,
    traced,
    write,
)

import rabbet
from rabbet.runtimes import INCLUDE_DIRECTORY

INTERPRETER = Path(__file__).with_name("interpreter.c")
HEAD = "#include <rabbet_trace.h>\n#include <stdio.h>\n#define APART __attribute__((noinline))\n"
HEAD += "__attribute__((weak)) volatile int sink;\n"
# Its signal toggles tracing every 50 microseconds.
TICKER = """
    #include <signal.h>
    #include <stdlib.h>
    #include <time.h>
    __attribute__((constructor(2))) static void tick(void) {
      timer_t timer;
      if (!getenv("RABBET_TRACE_SIGNAL")) return;
      timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGURG}, &timer);
      timer_settime(timer, 0, &(struct itimerspec){{0, 50000}, {0, 1}}, 0);
      raise(SIGURG);
    }
"""


def module_of(source, *flags, name="app.c"):
    return emit_bitcode(
        source if isinstance(source, Path) else write(name, HEAD + source), "-I", INCLUDE_DIRECTORY, *flags
    )


def built(module, optimize="none", **options):
    rabbet.build(rabbet.twin(module, **options), "app", optimize=optimize)
    return "app"


def paths(trace):
    """Threads begin in any order."""
    return sorted([(b.function_index, b.block_index) for b in trace.blocks(thread)] for thread in trace.threads)


def entered(trace):
    return [block.function for block in trace if block.block_index == 0]


@pytest.mark.parametrize("flags", [["-g"], ["-O0"]], ids=str)
def test_the_calls_twin_records_what_a_flag_in_every_block_does(flags):
    module = module_of(INTERPRETER, *flags)
    rabbet.build(module, "plain", optimize="none")
    expected = behaviour("plain")
    assert min(int(line.split()[1]) for line in expected[1].splitlines()) > 1000
    rabbet.build(reference("flag", module), "flagged", optimize="none")
    outcome, wanted = traced("flagged")
    assert (outcome, len(wanted.threads)) == (expected, 4)
    for optimize in ("none", "parts", "whole"):
        outcome, trace = traced(built(module, optimize, control_points="calls"))
        assert (outcome, paths(trace)) == (expected, paths(wanted))
    for mode in ("marked", "loops"):
        outcome, trace = traced(built(module, control_points=mode, stackmaps=mode == "loops"))
        assert (outcome, 0 < len(trace) < len(wanted), trace.counts() - wanted.counts()) == (expected, True, {})


def test_exceptions_cross_between_versions():
    source = """
        struct Guard { int n; APART ~Guard() { if (n % 5 == 0) rabbet_trace_stop(); sink = n; } };
        APART void risky(int n) { if (n % 3 == 0) rabbet_trace_start(); if (n % 2) throw n; }
        APART int deep(int n, int left) { Guard guard{n}; if (left) return deep(n, left - 1) + 1; risky(n); return 0; }
        int main() {
          long sum = 0;
          for (int i = 0; i < 500; i++) try { sum += deep(i, i % 4); } catch (int n) { sum += n; }
          printf("%ld\\n", sum);
        }
    """
    module = module_of(source, name="app.cpp")
    rabbet.build(reference("flag", module), "flagged", optimize="none")
    for stackmaps in (False, True):
        (outcome, trace), (expected, wanted) = (
            traced(built(module, control_points="calls", stackmaps=stackmaps)),
            traced("flagged"),
        )
        assert (outcome, paths(trace)) == (expected, paths(wanted))


@pytest.mark.parametrize("case", every(2, CASES, start=1), ids=lambda path: path.name)
@pytest.mark.filterwarnings("ignore:.*(is not traced|has no clone)")
def test_a_case_behaves_the_same_off_on_toggled_and_cloned(case):
    module = emit_bitcode(case, "-g")
    expected = behaviour(llc_and_link([module], "plain"))
    rabbet.build([rabbet.twin(module, control_points="calls"), write("ticker.c", TICKER)], "app")
    for settings in ({}, {"RABBET_TRACE_START": "1"}, {"RABBET_TRACE_SIGNAL": "URG"}):
        outcome, trace = traced("app", **settings)
        assert outcome == expected
        assert ("main" in entered(trace)) == bool(settings) or "RABBET_TRACE_SIGNAL" in settings
    cloned = rabbet.clone(module)
    through_clones = ["--defsym=main=__rabbet_clone_main"] * (b"__rabbet_clone_main" in cloned)
    rabbet.build(cloned, "cloned", optimize="none", linker_flags=through_clones)
    assert behaviour("cloned") == expected


@pytest.mark.parametrize(("mode", "turns"), [("marked", 4), ("loops", 7), ("calls", 7)])
def test_what_each_mode_promises(mode, turns):
    source = """
        APART void step(int i) { if (i == 2) rabbet_trace_start(); }
        int main(int count, char **words) {
          #pragma nounroll
          for (int i = 0; i < 10; i++) { step(i); if (i == 5) rabbet_control_point(); }
        }
    """
    _, trace = traced(built(module_of(source), control_points=mode))
    assert ([times for _, times in trace.hottest_loops()], entered(trace)) == ([turns], ["step"] * 7)


def test_a_marker_of_the_users_is_still_called():
    source = """
        int checkpoint(int i) { return sink += i; }
        int main(void) { rabbet_trace_start(); checkpoint(2); if (sink) puts("two"); return checkpoint(3); }
    """
    done = cli("twin", write("app.c", HEAD + source), "-o", "twin.ll", "--control-points=marked", "--marker=checkpoint")
    assert (done.stderr, cli("build", "twin.ll", "-o", "app").stderr) == (b"", b"")
    outcome, trace = traced("app")
    assert (outcome, "main" in {block.function for block in trace}) == ((5, b"two\n"), True)
    with pytest.warns(rabbet.RabbetWarning, match="nothing calls 'checkpiont'"):
        rabbet.twin("app.c", marker="checkpiont")


def test_tail_calls_stay_tail_calls():
    source = """
        APART int odd(int n);
        APART int even(int n) { if (n == 0) return 1; if (n % 3) return odd(n - 1); sink++; return odd(n - 1); }
        APART int odd(int n) { if (n == 0) return 0; return even(n - 1); }
        int main(void) { return even(2000000); }
    """
    for options in ({}, {"control_points": "calls"}, {"stackmaps": True}):
        outcome, trace = traced(built(module_of(source), **options), RABBET_TRACE_START="1")
        assert (outcome[0], len(trace) > 2_000_000) == (1, True)


def test_labels_that_are_stored_work_in_either_version():
    source = """
        void *program[4];
        APART int run(int is_compiling) {
          void **next = program;
          if (is_compiling) { *next++ = &&start; *next++ = &&count; *next++ = &&count; *next = &&end; return 0; }
          goto **next++;
          start: rabbet_trace_start(); goto **next++;
          count: sink += 3; goto **next++;
          end: return sink;
        }
        int main(int count, char **words) { run(count); return run(count - 1) + run(count - 1); }
    """
    outcome, trace = traced(built(module := module_of(source), control_points="calls"))
    assert (outcome[0], sum("add nsw" in block.ir and block.function == "run" for block in trace)) == (18, 4)
    with pytest.warns(rabbet.RabbetWarning, match="'run' has no clone: the addresses of its labels leave it"):
        rabbet.clone(module)


def test_a_skipped_function_is_named_and_the_indices_stay_right():
    source = """
        __attribute__((naked)) int bare(void) { __asm__("mov $4, %eax; ret"); }
        APART int first(int n) { return n + bare(); }
        APART int labelled(int n) { __asm__ volatile("only_once: nop"); return n; }
        APART int second(int n) { return first(labelled(n)) * 2; }
        void rabbet_tracer(uint32_t function, uint32_t block) { printf("%u.%u ", function, first(block) - 4); }
        int main(int count, char **words) { rabbet_trace_start(); return second(count); }
    """
    done = cli("twin", write("app.c", HEAD + source), "-o", "twin.bc", "--table", "table.json")
    assert re.findall(rb"'(\w+)' is not traced: (\w+ \w+)", done.stderr) == [
        (b"bare", b"it is"),
        (b"labelled", b"its assembly"),
    ]
    table = json.loads(Path("table.json").read_text())
    assert ([f["name"] for f in table["functions"]], len(table["skipped"])) == (["first", "second", "main"], 3)
    rabbet.build("twin.bc", "app")
    assert (behaviour("app"), Path("rabbet.trace").exists()) == ((10, b"1.0 0.0 "), False)
    assert cli("run", "twin.bc").stdout == b"1.0 0.0 "


def test_a_handler_reads_live_values_through_the_stack_map():
    source = """
        void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) {
          static int calls;
          printf("%lu", point->id);
          for (uint32_t i = 0; i < point->live_count; i++) printf(" %lu", rabbet_live_value(point, i));
          puts("");
          if (++calls == 2) rabbet_trace_start();
        }
        APART long grow(long n) { sink++; return n * 3; }
        int main(int count, char **words) {
          long power = count;
          #pragma nounroll
          while (power < 200) power = grow(power), rabbet_control_point();
          return power;
        }
    """
    twin = rabbet.twin(module_of(source), control_points="marked", stackmaps=True, table="table.json")
    sites = {site["id"]: site for site in json.loads(Path("table.json").read_text())["sites"]}
    assert all(site["is_traced"] for site in sites.values() if not site["is_patchpoint"])
    assert {site["kind"] for site in sites.values()} == {"marked", "call", "branch"}
    for optimize in ("none", "parts"):
        rabbet.build(twin, "app", optimize=optimize)
        status, output = behaviour("app")
        seen = [list(map(int, line.split())) for line in output.splitlines()]
        assert (status, [(sites[line[0]]["is_traced"], line[1:]) for line in seen]) == (
            243,
            [(n > 9, [n]) for n in (3, 9, 27, 81, 243)],
        )
        listed = re.findall(rb"Record ID: (\d+)", llvm("llvm-readobj", "--stackmap", "app"))
        assert sorted(map(int, listed)) == sorted(sites)
        assert re.search(rb"FLAGS_1.*PIE", dynamic := llvm("llvm-readelf", "-d", "app")) and b"TEXTREL" not in dynamic
    assert cli("run", write("twin.bc", twin)).stdout == output


@pytest.mark.parametrize("features", ["+sse2", "+avx512f"])
def test_live_values_in_every_vector_register(features):
    if features[1:] not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor lacks {features[1:]}")
    # An instruction's result stays in the register that it names, up to the patchpoint behind it.
    registers = range(32 if features == "+avx512f" else 16)
    move = "vmovq" if features == "+avx512f" else "movq"
    loads = "".join(
        f'%v{n} = call double asm sideeffect "{move} $1, $0", "={{xmm{n}}},r"(i64 {n + 100})\n' for n in registers
    )
    stores = "".join(f"store volatile double %v{n}, ptr @out\n" for n in registers)
    module = f"""@out = global double 0.0
        declare void @rabbet_control_point()
        define i32 @main() "target-features"="{features}" {{
          {loads} call void @rabbet_control_point()
          {stores} ret i32 0
        }}"""
    handler = """void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) {
      for (uint32_t i = 0; i < point->live_count; i++) printf("%lu ", rabbet_live_value(point, i));
    }"""
    twin = rabbet.twin(rabbet.IR(module), control_points="marked", stackmaps=True)
    rabbet.build([twin, module_of(handler)], "app", optimize="none")
    assert list(map(int, behaviour("app")[1].split())) == [n + 100 for n in registers]
    named = set(map(int, re.findall(rb"Register R#(\d+)", llvm("llvm-readobj", "--stackmap", "app"))))
    assert max(named) >= (67 if features == "+avx512f" else 17)


def test_modules_a_library_and_a_forked_child_share_one_trace():
    library = module_of("int in_library(int n) { return n + 1; }", "-fPIC", name="lib.c")
    rabbet.build(rabbet.twin(library), "libx.so", shared=True)
    other = rabbet.twin(module_of("int in_other(int n) { return n * 2; }", name="other.c"))
    source = """
        #include <stdlib.h>
        #include <sys/wait.h>
        #include <unistd.h>
        int in_library(int), in_other(int);
        int main(int count, char **words) {
          rabbet_trace_start();
          if (count > 1) return 0;
          if (!fork()) _exit(in_other(0));
          return wait(0), system("./app again") + in_other(in_library(1));
        }
    """
    rabbet.build(other, "other.o", compile_only=True)
    rabbet.build([rabbet.twin(module_of(source)), "other.o", Path("libx.so").absolute()], "app")
    outcome, trace = traced("app")
    assert (outcome[0], len(list(Path().glob("app.trace.*")))) == (4, 1)
    names = [[block.function for block in trace.blocks(thread) if block.function != "main"] for thread in trace.threads]
    assert sorted(names) == [["in_library", "in_other"], ["in_other"]]


def test_a_signal_toggles_and_the_jit_traces_too():
    source = """
        #include <signal.h>
        APART void before(void) { sink++; }
        APART void during(void) { sink--; }
        int main(void) { before(); raise(SIGUSR1); during(); raise(SIGUSR1); before(); }
    """
    write("twin.bc", rabbet.twin(module_of(source)))
    rabbet.build("twin.bc", "app")
    for name in ("USR1", "SIGUSR1", "10"):
        assert entered(traced("app", RABBET_TRACE_SIGNAL=name)[1]) == ["during"]
    done = subprocess.run(["./app"], env={"RABBET_TRACE_SIGNAL": "KILL"}, capture_output=True)
    assert b"a signal that can be caught" in done.stderr
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RABBET_TRACE_SIGNAL", "USR1")
        assert cli("run", "twin.bc").returncode == 0
    assert entered(rabbet.Trace.load("rabbet.trace")) == ["during"]


@pytest.mark.parametrize("flags", [["-g"], ["-O0", "-g"]], ids=str)
def test_clones_call_clones_and_have_their_own_tables_and_debug_info(flags):
    cloned = rabbet.clone(module_of(INTERPRETER, *flags), prefix="my_")
    text = text_of(cloned)
    defined = set(re.findall(r"(?m)^define .*?@(\w+)", text))
    assert {name[3:] for name in defined if name.startswith("my_")} == {
        "main",
        "run",
        "attempt",
        "total",
        "maybe_toggle",
    }
    body = re.search(r"(?ms)^define [^\n]*@my_run\(.*?^}", text)[0]
    assert ("@my_attempt(" in body, "@attempt(" in body, "@my_run.labels" in body, "@my_code" in text) == (
        True,
        False,
        True,
        False,
    )
    assert re.search(r"@my_run.labels = .*blockaddress\(@my_run,", text)
    rabbet.build(cloned, "app", optimize="none")
    llvm("llvm-dwarfdump", "--verify", "app")
    assert b"interpreter.c" in llvm("llvm-symbolizer", "--obj=app", "my_run")
    rabbet.build(cloned, "through", optimize="none", linker_flags=["--defsym=main=my_main"])
    assert behaviour("through") == behaviour("app")


def test_a_clone_calls_the_definition_that_overrides_a_weak_one():
    weak = module_of("__attribute__((weak)) int answer(void) { return 1; } int ask(void) { return answer() + 1; }")
    main = write(
        "main.c",
        "int answer(void) { return 6; } int __rabbet_clone_ask(void); int main(void) { return __rabbet_clone_ask(); }",
    )
    rabbet.build([rabbet.clone(weak), main], "app")
    assert behaviour("app")[0] == 7


def test_bad_input():
    write("app.ll", "@my_f = global i8 0\ndefine void @f() { ret void }")
    assert "'my_f' already starts with 'my_'" in error_of(
        cli("twin", "app.ll", "-o", "o", "--clone-only", "--prefix=my_")
    )
    assert "prefix" in error_of(cli("twin", "app.ll", "-o", "o", "--clone-only", "--prefix="), 2)
    assert "only with" in error_of(cli("twin", "app.ll", "-o", "o", "--clone-only", "--stackmaps"), 2)
    assert "also an input" in error_of(cli("twin", "app.ll", "-o", "app.ll"))
    assert "twinned already" in error_of(cli("twin", write("twin.bc", rabbet.twin("app.ll")), "-o", "o"))
    assert "only for Linux on AArch64 and x86-64" in error_of(
        cli("twin", write("other.ll", 'target triple = "riscv64-linux-gnu"'), "-o", "o")
    )
    with pytest.raises(rabbet.RabbetError, match="marked, loops, calls"):
        rabbet.twin("app.ll", control_points="all")
    assert not Path("o").exists()


def c_twin(source, name="app", **options):
    rabbet.build(rabbet.twin(write(f"{name}.c", HEAD + source), control_points="calls"), name, **options)
    return name


def test_a_traced_signal_handler_that_fills_chunks_loses_no_block():
    source = """
        #include <signal.h>
        #include <sys/time.h>
        volatile long a, b;
        APART void in_main(void) { a++; }
        APART void in_handler(void) { b++; }
        void handle(int signal) { for (int i = 0; i < 5000; i++) in_handler(); }
        int main(void) {
          signal(SIGALRM, handle), rabbet_trace_start();
          setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 100}}, 0);
          while (a < 2000000 && b < 2000000) in_main();
          signal(SIGALRM, SIG_IGN), printf("%ld %ld", a, b);
        }"""
    (_, output), trace = traced(c_twin(source))
    counts = {block.function: times for block, times in trace.counts().items()}
    assert [counts["in_main"], counts["in_handler"]] == list(map(int, output.split()))


def test_tracing_starts_again_after_a_jump_out_of_the_tracer():
    source = """
        #include <setjmp.h>
        #include <signal.h>
        sigjmp_buf back;
        volatile int blocks;
        void rabbet_tracer(uint32_t function, uint32_t block) { if (++blocks % 5 == 0) raise(SIGUSR1); }
        APART void work(void) { sink++; }
        void leave(int signal) { siglongjmp(back, 1); }
        int main(void) {
          signal(SIGUSR1, leave), sigsetjmp(back, 1);
          if (blocks >= 15) return rabbet_trace_stop(), 0;
          rabbet_trace_start();
          for (int i = 0; i < 99; i++) work();
          return 1;
        }"""
    assert behaviour(c_twin(source))[0] == 0


def test_an_iteration_of_a_recursive_function_stays_in_its_frame():
    source = """
        APART void walk(int depth, int n) {
        #pragma nounroll
          for (int i = 0; i < n; i++) { if (depth) walk(depth - 1, 1); sink++; }
        }
        int main(int count, char **words) { rabbet_trace_start(); walk(count, 100); }"""
    _, trace = traced(built(module_of(source, "-O1", "-fno-discard-value-names")))
    path = [block.name for block in trace.iteration(trace.hottest_loops()[0][0])]
    assert (path[:3], path[-2:]) == (["for.body", "if.then", "entry"], ["for.cond.cleanup", "if.end"])
    with pytest.raises(rabbet.RabbetError, match="is a block"):
        trace.iteration("walk")


def test_no_trace_is_overwritten_after_a_fork_or_an_exec():
    source = """
        #include <sys/wait.h>
        #include <unistd.h>
        APART void child(void) { sink++; }
        APART void parent(void) { sink--; }
        APART void later(void) { sink ^= 1; }
        int main(int count, char **words) {
          if (count > 1) return rabbet_trace_start(), later(), 0;
          if (!fork()) return rabbet_trace_start(), child(), 0;
          wait(0), rabbet_trace_start(), parent();
          if (!fork()) execl(*words, *words, "again", (char *)0);
          wait(0);
        }"""
    assert behaviour(c_twin(source))[0] == 0
    first, second = (entered(rabbet.Trace.load(path)) for path in sorted(Path().glob("rabbet.trace*")))
    assert (first, second) == (["child", "parent"], ["later"])
    c_twin(source.replace("if (!fork()) execl", "execl").replace("if (!fork()) return", "if (0) return"), "replaced")
    with pytest.warns(rabbet.RabbetWarning, match="cut short"):
        assert entered(traced("replaced")[1]) == ["parent"]
    assert ["later" in entered(rabbet.Trace.load(path)) for path in Path().glob("replaced.trace.*")] == [True]


def test_a_library_shares_the_trace_or_says_why_not():
    library = "APART void inside(void) { sink++; }"
    c_twin(library, "libx.so", shared=True, linker_flags=["-Bsymbolic-functions"])
    main = "void inside(void); int main(void) { rabbet_trace_start(); inside(); }"
    assert entered(traced(c_twin(main, linker_flags=["./libx.so"]))[1]) == ["inside"]
    for flag in ("-Bsymbolic", f"--version-script={write('x.map', '{ global: inside; local: *; };')}"):
        with pytest.warns(rabbet.RabbetWarning, match="trace of its own"):
            c_twin(library, "liby.so", shared=True, linker_flags=[flag])
    host = """#include <dlfcn.h>\n#include <signal.h>
        int main(void) { dlclose(dlopen("./libx.so", RTLD_NOW)); raise(SIGUSR1); }"""
    rabbet.build(write("host.c", host), "host")
    assert subprocess.run(["./host"], env={"RABBET_TRACE_SIGNAL": "USR1"}).returncode == 0


def test_labels_at_one_address_are_told_apart():
    source = """
        void *program[3];
        APART int run(int compiles) {
          static void *const labels[] = {&&nothing, &&add, &&end};
          void **next = program;
          for (int i = 0; compiles && i < 3; i++) program[i] = labels[i];
          if (compiles) return 0;
          goto **next++;
        nothing: __asm__ volatile("");
        add: sink++; goto **next++;
        end: return sink;
        }
        int main(int count, char **words) { run(count); rabbet_trace_start(); return run(count - 1); }"""
    (status, _), trace = traced(built(module_of(source, "-fno-discard-value-names"), control_points="calls"))
    assert (status, [b.name for b in trace if b.name in ("nothing", "add")]) == (2, ["nothing", "add", "add"])


def test_a_threads_destructors_are_traced():
    source = """
        #include <pthread.h>
        pthread_key_t key;
        APART void destroy(void *unused) { sink++; }
        void *run(void *unused) { rabbet_trace_start(); pthread_setspecific(key, &key); return 0; }
        pthread_t t;
        int main(void) { pthread_key_create(&key, destroy), pthread_create(&t, 0, run, 0), pthread_join(t, 0); }"""
    assert entered(traced(c_twin(source))[1]) == ["destroy"]


def test_a_tracer_from_an_archive_sees_each_modules_own_indices():
    tracer = HEAD + 'void rabbet_tracer(uint32_t function, uint32_t block) { printf("%u ", function); }'
    llvm("clang", "-c", "-fPIC", "-I", INCLUDE_DIRECTORY, write("tracer.c", tracer))
    llvm("llvm-ar", "rc", "tracer.a", "tracer.o")
    c_twin("void back(void); __attribute__((constructor)) void early(void) { back(); sink++; }", "libx.so", shared=True)
    c_twin("void back(void) { sink++; } int main(void) {}", linker_flags=["./libx.so", "tracer.a"])
    assert subprocess.run(["./app"], env={"RABBET_TRACE_START": "1"}, capture_output=True).stdout == b"0 1 2 "


@needs_lld
def test_modules_with_stack_maps_can_be_joined():
    loop = "for (int i = 0; i < sink + 2; i++) rabbet_control_point();"
    handler = "void rabbet_patchpoint_handler(const struct rabbet_patchpoint *point) { putchar('.'); }"
    sources = (
        f"APART void other(void) {{ {loop} }}",
        f"{handler} void other(void); int main(void) {{ {loop} other(); }}",
    )
    twins = [rabbet.twin(module_of(source), control_points="marked", stackmaps=True) for source in sources]
    rabbet.build(twins, "app", lto=True)
    assert behaviour("app") == (0, b"....")


def test_stack_maps_of_functions_that_the_linker_takes_from_another_file():
    shared = """extern "C" int puts(const char *); inline int once = puts("once");
        [[gnu::noinline]] inline int twice(int n) { return puts("twice") + n; }"""
    llvm("clang++", "-O2", "-c", write("first.cpp", shared + "int other() { return twice(1); }"))
    twin = rabbet.twin(write("main.cpp", shared + "int main() { twice(2); }"), stackmaps=True)
    rabbet.build(["first.o", twin], "app", optimize="none")
    assert behaviour("app") == (0, b"once\ntwice\n")


def test_more_live_addresses_than_registers():
    uses = "".join(f"use(all + {2 * n + 1}); sink = 1;" for n in range(40))
    source = f"""
        APART void use(int *field) {{ sink += *field = sink + 1; }}
        int main(void) {{
          int all[80];
          for (int round = 0; round < 3 + !sink; round++) {{ {uses} }}
          return all[3];
        }}"""
    assert behaviour(built(module_of(source), stackmaps=True))[0] == 2


def test_the_runtime_compiles_with_the_documented_flags_alone():
    llvm("clang", "-ffreestanding", "-mgeneral-regs-only", "-fPIC", "-c", f"{INCLUDE_DIRECTORY}/../trace.c")
    twin = write("twin.bc", rabbet.twin(module_of("int main(void) { rabbet_trace_start(); while (sink++ < 9); }")))
    llvm("clang", twin, "trace.o", "-o", "app")
    assert len(traced("app")[1]) >= 10


def test_a_thread_local_table_of_labels_is_not_diverted():
    text = """
        @labels = internal thread_local constant [2 x ptr]
          [ptr blockaddress(@main, %more), ptr blockaddress(@main, %end)]
        define i32 @main() {
          br label %dispatch
        dispatch:
          %at = phi i64 [0, %0], [1, %more]
          %slot = getelementptr ptr, ptr @labels, i64 %at
          %label = load ptr, ptr %slot
          indirectbr ptr %label, [label %more, label %end]
        more:
          br label %dispatch
        end:
          ret i32 7
        }"""
    assert behaviour(built(rabbet.IR(text)))[0] == 7
