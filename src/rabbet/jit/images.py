"""Files for the kernel or the loader to map, which leave nothing behind."""

import os
from contextlib import suppress

from rabbet.errors import cannot
from rabbet.workers.channel import above_standard_streams

_MAY_EXECUTE = 0x10


class ImageFile:
    def __init__(self, name: str, image: bytes | bytearray, for_perf_of: int | None = None) -> None:
        """perf reads symbols after the process has gone, so for perf the file is a real one, beside its map."""
        try:
            if for_perf_of is None:
                self.descriptor = above_standard_streams(_memory_file(name))
                # Not `self`, which a debugger would take for its own.
                self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
                with open(self.descriptor, "wb", closefd=False) as file:
                    file.write(image)
            else:
                self.path = f"/tmp/perf-{for_perf_of}-{os.urandom(4).hex()}.image"
                with open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
                    file.write(image)
                self.descriptor = above_standard_streams(os.open(self.path, os.O_RDONLY))
        except OSError as error:
            raise cannot(f"make a file for the code of {name}", error) from None

    def close(self) -> None:
        os.close(self.descriptor)


def _memory_file(name: str) -> int:
    label = os.fsencode(os.path.basename(name))[:64].decode("ascii", "ignore")
    with suppress(OSError):  # Kernels before 6.3 know no such flag, and need none.
        return os.memfd_create(label, os.MFD_CLOEXEC | _MAY_EXECUTE)
    return os.memfd_create(label)
