"""`rabbet tune --build` and `RABBET_USE_PROFILE`, on a project with a library, two programs and a tool of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from known_counts import entries
from stock_tools import needs_lld
from support import CC, behaviour, cli, error_of, write

import rabbet

pytestmark = needs_lld

FILES = {
    "step.c": "volatile int sink; __attribute__((noinline)) int step(int n) { if (n < 0) sink = n; return n % 7; }",
    "app.c": """#include <stdio.h>
        int step(int);
        int main(void) { int sum = 0; for (int n = 0; n < 1000; n++) sum += step(n); printf("%d", sum); }""",
    "other.c": "int step(int); int main(int count, char **words) { return step(count) - 1; }",
    "Makefile": f"""CC = {CC} -O2 -flto
all: app other unused
libstep.so.1: step.c ; $(CC) -fPIC -shared $^ -o $@
app other: %: %.c libstep.so.1 ; $(CC) $^ -Wl,-rpath,$(CURDIR) -o $@
unused: other.c step.c ; $(CC) $^ -o $@ && ./$@
""",
}
OUTPUTS = ("app", "other", "libstep.so.1", "unused")


@pytest.fixture(autouse=True)
def project():
    for name, text in FILES.items():
        write(name, text)


def made(**settings):
    done = subprocess.run(["make", "-B"], env=os.environ | settings, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    return outputs()


def outputs():
    return {name: Path(name).read_bytes() for name in OUTPUTS}


def test_a_build_is_tuned_and_its_profile_makes_the_same_again():
    plain = made()
    done = cli("tune", "--build", "make -B", "--train", "./app && ./other", "--save-profile", "p", "--measure", "1")
    assert (done.returncode, done.stdout.split(b"\n")[0]) == (0, b"tuned: app, libstep.so, other"), done.stderr
    tuned, profile = outputs(), rabbet.Profile.load("p")
    assert [name for name in OUTPUTS if tuned[name] == plain[name]] == ["unused"]
    assert behaviour("app") == (0, b"2997")
    assert subprocess.run(["make", "--question"]).returncode == 0
    assert sorted((counts.name, entries(counts)) for counts in profile.hottest())[-1] == ("step", 1001)
    assert profile.ir_counts and profile.times.optimized
    assert made(RABBET_USE_PROFILE="p") == tuned


def test_a_failure_leaves_the_plain_programs():
    plain = made()
    with pytest.raises(rabbet.RabbetError, match="training command failed"), pytest.warns(match="plain again"):
        rabbet.tune(build="make -B && chmod 700 app", train="./app && mkdir once")
    assert (outputs(), os.stat("app").st_mode & 0o777) == (plain, 0o700)
    with pytest.raises(rabbet.RabbetError, match="build command failed"):
        rabbet.tune(build="rm app && mkdir twice && make", train="./app")
    assert outputs() == plain
    assert "has moved 'app'" in error_of(cli("tune", "--build", "rm app; make app; mv app b", "--train", "./b"))
    os.rename("b", "app")
    assert "own paths" in error_of(cli("tune", "--build", "make", "--train", "{} input"), 2)
    assert "linked nothing through Rabbet" in error_of(cli("tune", "--build", "make", "--train", "./app"))
    with pytest.raises(rabbet.RabbetError, match="leave out `opt_level`"):
        rabbet.tune(build="make -B", train="./app", opt_level=3)


def test_a_program_that_has_not_trained_is_still_kept_whole():
    profile = rabbet.Profile.load(Path(__file__).with_name("samples") / "version-2-tuned.profile")
    profile.programs = ["absent"]
    profile.save("p")
    assert made(RABBET_OPTIMIZE="whole", RABBET_USE_PROFILE="p") == made(RABBET_OPTIMIZE="whole")


@pytest.mark.slow
def test_a_training_command_that_runs_a_copy_is_not_measured():
    with pytest.warns(rabbet.RabbetWarning, match="not measured, since the training command runs a copy of 'app'"):
        result = rabbet.tune(build="make -B app && cp app copy", train="./copy")
    assert (result.profile.programs, len(result.profile.times.plain)) == (["app", "libstep.so"], 1)


def test_a_profile_that_is_missing_is_an_error_and_one_that_does_not_fit_a_warning():
    link = [CC, "-O2", "-flto", "other.c", "step.c", "-o", "other"]
    done = subprocess.run(link, env=os.environ | {"RABBET_USE_PROFILE": "p"}, capture_output=True)
    assert "RABBET_USE_PROFILE: there is no 'p'" in error_of(done)
    unrelated = str(Path(__file__).with_name("samples") / "version-1-counts.profile")
    done = subprocess.run(link, env=os.environ | {"RABBET_USE_PROFILE": unrelated}, capture_output=True)
    assert (done.returncode, b"is of another program" in done.stderr, behaviour("other")[0]) == (0, True, 0)


def test_after_an_edit_only_that_program_warns_and_loses_nothing_to_the_others():
    rabbet.tune(build="make -B app", train="./app", save_profile="p", measure=0)
    write("app.c", FILES["app.c"].replace("sum += step(n);", "if ((sum += step(n)) < 0) return puts(0);"))
    done = subprocess.run(["make", "-B"], env=os.environ | {"RABBET_USE_PROFILE": "p"}, capture_output=True, text=True)
    assert re.findall(r"stale for \d+ of the \d+|\S+ lost", done.stderr) == ["stale for 1 of the 1", *["0.0% lost"] * 2]
    assert behaviour("app") == (0, b"2997")


def test_a_link_that_is_handed_over_in_a_later_step_is_no_tuned_one():
    odd = 'int odd(int) __asm__("12345"); __attribute__((noinline)) int odd(int n) { return step(n); } int main('
    write("app.c", FILES["app.c"].replace("+= step(", "+= odd(").replace("int main(", odd))
    with pytest.raises(rabbet.RabbetError, match=r"(?s)'app' cannot be tuned.*12345"), pytest.warns(match="plain"):
        rabbet.tune(build="make -B app", train="./app", measure=0)
