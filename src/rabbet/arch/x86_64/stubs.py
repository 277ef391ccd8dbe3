"""`Stubs` for x86-64. `include/arch_first_call.h` is where they lead.

A function's address is its stub's, for good. A block of stubs starts with their home:

    home:  call __rabbet_first_call      and then, as data, how to reach the server
    stub:  jmp  1f                       aimed at the function's code, once there is any
    1:     call home

The two return addresses tell the runtime which stub was called, and whom to ask.
"""

import struct

_HOME_BYTES = 96
_STUB = struct.Struct("<BiBi6s")
_JUMP, _CALL, _TRAP = 0xE9, 0xE8, b"\xcc"
_CALL_DIRECTLY, _CALL_THROUGH_NEXT_WORD = b"\x67\xe8", b"\xff\x15\x02\0\0\0\xcc\xcc"
_R_X86_64_PC32 = 2

STUB_BYTES, JUMP_BYTES = _STUB.size, 5
# The distance counts from the end of the call, four bytes behind its own place.
HOME_RELOCATIONS = ((len(_CALL_DIRECTLY), _R_X86_64_PC32, -4),)
ROOM_FOR_A_JUMP = {"patchable-function-entry": str(JUMP_BYTES)}
LAZY_FEATURES = ""
EAGER_ATTRIBUTES = EAGER_TYPES = ()
TAKES_ENTRY_AS_ARGUMENT = True


def block(count: int, home_data: bytes, runtime: int | None = None) -> bytes:
    call = _CALL_DIRECTLY if runtime is None else _CALL_THROUGH_NEXT_WORD + runtime.to_bytes(8, "little")
    distances = (-offset_of(number) - 2 * JUMP_BYTES for number in range(count))
    stubs = (_STUB.pack(_JUMP, 0, _CALL, distance, _TRAP * 6) for distance in distances)
    return b"".join([call.ljust(_HOME_BYTES - len(home_data), b"\0"), home_data, *stubs])


def offset_of(number: int) -> int:
    return _HOME_BYTES + number * STUB_BYTES


def number_at(offset: int) -> int:
    return (offset - _HOME_BYTES) // STUB_BYTES
