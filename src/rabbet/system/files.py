"""Writing files so that a failure or an interruption leaves the old ones whole."""

import os
import signal
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Self

from rabbet.system.errors import RabbetError, cannot

STANDARD_STREAM = "-"


class Outputs:
    """Files written beside their destinations, which all move into place if the `with` block succeeds."""

    def __init__(self) -> None:
        self._destinations: dict[str, str] = {}
        self._superseded: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._move_into_place()
        finally:
            for staged in self._destinations:
                with suppress(OSError):
                    os.unlink(staged)

    def write(self, path: str, content: bytes, *, executable: bool = False) -> None:
        try:
            if _is_stream(path):
                with open(os.dup(1) if path == STANDARD_STREAM else path, "wb") as stream:
                    stream.write(content)
                return
            # A link keeps pointing at the output, and /dev/stdout is never replaced.
            destination = os.path.realpath(path) if os.path.islink(path) else path
            staged = os.path.join(os.path.dirname(destination), f".rabbet-{os.urandom(8).hex()}.tmp")
            self._destinations[staged] = destination
            mode = 0o777 if executable else 0o666
            with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                file.write(content)
        except OSError as error:
            raise cannot(f"write '{path}'", error) from None

    def supersede(self, paths: Iterable[str]) -> None:
        """Have these files removed just before the new ones move in."""
        self._superseded += paths

    def _move_into_place(self) -> None:
        # All move, or none: an interruption waits.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM, signal.SIGHUP))
        try:
            for path in self._superseded:
                os.unlink(path)
            for staged, path in list(self._destinations.items()):
                os.replace(staged, path)
                del self._destinations[staged]
        except OSError as error:
            raise cannot(f"replace '{path}'", error) from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def write_file(path: str, content: bytes, *, executable: bool = False) -> None:
    with Outputs() as outputs:
        outputs.write(path, content, executable=executable)


def read_file(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def write_in(scratch: str, name: str, content: bytes | bytearray) -> str:
    """A file that nobody reads before it is whole. Gives its path."""
    with open(path := os.path.join(scratch, name), "wb") as file:
        file.write(content)
    return path


@contextmanager
def output_directory(path: str) -> Iterator[None]:
    """Make the output directory, and take it away again if the work fails."""
    missing, ancestor = [], os.path.abspath(path)
    while not os.path.exists(ancestor):
        missing.append(ancestor)
        ancestor = os.path.dirname(ancestor)
    try:
        os.makedirs(path, exist_ok=True)
    except OSError as error:
        raise cannot(f"make the directory '{path}'", error) from None
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for directory in missing:
                os.rmdir(directory)
        raise


def check_outputs(paths: Sequence[str], inputs: Sequence[str]) -> None:
    """Refuse, before any work is spent, outputs that cannot be written, or would destroy an input or each other."""
    seen = set()
    for path in paths:
        if not path or os.path.isdir(path) or path.endswith(os.sep):
            raise RabbetError(f"the output '{path}' is not the name of a file; name one")
        directory = os.path.dirname(path) or os.curdir
        if not os.path.isdir(directory):
            raise RabbetError(f"cannot write '{path}': the directory '{directory}' does not exist")
        if os.path.isfile(path) and any(is_same_file(path, source) for source in inputs):
            raise RabbetError(f"the output '{path}' is also an input; choose another name")
        if os.path.abspath(path) in seen and not _is_stream(path):
            raise RabbetError(f"two outputs are named '{path}'; give each its own name")
        seen.add(os.path.abspath(path))


def is_same_file(first: str, second: str) -> bool:
    try:
        return os.path.samefile(first, second)
    except OSError:
        return False


def _is_stream(path: str) -> bool:
    try:
        return path == STANDARD_STREAM or not stat.S_ISREG(os.stat(path).st_mode)
    except FileNotFoundError:
        return False


@contextmanager
def without_percent_signs(path: str) -> Iterator[str]:
    """Another name for a temporary file or directory, if its parent's has a `%`.

    LLVM has no escape for one. Its tools put a random digit there when they stage an output.
    """
    parent, name = os.path.split(path)
    if "%" not in parent:
        yield path
        return
    descriptor = os.open(parent, os.O_PATH)
    try:
        yield f"/proc/{os.getpid()}/fd/{descriptor}/{name}"
    finally:
        os.close(descriptor)


def is_plain_file(path: str) -> bool:
    """False also for a name such as `/dev/stdout`, which may lead to a file that others write to."""
    return os.path.isfile(path) and not os.path.islink(path)
