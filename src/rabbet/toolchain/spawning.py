"""Starting a command with next to no cost of our own. Importing `subprocess` takes 10 ms."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn, Self

from rabbet.system.errors import cannot
from rabbet.system.linux import memory_file

# Python ignores these, and a command would inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)


class Started:
    """A command whose output and messages go to files in memory. Leaving the `with` block kills it."""

    def __init__(self, command: list[str], environment: Mapping[str, str] = os.environ, path: str = "") -> None:
        """`path` is the program's, if the command calls it by another name."""
        reader, self._input = os.pipe()
        self._captures = [memory_file(name) for name in ("output", "messages")]
        streams = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate((reader, *self._captures))]
        try:
            self._pid = os.posix_spawnp(
                path or command[0], command, environment, file_actions=streams, setsigdef=_IGNORED
            )
        except OSError as error:
            raise cannot(f"run '{command[0]}'", error) from None
        finally:
            os.close(reader)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pid:
            self.kill()

    @property
    def is_running(self) -> bool:
        try:
            return not os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False

    def kill(self) -> bytes:
        """Returns its messages so far."""
        with suppress(ProcessLookupError):
            os.kill(self._pid, signal.SIGKILL)
        return self.finish()[2]

    def finish(self, stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """Feed it its input, and wait for its status, output and messages."""
        if self._input >= 0:
            descriptor, self._input = self._input, -1
            try:
                with open(descriptor, "wb") as pipe:
                    pipe.write(stdin)
            except BrokenPipeError:
                pass  # Its status tells why.
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        except ChildProcessError:
            status = 0  # A caller that ignores SIGCHLD gets none, from `subprocess` either.
        self._pid = 0
        output, messages = map(_take, self._captures)
        return status, output, messages


def spawn_with_messages(command: list[str]) -> tuple[int, int]:
    """Start it in our own first environment. Gives its process, and a pipe from its standard error."""
    reader, writer = os.pipe()
    try:
        streams = [(os.POSIX_SPAWN_DUP2, writer, 2)]
        return os.posix_spawnp(
            command[0], command, original_environment(), file_actions=streams, setsigdef=_IGNORED
        ), reader
    except OSError as error:
        os.close(reader)
        raise cannot(f"run '{command[0]}'", error) from None
    finally:
        os.close(writer)


def original_environment() -> dict[bytes, bytes]:
    """Not `os.environ`, to which Python adds `LC_CTYPE` where the locale is C."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def become(command: Sequence[str], path: str = "", environment: Mapping[bytes, bytes] = os.environb) -> NoReturn:
    """Replace this process, with the program at `path` if the command calls it by another name."""
    for number in _IGNORED:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(path or command[0], list(command), environment)
    except OSError as error:
        raise cannot(f"run '{command[0]}'", error) from None


def _take(descriptor: int) -> bytes:
    with open(descriptor, "rb") as file:
        file.seek(0)
        return file.read()
