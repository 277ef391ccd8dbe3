"""What one command has cut, and what it has left to clang or lld: the file that `RABBET_STATS` names."""

import itertools
import os

from rabbet.system.files import write_file
from rabbet.tasks.statistics import Fallback, Statistics
from rabbet.tasks.timeline import Timeline


class CommandStatistics:
    """The statistics of a command's sessions that have succeeded. It has one for each large file, and for its link."""

    def __init__(self, arguments: list[str]) -> None:
        self.output = next((path for flag, path in itertools.pairwise(arguments) if flag == "-o"), "")
        self._kind = "compile" if "-c" in arguments else "link"
        self._statistics: Statistics | None = None
        self.more: dict[str, object] = {}
        """Further fields of the file."""

    def add(self, statistics: Statistics) -> None:
        if self._statistics:
            self._statistics.absorb(statistics)
        else:
            self._statistics = statistics

    def fall_back(self, subject: str, reason: str) -> None:
        self._statistics = self._statistics or Statistics(Timeline())
        self._statistics.fallbacks.append(Fallback(subject, reason))

    def start_over(self, reason: str) -> None:
        """clang runs the whole command, so no part of ours is in its output."""
        if self._statistics:
            self._statistics.start_over()
        self.more = {}
        self.fall_back(self.output or "the command", reason)

    def write(self) -> None:
        if self._statistics and (path := os.environ.get("RABBET_STATS")):
            write_file(path, self._statistics.report(kind=self._kind, output=self.output, **self.more))
