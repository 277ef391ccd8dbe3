"""Building a project with one compiler."""

import os
import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import programs
from projects.errors import ProjectError
from projects.packages import Sources
from projects.recipes import HARDENING, LINKER_FLAGS, Project
from projects.shell import run_script

# Each command overwrites RABBET_STATS, so each gets a file of its own, beside one that holds its arguments.
_RABBET_WRAPPER = """\
#!/bin/sh
if [ -n "$PROJECT_COMMANDS" ]; then
    record=$(mktemp "$PROJECT_COMMANDS/XXXXXXXX") || exit
    printf '%s\\n' "$@" > "$record"
    export RABBET_STATS="$record.json"
fi
exec {command} "$@"
"""
_CLANG_WRAPPER = """\
#!/bin/sh
exec {command} --start-no-unused-arguments -fuse-ld=lld --end-no-unused-arguments "$@"
"""


@dataclass(frozen=True)
class Build:
    """One project, in one mode, by one compiler."""

    project: Project
    lto: bool
    compiler: Literal["clang", "rabbet"]
    home: Path
    jobs: int

    @property
    def name(self) -> str:
        return f"{self.project.name}-lto" if self.lto else self.project.name

    @property
    def directory(self) -> Path:
        return self.home / self.compiler / self.name

    @property
    def commands(self) -> Path:
        """Where the wrapper records each of Rabbet's commands."""
        return self.directory / "commands"

    @property
    def variables(self) -> dict[str, str]:
        flags = f"{self.project.flags} {self.project.lto_flags}" if self.lto else self.project.flags
        return {
            "CFLAGS": f"{flags} {HARDENING}",
            "CXXFLAGS": f"{flags} {HARDENING}",
            "LDFLAGS": f"{flags} {LINKER_FLAGS}",
            "LTO": "yes" if self.lto else "no",
        }

    def run(self, script: str, log: Path, *, record_commands: bool = True) -> int:
        environment = {**_environment(self), "PROJECT_COMMANDS": str(self.commands) if record_commands else ""}
        return run_script(script, directory=self.directory / "tree", environment=environment, log=log)


def build_from_scratch(build: Build, sources: Sources) -> None:
    shutil.rmtree(build.directory, ignore_errors=True)
    shutil.copytree(sources.directory, build.directory / "tree", symlinks=True)
    build.commands.mkdir()
    _write_wrappers(build)
    for step, script in (("configure", build.project.configure), ("build", build.project.build)):
        log = build.directory / f"{step}.log"
        # What `configure` compiles are probes, and no part of the project.
        if status := build.run(script, log, record_commands=step == "build"):
            raise ProjectError(f"the {step} step ended with status {status}; see {log}")


def _write_wrappers(build: Build) -> None:
    """They are named as clang is, because CPython's `configure` chooses its LTO flags by the compiler's name."""
    (build.directory / "bin").mkdir()
    for name in ("clang", "clang++"):
        if build.compiler == "rabbet":
            template, command = _RABBET_WRAPPER, [str(Path(sys.executable).with_name(f"rabbet-{name}"))]
        else:
            template, command = _CLANG_WRAPPER, programs.tool(name)
        wrapper = build.directory / "bin" / name
        wrapper.write_text(template.format(command=shlex.join(command)))
        wrapper.chmod(0o755)


def _environment(build: Build) -> dict[str, str]:
    """Little of the caller's, so that a kept reference holds for a later run."""
    llvm = Path(programs.tool("clang")[0]).parent
    return {
        **{name: value for name, value in os.environ.items() if name.startswith(("RABBET_", "XDG_", "HOME"))},
        **build.variables,
        "PATH": f"{llvm}:/usr/bin:/bin",
        "LC_ALL": "C.UTF-8",
        "CC": str(build.directory / "bin" / "clang"),
        "CXX": str(build.directory / "bin" / "clang++"),
        # The system's own may not read this LLVM's bitcode.
        "AR": "llvm-ar",
        "NM": "llvm-nm",
        "RANLIB": "llvm-ranlib",
        "JOBS": str(build.jobs),
        "MAKEFLAGS": f"-j{build.jobs}",
        # An empty cache, so that every part is compiled by the Rabbet under test.
        "RABBET_CACHE_DIR": str(build.directory / "cache"),
    }
