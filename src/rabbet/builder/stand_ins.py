"""Stand-ins that keep a part's bytes, and so its cache key, free of what is not the part's own.

Two things would change every part: the suffix of promoted locals, which must differ between the modules of one
program, and the checksum of the source file in the debug info, which changes with any edit. Parts are compiled
with fixed stand-ins, and the real values are written into the objects just before the link.
"""

import re
from collections.abc import Sequence
from mmap import mmap

from rabbet import elf
from rabbet.cache.keys import digest

SUFFIX = ".rabbet.00000.part"
SUFFIX_PATTERN = r"(?:\.direct)?\.rabbet\.\d{5}\.part"
SUFFIX_WILDCARD = "*.rabbet.?????.part"
MOST_MODULES = 100_000

_MD5_BYTES = 16


def hide_checksums(bitcode: bytes, checksums: Sequence[tuple[str, str]]) -> tuple[bytes, bytes]:
    """The bitcode with stand-ins for source checksums; and each stand-in, followed by what it stands for."""
    pairs = b""
    for position, (filename, checksum) in enumerate(checksums):
        spelled = checksum.encode("utf-8", "surrogateescape")
        # If it occurs twice, the program itself may hold it.
        if re.fullmatch(rb"[0-9a-f]{32}", spelled) and bitcode.count(spelled) == 1:
            stand_in = digest("checksum", filename, position)[:_MD5_BYTES]
            bitcode = bitcode.replace(spelled, stand_in.hex().encode())
            pairs += stand_in + bytes.fromhex(checksum)
    return bitcode, pairs


def numbered(symbol: str, module_number: int) -> str:
    """Its name in the link."""
    return symbol.replace(SUFFIX, SUFFIX.replace("00000", f"{module_number:05}"))


def restore(code: bytes, checksum_pairs: bytes, module_number: int) -> bytearray:
    """An object with the real values in place of the stand-ins."""
    image = bytearray(code)
    if module_number and (names := elf.find_section(image, ".strtab")):
        image[names] = image[names].replace(SUFFIX.encode(), numbered(SUFFIX, module_number).encode())
    if checksum_pairs and (lines := elf.find_section(image, ".debug_line")):
        table = image[lines]
        for stand_in, checksum in _paired(checksum_pairs):
            table = table.replace(stand_in, checksum)
        image[lines] = table
    return image


def restore_in_bitcode(bitcode: bytes, checksum_pairs: bytes) -> bytes:
    for stand_in, checksum in _paired(checksum_pairs):
        bitcode = bitcode.replace(stand_in.hex().encode(), checksum.hex().encode())
    return bitcode


def with_original_names(linked: bytes) -> bytes:
    image = bytearray(linked)
    restore_names(image)
    return bytes(image)


def restore_names(linked: bytearray | mmap) -> None:
    """End promoted names before their suffix, now that they are local again, for profilers and backtraces."""
    # With `-ffunction-sections`, sections are named for symbols.
    for names in filter(None, (elf.find_section(linked, table) for table in (".strtab", ".shstrtab"))):
        # Only the first byte changes: another name may share the suffix's tail.
        linked[names] = re.sub(SUFFIX_PATTERN.encode() + b"\0", lambda found: b"\0" + found[0][1:], linked[names])


def without_suffixes(report: bytes) -> bytes:
    """A demangler puts the suffix in brackets."""
    return re.sub(rb" \(%s\)|%s" % ((SUFFIX_PATTERN.encode(),) * 2), b"", report)


def in_promoted_names(listing: bytes, objects: Sequence[bytes | bytearray]) -> bytes:
    """A symbol ordering file, for a link of these objects."""
    names = (name for code in objects for name, _, _ in elf.defined_symbols(bytes(code)))
    promoted = {re.sub(SUFFIX_PATTERN, "", name): name for name in names if ".direct." not in name}
    lines = (line.strip().decode("utf-8", "surrogateescape") for line in listing.split(b"\n"))
    return "\n".join(promoted.get(line, line) for line in lines).encode("utf-8", "surrogateescape")


def _paired(pairs: bytes) -> list[tuple[bytes, bytes]]:
    checksums = [pairs[start : start + _MD5_BYTES] for start in range(0, len(pairs), _MD5_BYTES)]
    return list(zip(checksums[::2], checksums[1::2], strict=True))
