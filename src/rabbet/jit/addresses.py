"""Where the JIT puts code: far from all that the kernel places by itself, here and in the server."""

from functools import cache

_MOST_BITS, _ARENA_BYTES, _GAP = 47, 1 << 31, 1 << 20
_START_OF_STACK = 25  # Among the fields of `/proc/PID/stat` that follow the command's name.


def executable_base() -> int:
    """For `rabbet run`."""
    return 2 * _eighth()


def arena(number: int) -> range:
    """For a `rabbet.JIT`. Numbers that lie close together get different arenas."""
    start = 3 * _eighth() + number * _ARENA_BYTES % _eighth()
    return range(start, start + _ARENA_BYTES - _GAP)


@cache
def _eighth() -> int:
    """Of the address space. Some kernels give a process only 39 bits, and the stack lies at the top."""
    with open("/proc/self/stat", "rb") as status:
        stack = int(status.read().rpartition(b")")[2].split()[_START_OF_STACK])
    return 1 << min(stack.bit_length() or _MOST_BITS, _MOST_BITS) - 3
