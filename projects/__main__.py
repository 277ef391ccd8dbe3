"""Build real projects with clang and with Rabbet, and compare the results of their own test suites."""

import argparse
import os
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from projects.building import Build, build_from_scratch
from projects.commands import tally_commands
from projects.errors import ProjectError
from projects.outcomes import Outcomes, find_differences
from projects.packages import Sources, fetch_sources, missing_packages
from projects.recipes import PROJECTS
from projects.references import reference_outcomes
from projects.report import Comparison, format_report
from projects.testing import read_outcomes, run_suites

_DEFAULT_HOME = Path(__file__).resolve().parent.parent / "build" / "projects"


def main() -> int:
    options = _parse_options()
    home = Path(os.environ.get("RABBET_PROJECTS_HOME") or _DEFAULT_HOME).resolve()
    projects = [project for project in PROJECTS if project.name in options.names or not options.names]
    modes = [False, True] if options.lto is None else [options.lto]
    if missing := sorted({package for project in projects for package in missing_packages(project)}):
        sys.exit(f"Debian packages are missing. Run: apt-get install {' '.join(missing)}")

    comparisons, broken = [], []
    for build in (Build(project, lto, "clang", home, options.jobs) for project in projects for lto in modes):
        try:
            sources = fetch_sources(build.project, home)
            expected = _with_progress(reference_outcomes, build, sources)
            if not options.references:
                comparisons.append(_compare(replace(build, compiler="rabbet"), sources, expected))
        except ProjectError as error:
            print(f"{build.name}: {error}", file=sys.stderr)
            broken.append(build.name)

    if comparisons:
        print(format_report(comparisons))
    if broken:
        print(f"\nNot compared, because of the errors above: {', '.join(broken)}")
    return 1 if broken or any(comparison.differences for comparison in comparisons) else 0


def _parse_options() -> argparse.Namespace:
    names = [project.name for project in PROJECTS]
    parser = argparse.ArgumentParser(prog="python -m projects", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(names)} (default: all)")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: one a CPU")
    parser.add_argument("--lto", action=argparse.BooleanOptionalAction, help="only with LTO, or only without")
    parser.add_argument("--references", action="store_true", help="only compute and keep clang's results")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in names]:
        parser.error(f"no project is named '{unknown[0]}'; there are {', '.join(names)}")
    if options.jobs < 1:
        parser.error("-j must be 1 or more")
    return options


def _compare(build: Build, sources: Sources, expected: Outcomes) -> Comparison:
    found = _with_progress(_build_and_test, build, sources)
    return Comparison(build.name, len(expected), find_differences(expected, found), tally_commands(build.commands))


def _build_and_test(build: Build, sources: Sources) -> Outcomes:
    build_from_scratch(build, sources)
    return read_outcomes(build.project, run_suites(build))


def _with_progress(get_outcomes: Callable[[Build, Sources], Outcomes], build: Build, sources: Sources) -> Outcomes:
    start = _cpu_seconds_of_children()
    outcomes = get_outcomes(build, sources)
    counts = ", ".join(f"{count} {outcome}" for outcome, count in Counter(outcomes.values()).most_common())
    print(f"{build.name}, {build.compiler}: {counts} ({_cpu_seconds_of_children() - start:.0f} CPU s)", file=sys.stderr)
    return outcomes


def _cpu_seconds_of_children() -> float:
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    sys.exit(main())
