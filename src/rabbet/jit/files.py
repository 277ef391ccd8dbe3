"""Files that the JIT holds open in a process that is not its own, and ELF images for the kernel or loader to map."""

import os
from contextlib import suppress

from rabbet.system import elf
from rabbet.system.errors import cannot
from rabbet.system.linux import memory_file
from rabbet.tasks.workers.channel import above_standard_streams

_MFD_EXEC = 0x10


class Descriptor:
    """A descriptor that the application may close, as a daemon does. Its number may then come to mean another file."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._file: os.stat_result | None = os.fstat(number)

    @property
    def is_open(self) -> bool:
        try:
            return self._file is not None and os.path.samestat(self._file, os.fstat(self.number))
        except OSError:
            return False

    def close(self) -> None:
        was_open, self._file = self.is_open, None
        if was_open:
            with suppress(OSError):  # Linux frees the number whatever it reports.
                os.close(self.number)


class ImageFile(Descriptor):
    """An executable or a shared library, under a `path`. It is a memfd, which leaves nothing behind."""

    def __init__(self, name: str, image: bytes | bytearray, *, on_disk: bool = False) -> None:
        """perf, and gdb for an executable, can read symbols only from a file on disk. Such a file is not removed."""
        try:
            if not on_disk:
                super().__init__(above_standard_streams(_executable_file(name)))
                # Not /proc/self, which a debugger would resolve to its own process.
                self.path = f"/proc/{os.getpid()}/fd/{self.number}"
                with open(self.number, "wb", closefd=False) as file:
                    file.write(image)
            else:
                import tempfile

                descriptor, self.path = tempfile.mkstemp(prefix="rabbet-", suffix=".image")
                os.fchmod(descriptor, 0o700)
                with open(descriptor, "wb") as file:
                    file.write(image)
                super().__init__(above_standard_streams(os.open(self.path, os.O_RDONLY)))
        except OSError as error:
            raise cannot(f"make a file for the code of {name}", error) from None


def is_shared_library(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return elf.is_shared_library(file.read(elf.HEADER_BYTES))
    return False


def is_being_debugged() -> bool:
    with open("/proc/self/status", "rb") as status:
        return b"\nTracerPid:\t0\n" not in status.read()


def _executable_file(name: str) -> int:
    label = os.fsencode(os.path.basename(name))[:64].decode("ascii", "ignore")
    with suppress(OSError):  # Kernels before 6.3 know no such flag, and need none.
        return memory_file(label, _MFD_EXEC)
    return memory_file(label)
