"""Stand-ins for the checksums of source files in debug info, which any edit would change in every part.

The C API cannot set a checksum. But bitcode holds it as plain text, and `.debug_line` as plain bytes, so both can be
patched in place. Parts are compiled with fixed stand-ins, and the real values go into the objects just before the link.
A module's *pairs* are each of its stand-ins, followed by what that stands for.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rabbet.system import elf

_MD5_BYTES, _MD5_DIGITS = 16, 32
# Every stand-in starts with this, so that one search finds them all.
_MARK = bytes.fromhex("5eb0a4d1")
_STAND_IN = re.compile(b"(?s)%s(?=(.{%d}))" % (re.escape(_MARK), _MD5_BYTES - len(_MARK)))
_DIGITS = re.compile(b"[0-9a-f]{%d,}" % _MD5_DIGITS)
# For so few, a search for each is quicker than one for all that looks like a checksum.
_FEW = 4


def is_stand_in(checksum: str) -> bool:
    return checksum.startswith(_MARK.hex())


def places_of(bitcode: bytes, checksums: Iterable[str]) -> dict[str, list[int]]:
    """Where each of them stands. Those that do not are left out."""
    wanted = {checksum.encode("utf-8", "surrogateescape"): checksum for checksum in checksums}
    if len(wanted) <= _FEW:
        starts = (found.start() for each in wanted for found in re.finditer(re.escape(each), bitcode))
    else:
        runs = _DIGITS.finditer(bitcode)
        starts = (start for run in runs for start in range(run.start(), run.end() - _MD5_DIGITS + 1))
    places: dict[str, list[int]] = {}
    for start in starts:
        if checksum := wanted.get(bitcode[start : start + _MD5_DIGITS]):
            places.setdefault(checksum, []).append(start)
    return places


def hide_checksums(bitcode: bytes, checksums: Sequence[tuple[str, str]]) -> tuple[bytes, bytes]:
    """The bitcode with stand-ins for the checksums of these files, and its pairs."""
    places = places_of(bitcode, (checksum for _, checksum in checksums))
    # If one occurs twice, the program itself may hold it.
    once = [(places[checksum][0], name) for name, checksum in checksums if len(places.get(checksum, ())) == 1]
    return hide_at(bitcode, [(start, ascii(name).encode()) for start, name in once])


def hide_at(bitcode: bytes, files: Sequence[tuple[int, bytes]]) -> tuple[bytes, bytes]:
    """Like `hide_checksums`, given the place of each checksum and the path of its file."""
    if not files:
        return bitcode, b""
    image, pairs, namesakes = bytearray(bitcode), bytearray(), Counter[bytes]()
    for start, path in files:
        place = slice(start, start + _MD5_DIGITS)
        # Files with the same content share the text of their checksum.
        if image[place] == bitcode[place] and _DIGITS.fullmatch(bitcode[place]):
            stand_in = (_MARK + hashlib.sha256(b"%d %s" % (namesakes[path], path)).digest())[:_MD5_BYTES]
            namesakes[path] += 1
            image[place] = stand_in.hex().encode()
            pairs += stand_in + bytes.fromhex(bitcode[place].decode())
    return bytes(image), bytes(pairs)


def by_stand_in(pairs: bytes) -> dict[bytes, bytes]:
    checksums = [pairs[start : start + _MD5_BYTES] for start in range(0, len(pairs), _MD5_BYTES)]
    return dict(zip(checksums[::2], checksums[1::2], strict=True))


def restore_in_object(image: bytearray, pairs: bytes) -> None:
    if pairs and (lines := elf.find_section(image, ".debug_line")):
        image[lines] = restore_in_table(bytes(image[lines]), [by_stand_in(pairs)])


def restore_in_table(table: bytes, modules: Sequence[Mapping[bytes, bytes]]) -> bytearray:
    """For the content of `.debug_line`, with the checksums of each module that it may draw on."""
    restored = bytearray(table)
    for found in _STAND_IN.finditer(table):
        stand_in = _MARK + found[1]
        if checksum := next((each[stand_in] for each in modules if stand_in in each), None):
            restored[found.start() : found.end(1)] = checksum
    return restored


def restore_in_bitcode(bitcode: bytes, pairs: bytes) -> bytes:
    real = {stand_in.hex(): checksum.hex().encode() for stand_in, checksum in by_stand_in(pairs).items()}
    image = bytearray(bitcode)
    for stand_in, starts in places_of(bitcode, real).items():
        for start in starts:
            image[start : start + _MD5_DIGITS] = real[stand_in]
    return bytes(image)
