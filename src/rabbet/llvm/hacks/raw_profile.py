"""Rewriting the counts that an instrumented program has written, for the `llvm-profdata` of an older LLVM.

That tool takes only its own version of the raw format. Version 11 differs from 10 by fields for GPUs alone: three
words in the header, and one in each function's record (`InstrProfData.inc`).
"""

import struct

from rabbet.system.errors import RabbetError

_WORD = 8
_HEADER = struct.Struct("<19Q")
_VERSION, _BUILD_IDS, _RECORDS, _UNIFORM = 1, 2, 3, slice(9, 12)
# The name and the hash; the distances to its counters, its uniform counters and its bitmap; and the rest.
_RECORD = struct.Struct("<16s3Q32s")
_OLDER_RECORD = struct.Struct("<16s2Q32s")


def in_version(raw: bytes, wanted: int) -> bytes:
    """`raw` is the file of one program or library."""
    found = int.from_bytes(raw[_WORD * _VERSION :][:4], "little")
    if found == wanted or len(raw) < _HEADER.size:
        return raw
    header = list(_HEADER.unpack_from(raw))
    if (found, wanted) != (11, 10) or header[_UNIFORM.start]:
        raise RabbetError(f"the training run has written counts of version {found}, and llvm-profdata reads {wanted}")
    start = _HEADER.size + header[_BUILD_IDS]
    end = start + header[_RECORDS] * _RECORD.size
    header[_VERSION] -= 1
    del header[_UNIFORM]
    # A distance counts from its own record, and the reader finds that by the record's size.
    records = (
        _OLDER_RECORD.pack(names, *((distance + _WORD * index) % 2**64 for distance in (counters, bitmap)), rest)
        for index, (names, counters, _, bitmap, rest) in enumerate(_RECORD.iter_unpack(raw[start:end]))
    )
    return b"".join([struct.pack(f"<{len(header)}Q", *header), raw[_HEADER.size : start], *records, raw[end:]])
