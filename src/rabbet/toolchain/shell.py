"""Running the user's shell commands, so that nothing they start outlives us."""

import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple, Self

from rabbet.system.errors import RabbetError, cannot

_SUPERVISOR = os.path.join(os.path.dirname(os.path.abspath(__file__)), "supervisor.py")


class ShellRun(NamedTuple):
    """How a shell command has ended, and how long it took."""

    status: int
    """The exit status, or minus the signal that killed the shell."""
    seconds: float
    messages: str


class Shell:
    """What a command leaves running may serve the next one. Leaving the `with` block ends it all."""

    def __init__(self) -> None:
        self._supervisors: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for supervisor in self._supervisors:
            assert supervisor.stdin
            # Closing alone would go unnoticed if the caller has forked since.
            with suppress(BrokenPipeError):
                supervisor.stdin.write(b"!")
        while self._supervisors:
            with self._supervisors.pop() as supervisor:
                supervisor.wait()

    def run(self, command: str, environment: Mapping[str, str]) -> ShellRun:
        """Its output is dropped. A background process is waited for as long as it shares the shell's messages."""
        arguments = [sys.executable, "-I", "-S", _SUPERVISOR, command, str(os.getpgrp())]
        pipe = subprocess.PIPE
        try:
            # In a group of its own, it survives a signal to ours.
            supervisor = subprocess.Popen(
                arguments, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, process_group=0
            )
        except OSError as error:
            raise cannot("run the shell", error) from None
        self._supervisors.append(supervisor)
        assert supervisor.stdout and supervisor.stderr
        messages = os.fsdecode(supervisor.stderr.read()).strip()
        if not (report := supervisor.stdout.readline().split()):
            raise RabbetError(f"cannot run the shell: its supervisor has died\n{messages}".strip())
        return ShellRun(int(report[0]), float(report[1]), messages)
