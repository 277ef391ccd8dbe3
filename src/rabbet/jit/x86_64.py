"""Stubs for x86-64. `runtimes/x86_64.h` is where they lead.

A function's address is its stub's, for good. A block of stubs starts with their home:

    home:  call __rabbet_first_call      and then, as data, how to reach the server
    stub:  jmp  1f                       aimed at the function's code, once there is any
    1:     call home

The two return addresses tell the runtime which stub was called, and whom to ask.
"""

import struct

STUB_BYTES, JUMP_BYTES, HOME_BYTES = 16, 5, 96
MACHINE = 62
ABSOLUTE_RELOCATION, RELATIVE_RELOCATION, CALL_RELOCATION = 1, 2, 7

HOME_DISTANCE_AT = 2
"""Where a home that calls directly has its distance, which the linker fills in."""

_STUB = struct.Struct("<BiBi6s")
_JUMP, _CALL, _TRAP = 0xE9, 0xE8, b"\xcc"
_CALL_DIRECTLY, _CALL_THROUGH_NEXT_WORD = b"\x67\xe8", b"\xff\x15\x02\0\0\0\xcc\xcc"


def stub_block(count: int, home_data: bytes, runtime: int | None = None) -> bytes:
    """Without the runtime's address, the home is left for a linker to complete."""
    call = _CALL_DIRECTLY if runtime is None else _CALL_THROUGH_NEXT_WORD + runtime.to_bytes(8, "little")
    stubs = (_STUB.pack(_JUMP, 0, _CALL, -stub_offset(number) - 2 * JUMP_BYTES, _TRAP * 6) for number in range(count))
    return b"".join([call.ljust(HOME_BYTES - len(home_data), b"\0"), home_data, *stubs])


def stub_offset(number: int) -> int:
    return HOME_BYTES + number * STUB_BYTES


def stub_number(offset: int) -> int:
    return (offset - HOME_BYTES) // STUB_BYTES
