"""System calls that `os` lacks in a Python that was built for an old C library, as conda-forge's is."""

import os

_CLOSE_ON_EXEC = 1
_PIDFD_OPEN = 434  # On every architecture.


def memory_file(name: str, flags: int = 0) -> int:
    """`memfd_create`."""
    if hasattr(os, "memfd_create"):  # Importing ctypes would slow each start.
        return os.memfd_create(name, flags | _CLOSE_ON_EXEC)
    return _call("memfd_create", name.encode(), flags | _CLOSE_ON_EXEC)


def process_descriptor(process: int) -> int:
    """`pidfd_open`."""
    return _call("syscall", _PIDFD_OPEN, process, 0)


def _call(function: str, *arguments: int | bytes) -> int:
    import ctypes

    result: int = ctypes.CDLL(None, use_errno=True)[function](*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
