"""What one command has cut, and what it has left to clang or lld: the file that `RABBET_STATS` names."""

import itertools
import os
from typing import TYPE_CHECKING

from rabbet.builder.result import BuildResult, Fallback

if TYPE_CHECKING:
    from rabbet.workers.timeline import Timeline


class Account:
    def __init__(self, arguments: list[str]) -> None:
        self.output = next((path for flag, path in itertools.pairwise(arguments) if flag == "-o"), "")
        self._kind = "compile" if "-c" in arguments else "link"
        self._parts = 0
        self._recompiled: list[tuple[str, ...]] = []
        self._fallbacks: list[Fallback] = []
        self._timeline: Timeline | None = None

    def add(self, result: BuildResult, timeline: "Timeline") -> None:
        self._parts += result.parts
        self._recompiled += result.recompiled
        self._fallbacks += result.fallbacks
        self._timeline = self._timeline or timeline
        self._timeline.spans += timeline.spans if timeline is not self._timeline else []

    def fall_back(self, subject: str, reason: str) -> None:
        self._fallbacks.append(Fallback(subject, reason))

    def start_over(self, reason: str) -> None:
        """clang runs the whole command, so no part of ours is in its output."""
        self._parts, self._recompiled = 0, []
        self._fallbacks = [Fallback(self.output or "the command", reason)]

    def write(self) -> None:
        if (stats := os.environ.get("RABBET_STATS")) and (self._timeline or self._fallbacks):
            from rabbet.builder.reports import write_reports
            from rabbet.workers.timeline import Timeline

            result = BuildResult(self.output, self._parts, self._recompiled, self._fallbacks)
            write_reports(result, self._timeline or Timeline(), stats=stats, kind=self._kind)
