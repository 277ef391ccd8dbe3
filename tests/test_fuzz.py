"""A short run of the differential tester, and proof that it sees a difference."""

import subprocess
import sys
from pathlib import Path

import pytest
from offloading import needs_openmp
from stock_tools import needs_lld

from fuzz.campaign import keep, shrink_failure
from fuzz.case import Case, Image, Language, Piece, Place, Unit
from fuzz.folder import SCRIPT, Tools
from fuzz.generator import generate, job_of
from fuzz.jobs import JOBS
from fuzz.trial import Verdict, try_case

ROOT = Path(__file__).parent.parent

SIGN = Piece("sign", Place.STATEMENT, "SHOW((char)200);", "main")
NOISE = (
    Piece("sign", Place.STATEMENT, "SHOW(1);", "main"),
    Piece("export", Place.DEFINITION, "int own_value;", "main"),
)


def small_case(job, *flags, pieces=(*NOISE, SIGN)):
    units = (Unit("main", Image.PROGRAM, flags, by_rabbet=True),)
    return Case(job, Language.C, units, pieces=pieces, link_flags=("-rdynamic",), parts=1)


@pytest.fixture
def planted(toolchain):
    """Tools whose `rabbet-cc` is clang with one flag more."""

    def plant(flag):
        directory = Path("bin").absolute()
        directory.mkdir()
        (directory / "python").symlink_to(sys.executable)
        (directory / "rabbet-cc").write_text(f"import os, sys; os.execvp('clang', ['clang', *sys.argv[1:], {flag!r}])")
        return Tools(Path(toolchain.prefix), directory)

    return plant


def run_fuzzer(*arguments):
    command = [sys.executable, "-m", "fuzz", "-j1", "--output", Path("failures").absolute(), *arguments]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    (totals,) = [line.split() for line in run.stdout.splitlines() if line.startswith("all ")]
    programs, same, _, _, _, cut = map(int, totals[1:7])
    assert same == programs and cut >= 0.75 * programs, run.stdout


@pytest.mark.slow
@needs_lld
def test_a_seed_of_each_job_shows_no_difference():
    assert {job_of(seed).name for seed in range(len(JOBS))} == set(JOBS)
    run_fuzzer(f"--seeds=0:{len(JOBS) + 3}", *(f"--job={name}" for name in JOBS if name != "offload"))


@needs_openmp
def test_offloading_shows_no_difference():
    run_fuzzer(f"--seeds=0:{len(JOBS)}", "--job=offload")


def test_a_seed_always_gives_the_same_case():
    program = "from fuzz.generator import generate; print([generate(seed) for seed in range(20)])"
    elsewhere = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert elsewhere.stdout.strip() == repr([generate(seed) for seed in range(20)])


@pytest.mark.parametrize(
    ("job", "flag", "aspect"),
    [
        ("cc", "-funsigned-char", "output"),
        ("cc", "-fvisibility=hidden", "dynamic symbols of program"),
        ("cc-lto", "-Wl,-z,execstack", "segments of program"),
        ("cc", "--no-such-flag", "build"),
    ],
)
def test_a_planted_difference_is_seen(planted, job, flag, aspect):
    outcome = try_case(small_case(job), planted(flag))
    assert (outcome.verdict, outcome.aspect) == (Verdict.DIFFERENT, aspect)


@pytest.mark.parametrize("statement", ["this is not C", "__builtin_trap();"])
def test_a_broken_reference_is_no_pass(planted, statement):
    case = small_case("cc", pieces=(Piece("broken", Place.STATEMENT, statement, "main"),))
    assert try_case(case, planted("-w")).verdict is Verdict.NO_REFERENCE


def test_a_failure_is_shrunk_to_its_cause_and_can_be_repeated(planted):
    case, tools = small_case("cc", "-O2", "-g"), planted("-funsigned-char")
    shrunk = shrink_failure(case, try_case(case, tools), tools)
    assert (shrunk.pieces, shrunk.link_flags, shrunk.units[0].flags) == ((SIGN,), (), ())

    keep(shrunk, tools, Path("failure"))
    repeated = subprocess.run([f"failure/{SCRIPT}"], capture_output=True, text=True)
    assert repeated.returncode == 1
    assert "-(char)200 = -56\n+(char)200 = 200" in repeated.stdout
