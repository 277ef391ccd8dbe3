"""The bitcode among the files that a command line names, and which LLVM it is from. `rabbet-cc` asks this each time."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from rabbet.llvm.hacks import bitstream
from rabbet.system import archives, elf
from rabbet.toolchain.discovery import Origin
from rabbet.toolchain.version import RELEASES

_FAT_SECTION = ".llvm.lto"
_HEAD_BYTES = 256


def files_on_line(arguments: Sequence[str]) -> list[str]:
    """Those that these arguments of clang's or lld's name as inputs, also by `-l` in a directory of `-L`."""
    words = [word for argument in arguments for word in (argument.split(",") if argument[:4] == "-Wl," else [argument])]
    words = [word for before, word in itertools.pairwise(["", *words]) if before != "-o"]
    values = [(word[:2], word[2:] or following) for word, following in itertools.pairwise([*words, ""])]
    directories = [value for flag, value in values if flag == "-L"]
    libraries = [value[1:] if value[:1] == ":" else f"lib{value}.a" for flag, value in values if flag == "-l"]
    found = itertools.starmap(os.path.join, itertools.product(directories, libraries))
    return list(filter(os.path.isfile, dict.fromkeys([*words, *found])))


def bitcode_in(content: bytes) -> bytes:
    """That of a bitcode file or a fat object. Empty for any other file."""
    if bitstream.is_bitcode(content):
        return content
    return content[elf.find_section(content, _FAT_SECTION) or slice(0)] if _FAT_SECTION.encode() in content else b""


def origins_of_files(paths: Iterable[str], *, opens_fat_objects: bool = False) -> Iterator[Origin]:
    """Of bitcode, of the members of archives, and of IR text that is named so. Its tool reports a damaged file."""
    for path in paths:
        limit = -1 if opens_fat_objects or path.endswith(".ll") else _HEAD_BYTES
        with suppress(OSError, ValueError), open(path, "rb") as file:
            if (head := file.read(limit)).startswith((archives.MAGIC, archives.THIN_MAGIC)):
                for name, content in archives.read_members(path, limit):
                    yield from origin_of_bitcode(f"{path}({name})", bitcode_in(content))
            elif path.endswith(".ll") and not bitstream.is_bitcode(head):
                yield from origin_of_text(path, head)
            else:
                yield from origin_of_bitcode(path, bitcode_in(head))


def origin_of_bitcode(name: str, bitcode: bytes) -> Iterator[Origin]:
    """Nothing if it does not say."""
    if bitcode and (major := bitstream.producer_major(bitcode)):
        yield Origin(major, name)


def origin_of_text(name: str, text: bytes) -> Iterator[Origin]:
    """Nothing unless it has a mark of some newer LLVM."""
    for release in RELEASES.values():
        if any(mark in text for mark in release.text_marks):
            yield Origin(release.major, name, is_sure=False)
