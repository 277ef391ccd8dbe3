"""`Stubs` for AArch64. `include/arch_first_call.h` is where they lead.

A function's address is its stub's, for good. A block of stubs starts with their home:

    home:  br   x16, to __rabbet_first_call     and then, as data, how to reach the server
           16 bytes of room                     for a long jump, if the code lies beyond the 128 MiB of a `b`
    stub:  nop                                  becomes a `b` to the function's code, or to that long jump
           adr  x17, stub
           b    home
           .word home - stub

x16 and x17 are free at any call. Of the instructions that another thread may be running, the architecture lets only a
few be changed, `nop` and `b` among them.
"""

import struct

_HOME_BYTES, _ROOM_BYTES = 96, 16
_STUB = struct.Struct(f"<{_ROOM_BYTES}x3Ii")
_NOP, _ADR_X17_BACK, _B, _BR_X16 = 0xD503201F, 0x10FFFFF1, 0x14000000, 0xD61F0200
_ADRP_X16, _ADD_TO_X16, _LDR_X16_BEHIND_NEXT = 0x90000010, 0x91000210, 0x58000050
_R_AARCH64_ADR_PREL_PG_HI21, _R_AARCH64_ADD_ABS_LO12_NC = 275, 277

STUB_BYTES, JUMP_BYTES = _STUB.size, 4
# Not a `b`: a linker's thunk for it could use x17.
HOME_RELOCATIONS = ((0, _R_AARCH64_ADR_PREL_PG_HI21, 0), (4, _R_AARCH64_ADD_ABS_LO12_NC, 0))
# One word more than a stub's room, since the long jump's address must be aligned and a function need not be.
ROOM_FOR_A_JUMP = {"patchable-function-entry": "1", "patchable-function-prefix": str(_ROOM_BYTES // 4 + 1)}
LAZY_FEATURES = "-outline-atomics"
# Any system call ends SME's streaming mode, and cuts SVE's registers down to 128 bits.
EAGER_ATTRIBUTES, EAGER_TYPES = ("aarch64_",), ("vscale", "aarch64.svcount")
TAKES_ENTRY_AS_ARGUMENT = False


def block(count: int, home_data: bytes, runtime: int | None = None) -> bytes:
    if runtime is None:
        jump = struct.pack("<3I", _ADRP_X16, _ADD_TO_X16, _BR_X16)
    else:
        jump = struct.pack("<2IQ", _LDR_X16_BEHIND_NEXT, _BR_X16, runtime)
    offsets = map(offset_of, range(count))
    stubs = (_STUB.pack(_NOP, _ADR_X17_BACK, _B | -(offset + 8) // 4 % (1 << 26), -offset) for offset in offsets)
    return b"".join([jump.ljust(_HOME_BYTES - len(home_data), b"\0"), home_data, *stubs, bytes(_ROOM_BYTES)])


def offset_of(number: int) -> int:
    return _HOME_BYTES + _ROOM_BYTES + number * STUB_BYTES


def number_at(offset: int) -> int:
    return (offset - _HOME_BYTES) // STUB_BYTES
