"""A running rustc, whose messages reach cargo through us."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn, Self

from rabbet.toolchain.spawning import spawn_with_messages


class RustcProcess:
    """Leaving the `with` block kills it."""

    def __init__(self, command: list[str], said: set[bytes]) -> None:
        """`said` has the lines that an earlier run has passed on, and gets those of this one."""
        self._pid, self.messages = spawn_with_messages(command)
        self.status = 0
        """Once it has ended: its exit status, or minus a signal."""
        self._said, self._repeated = said, frozenset(said)
        self._unsaid, self._withholds = b"", False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pid:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self.messages)

    @property
    def is_running(self) -> bool:
        return bool(self._pid)

    def read_messages(self) -> None:
        """Wait for some, or for its end."""
        if text := os.read(self.messages, 1 << 16):
            self._unsaid += text
            if not self._withholds:
                self._pass_on(self._unsaid.rfind(b"\n") + 1)
        else:
            self.status, self._pid = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1]), 0

    def withhold_messages(self) -> None:
        """Until `finish`."""
        self._withholds = True

    def finish(self) -> None:
        while self.is_running:
            self.read_messages()
        self._pass_on(len(self._unsaid))

    def end_alike(self) -> NoReturn:
        if self.status < 0:
            with suppress(OSError):  # SIGKILL has no handler.
                signal.signal(-self.status, signal.SIG_DFL)
            os.kill(os.getpid(), -self.status)
        os._exit(self.status & 0xFF)

    def _pass_on(self, size: int) -> None:
        lines, self._unsaid = self._unsaid[:size].splitlines(keepends=True), self._unsaid[size:]
        self._said.update(lines)
        sys.stderr.buffer.writelines(line for line in lines if line not in self._repeated)
        sys.stderr.buffer.flush()
