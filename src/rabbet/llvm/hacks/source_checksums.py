"""Stand-ins for the checksums of source files in debug info, which any edit would change in every part.

The C API cannot set a checksum. But bitcode holds it as plain text, and `.debug_line` as plain bytes, so both can be
patched in place. Parts are compiled with fixed stand-ins, and the real values go into the objects just before the link.
"""

import hashlib
import re
from collections.abc import Sequence

from rabbet.system import elf

_MD5_BYTES = 16


def hide_checksums(bitcode: bytes, checksums: Sequence[tuple[str, str]]) -> tuple[bytes, bytes]:
    """The bitcode with stand-ins for source checksums; and each stand-in, followed by what it stands for."""
    pairs = b""
    for position, (filename, checksum) in enumerate(checksums):
        spelled = checksum.encode("utf-8", "surrogateescape")
        # If it occurs twice, the program itself may hold it.
        if re.fullmatch(rb"[0-9a-f]{32}", spelled) and bitcode.count(spelled) == 1:
            stand_in = hashlib.sha256(f"{position} {filename!a}".encode()).digest()[:_MD5_BYTES]
            bitcode = bitcode.replace(spelled, stand_in.hex().encode())
            pairs += stand_in + bytes.fromhex(checksum)
    return bitcode, pairs


def restore_in_object(image: bytearray, checksum_pairs: bytes) -> None:
    if checksum_pairs and (lines := elf.find_section(image, ".debug_line")):
        table = image[lines]
        for stand_in, checksum in _paired(checksum_pairs):
            table = table.replace(stand_in, checksum)
        image[lines] = table


def restore_in_bitcode(bitcode: bytes, checksum_pairs: bytes) -> bytes:
    for stand_in, checksum in _paired(checksum_pairs):
        bitcode = bitcode.replace(stand_in.hex().encode(), checksum.hex().encode())
    return bitcode


def _paired(pairs: bytes) -> list[tuple[bytes, bytes]]:
    checksums = [pairs[start : start + _MD5_BYTES] for start in range(0, len(pairs), _MD5_BYTES)]
    return list(zip(checksums[::2], checksums[1::2], strict=True))
