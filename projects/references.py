"""clang's results, which are kept from one run to the next."""

import hashlib
import shutil

import programs
from projects.building import Build, build_from_scratch
from projects.outcomes import Outcomes
from projects.packages import Sources
from projects.testing import read_outcomes, run_suites


def reference_outcomes(build: Build, sources: Sources) -> Outcomes:
    """The logs are kept, so a reader can change for free. The build is too, so other suites cost only their run."""
    project = build.project
    clang_version = programs.run(*programs.tool("clang"), "--version").splitlines()[0]
    build_key = _digest(sources.archive, clang_version, project.configure, project.build, build.variables)
    suites_key = _digest(build_key, [suite.command for suite in project.suites])
    built, kept = build.directory / f"built-{build_key}", build.home / "references" / f"{build.name}-{suites_key}"
    if not kept.exists():
        if not built.exists():
            build_from_scratch(build, sources)
            built.touch()
        logs = run_suites(build)
        read_outcomes(project, logs)  # A broken suite must not become the reference.
        kept.parent.mkdir(exist_ok=True)
        shutil.move(logs, kept)
    return read_outcomes(project, kept)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
