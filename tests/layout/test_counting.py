"""`--instrument`: the counts that a program writes."""

import os
import subprocess
from pathlib import Path

import pytest
from known_counts import BRANCHES, THROWING, calls, check_branches, check_throwing, entries, functions
from support import CASES, behaviour, cli, error_of, every, link_natively, scrambled, slow, write

import rabbet


def counted(source, name="app.c", **options):
    rabbet.build(write(name, source), "app", instrument=True, **options)
    assert behaviour("app")[0] == 0
    return functions()


@pytest.mark.parametrize("level", [0, 2])
def test_counts_are_exact(level):
    check_branches(counted(BRANCHES, opt_level=level))


def test_exceptions_and_assembly():
    check_throwing(found := counted(THROWING, "app.cpp"))
    assert calls(found["jumps"], "_Z3oddv") == 50


def test_a_jump_into_generated_code_is_not_counted():
    source = """
        #include <string.h>
        #include <sys/mman.h>
        int main(int count, char **words) {
          char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
          memcpy(code, "\\x6a\\x3c\\x58\\x31\\xff\\x0f\\x05", 7);  // The system call `exit(0)`.
          void *volatile ways[] = {&&one, code, &&two};
          goto *ways[count];
        one: return 1;
        two: return 2;
        }
    """
    rabbet.build(write("app.c", source), "app", instrument=True)
    assert (behaviour("app")[0], behaviour("app", "two")[0]) == (0, 2)


def test_runs_add_up_at_once_and_a_crash_loses_nothing(monkeypatch):
    monkeypatch.setenv("RABBET_PROFILE", "a dir/p")
    os.mkdir("a dir")
    rabbet.build(write("app.c", BRANCHES), "app", instrument=True)
    assert [run.wait() for run in [subprocess.Popen(["./app"]) for _ in range(12)]] == [0] * 12
    size = os.path.getsize("a dir/p")
    assert behaviour("app", "crash")[0] < 0 == behaviour("app")[0]
    assert (calls(functions("a dir/p")["main"], "left"), os.listdir("a dir")) == (14 * 400, ["p"])
    assert os.path.getsize("a dir/p") == size


def test_forks_threads_and_a_library_share_one_profile():
    rabbet.build(write("lib.c", "volatile int n; void shared(void) { n++; }"), "libx.so", shared=True, instrument=True)
    source = """
        #include <pthread.h>
        #include <sys/wait.h>
        #include <unistd.h>
        void shared(void);
        __attribute__((noinline)) void before(void) { shared(); }
        void *in_thread(void *unused) { shared(); return 0; }
        int main(void) {
          pthread_t thread;
          before();
          if (fork() == 0) return chdir("/") + (shared(), 0);
          pthread_create(&thread, 0, in_thread, 0);
          return pthread_join(thread, 0) + (wait(0) < 0);
        }
    """
    found = counted(source, libraries=["x"], library_dirs=["."], linker_flags=[f"-rpath={os.getcwd()}"])
    assert [entries(found[name]) for name in ("main", "before", "in_thread", "shared")] == [1, 1, 1, 3]


def test_a_file_that_is_no_profile_is_left_alone():
    rabbet.build(write("app.c", BRANCHES), "app", instrument=True)
    write("rabbet.profile", "my notes")
    done = subprocess.run(["./app"], capture_output=True)
    assert (done.returncode, b"counts are lost" in done.stderr) == (0, True)
    assert Path("rabbet.profile").read_text() == "my notes"


@pytest.mark.parametrize("case", every(2, CASES), ids=lambda path: path.name)
@pytest.mark.parametrize("seed", [slow(None), 1])
def test_a_program_behaves_as_built_when_counted_and_laid_out(case, seed):
    language = ["-std=c++20"] if case.suffix == ".cpp" else ["-xc"] * (case.suffix == ".c")
    expected = behaviour(link_natively("built", "-O2", *language, case))
    rabbet.build(case, "app", std="c++20", debug=True, instrument=True)
    assert behaviour("app") == expected
    rabbet.build(case, "app", std="c++20", debug=True, profile=scrambled("rabbet.profile", seed), interleave=True)
    assert behaviour("app") == expected


def test_bad_profiles_and_options():
    counted(BRANCHES)
    whole = Path("rabbet.profile").read_bytes()
    for content, complaint in [
        (b"", "empty"),
        (whole[:9], "truncated"),
        (whole[:-16], "truncated"),
        (whole[: len(whole) // 2], "truncated"),
        (whole.replace(b"PROFILE 2", b"PROFILE 3"), "newer Rabbet"),
        (b"PERFILE2" + bytes(50), "profile import"),
        (whole, "another program"),
    ]:
        message = error_of(
            cli("build", write("o.c", "int main(void) { return 3; }"), "-o", "o", "--profile", write("p", content))
        )
        assert complaint in message
    assert "choose one" in error_of(cli("build", "app.c", "-o", "o", "--instrument", "--address-map"), 2)
    for mode, feature in (("--instrument", "--interleave"), ("--address-map", "--no-clone-paths")):
        done = cli("build", "o.c", "-o", "o", mode, feature)
        assert (done.returncode, b"have no effect here" in done.stderr) == (0, True)
    assert "-c" in error_of(cli("build", "app.c", "-o", "o", "--instrument", "-c"), 2)
    assert "also an input" in error_of(cli("build", "app.c", "-o", "p", "--profile", "p"))


def test_merging_with_weights():
    counted(BRANCHES)
    assert (
        cli("profile", "merge", "rabbet.profile", "rabbet.profile", "--weights", "2,0.5", "-o", "sum").returncode == 0
    )
    assert entries(functions("sum")["left"]) == 1250
    subprocess.run(["./app"], env={"RABBET_PROFILE": "sum"}, check=True)
    assert entries(functions("sum")["left"]) == 1750
    assert "one weight for each" in error_of(cli("profile", "merge", "sum", "--weights", "1,2", "-o", "x"), 2)
    assert "positive" in error_of(cli("profile", "merge", "sum", "--weights", "nan", "-o", "x"), 2)


@pytest.mark.parametrize("sample", sorted(Path(__file__).with_name("samples").glob("*")), ids=lambda path: path.name)
def test_stored_profiles_still_open(sample):
    found = functions(sample)
    assert (entries(found["left"]), calls(found["main"], "right")) == (500, 200)


@pytest.mark.parametrize("sample", sorted(Path(__file__).with_name("samples").glob("*")), ids=lambda path: path.name)
def test_a_run_adds_to_a_stored_profile(sample):
    write("rabbet.profile", sample.read_bytes())
    counted("__attribute__((noinline, optnone)) void own(void) {} int main(void) { own(); }")
    found = {counts.name: counts for counts in rabbet.Profile.load("rabbet.profile").hottest()}
    assert (entries(found["left"]), entries(found["own"])) == (500, 1)


def test_profiles_of_unrelated_programs_are_not_merged():
    counted(BRANCHES)
    os.rename("rabbet.profile", "first")
    counted(THROWING, "app.cpp")
    assert "profile 2 is of another program" in error_of(cli("profile", "merge", "first", "rabbet.profile", "-o", "x"))
    assert not Path("x").exists()


def test_sections_of_one_name_keep_their_own_counters():
    """Each file has a `.text.startup` in a comdat, which the linker keeps once, and a plain one."""
    shared = 'extern "C" int puts(const char *); inline int once = puts("once"); static int own = puts("own");'
    sources = [write("a.cpp", shared), write("b.cpp", shared + "int main() {}")]
    rabbet.build(sources, "app", std="c++17", opt_level=0, instrument=True)
    assert behaviour("app") == (0, b"once\nown\nown\n")
    rabbet.build(sources, "app", std="c++17", opt_level=0, profile="rabbet.profile")
    assert behaviour("app") == (0, b"once\nown\nown\n")


def test_a_signal_can_unwind_from_every_counter_on_a_rare_side():
    source = """#include <execinfo.h>
        #include <signal.h>
        #include <sys/time.h>
        volatile int signals, fewest = 99, most, sink;
        void look(int _) { void *frames[32]; int n = backtrace(frames, 32); signals++; if (n < fewest) fewest = n; }
        __attribute__((noinline)) int work(void) {
          setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
          for (unsigned x = 1; signals < 1000; x = x * 1664525 + 1013904223)
            if (__builtin_expect(x >> 28 != 0, 0)) sink += x; else most ^= 3;
          return fewest;
        }
        int main(void) { void *frames[4]; backtrace(frames, 4); signal(SIGALRM, look); return work() < 6; }"""
    assert "work" in counted(source)
