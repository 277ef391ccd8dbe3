"""The names of locals that a cut has promoted, from the cut to the linked program.

Their suffix must differ between the modules of one program, yet stay out of each part's cache key. So parts are
compiled with a fixed one. The module's number goes into the objects just before the link. After it, the suffix comes
off.
"""

import re
import zlib
from collections.abc import Iterable, Sequence
from mmap import mmap

from rabbet.system import elf
from rabbet.system.files import is_plain_file

SUFFIX = ".rabbet.00000.part"
SUFFIX_PATTERN = r"\.(?:direct\.)?(?:input[0-9a-f]{8}\.)?rabbet\.\d{5}\.part"
SUFFIX_WILDCARD = "*.rabbet.?????.part"
MOST_MODULES = 100_000

# A layout names the further pieces of a function after it.
_TO_THE_END = SUFFIX_PATTERN.encode() + rb"((?:\.cold|\.__part\.\d+)?\0)"


def suffixes_of_inputs(source_filenames: Iterable[bytes]) -> list[str]:
    """LTO's inputs share one number, and tell their locals apart by a tag that is the same in every program."""
    tags: dict[int, None] = {}
    for tag in (zlib.crc32(name.rpartition(b"/")[2]) for name in source_filenames):
        while tag in tags:
            tag = zlib.crc32(b"next", tag)
        tags[tag] = None
    return [f".input{tag:08x}{SUFFIX}" for tag in tags]


def numbered(symbol: str, module_number: int) -> str:
    """Its name in the link."""
    return symbol.replace(SUFFIX, SUFFIX.replace("00000", f"{module_number:05}"))


def with_module_number(code: bytes, module_number: int) -> bytearray:
    image = bytearray(code)
    if module_number and (names := elf.find_section(image, ".strtab")):
        image[names] = image[names].replace(SUFFIX.encode(), numbered(SUFFIX, module_number).encode())
    return image


def with_original_names(linked: bytes) -> bytes:
    image = bytearray(linked)
    restore_names(image)
    return bytes(image)


def restore_names(linked: bytearray | mmap) -> None:
    """End promoted names before their suffix, now that they are local again, for profilers and backtraces."""
    # With `-ffunction-sections`, sections are named for symbols.
    for names in filter(None, (elf.find_section(linked, table) for table in (".strtab", ".shstrtab"))):
        # Only the first bytes change: another name may share the suffix's tail.
        linked[names] = re.sub(_TO_THE_END, lambda found: found[1] + found[0][len(found[1]) :], linked[names])


def restore_names_in_file(path: str) -> None:
    if is_plain_file(path):
        with open(path, "r+b") as file, mmap(file.fileno(), 0) as image:
            restore_names(image)


def without_suffixes(report: bytes) -> bytes:
    """A demangler puts the suffix in brackets."""
    return re.sub(rb" \(%s\)|%s" % ((SUFFIX_PATTERN.encode(),) * 2), b"", report)


def in_promoted_names(listing: bytes, objects: Sequence[bytes | bytearray]) -> bytes:
    """A symbol ordering file, for a link of these objects."""
    names = (name for code in objects for name, _, _ in elf.defined_symbols(bytes(code)))
    promoted = {re.sub(SUFFIX_PATTERN, "", name): name for name in names if ".direct." not in name}
    lines = (line.strip().decode("utf-8", "surrogateescape") for line in listing.split(b"\n"))
    return "\n".join(promoted.get(line, line) for line in lines).encode("utf-8", "surrogateescape")
