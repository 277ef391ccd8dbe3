"""What a project takes from Debian: its sources, and the packages that its build needs."""

import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import programs
from projects.errors import ProjectError
from projects.recipes import Project


class Sources(NamedTuple):
    """A project's upstream archive, unpacked."""

    directory: Path
    archive: str
    """Its name, which holds the version."""


def fetch_sources(project: Project, home: Path) -> Sources:
    directory, record = home / "sources" / project.package, home / "sources" / f"{project.package}.version"
    if not record.exists():
        shutil.rmtree(directory, ignore_errors=True)
        directory.parent.mkdir(parents=True, exist_ok=True)
        try:
            record.write_text(programs.unpack(project.package, directory))
        except SystemExit as error:
            raise ProjectError(str(error)) from None
    return Sources(directory, record.read_text())


def missing_packages(project: Project) -> list[str]:
    return [package for package in ("build-essential", *project.needs) if not _is_installed(package)]


def _is_installed(package: str) -> bool:
    query = ["dpkg-query", "--show", "--showformat=${db:Status-Status} ", package]
    return "installed" in subprocess.run(query, capture_output=True, text=True).stdout.split()
