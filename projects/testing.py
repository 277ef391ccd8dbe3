"""Running a built project's suites, and reading their logs."""

from collections.abc import Iterator
from pathlib import Path

from projects.building import Build
from projects.errors import ProjectError
from projects.outcomes import Outcome, Outcomes, Result, by_unique_name
from projects.recipes import Project, Suite


def run_suites(build: Build) -> Path:
    """Returns the directory of their logs. Each log ends with the exit status."""
    logs = build.directory / "suites"
    logs.mkdir(exist_ok=True)
    for suite, log in _with_logs(build.project, logs):
        status = build.run(suite.command, log)
        with log.open("a") as file:
            file.write(f"\nexit status {status}\n")
    return logs


def read_outcomes(project: Project, logs: Path) -> Outcomes:
    outcomes = by_unique_name(result for suite, log in _with_logs(project, logs) for result in _read(suite, log))
    if Outcome.PASSED not in outcomes.values():
        raise ProjectError(f"no test passed; see {logs}")
    return outcomes


def _read(suite: Suite, log: Path) -> Iterator[Result]:
    output = log.read_text(errors="replace")
    if suite.reader:
        results = list(suite.reader(output))
        if not any(outcome is Outcome.PASSED for _, outcome in results):
            raise ProjectError(f"a suite passed no test; see {log}")
        yield from results
    # A suite can crash after its last test, so its exit status always counts as one more.
    yield f"exit status of {log.name}", Outcome.PASSED if output.split()[-1] == "0" else Outcome.FAILED


def _with_logs(project: Project, logs: Path) -> list[tuple[Suite, Path]]:
    return [(suite, logs / f"{number}.log") for number, suite in enumerate(project.suites, 1)]
