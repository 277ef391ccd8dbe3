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
_HEAD_BYTES, _LARGEST_SCRIPT = 256, 1 << 16
_NO_SCRIPTS = (".o", ".c", ".cc", ".cpp", ".h", ".bc", ".ll", ".rlib")
_IS_STATIC = dict.fromkeys(("-Bstatic", "-dn", "--static"), True) | dict.fromkeys(("-Bdynamic", "-dy"), False)


def files_on_line(arguments: Sequence[str]) -> list[str]:
    """The inputs that these arguments of clang's or lld's name: directly, by `-l`, or through a linker script.

    The system's own directories are not searched.
    """
    words = [word for argument in arguments for word in (argument.split(",") if argument[:4] == "-Wl," else [argument])]
    words = [_short(word) for before, word in itertools.pairwise(["", *words]) if before != "-o"]
    values = [(word, word[2:] or following) for word, following in itertools.pairwise([*words, ""])]
    directories = [value for word, value in values if word[:2] == "-L"]
    directories += filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))
    is_static, found = "-static" in words or "-static-pie" in words, dict[str, None]()
    pending = values[::-1]
    while pending:
        word, value = pending.pop()
        is_static = _IS_STATIC.get(word, is_static)
        path = _library(value, directories, is_static=is_static) if word[:2] == "-l" else word
        if path not in found and os.path.isfile(path):
            found[path] = None
            pending += ((name, name[2:]) for name in _named_by_script(path, directories))
    return list(found)


def _short(word: str) -> str:
    for long, short in (("--library-path", "-L"), ("--library-directory", "-L"), ("--library", "-l")):
        if word.partition("=")[0] == long:
            return short + word.partition("=")[2]
    return word


def _library(name: str, directories: Sequence[str], *, is_static: bool) -> str:
    """The first that the linker would find, or nothing."""
    names = [name[1:]] if name[:1] == ":" else [f"lib{name}.a"] if is_static else [f"lib{name}.so", f"lib{name}.a"]
    return next(filter(os.path.isfile, itertools.starmap(os.path.join, itertools.product(directories, names))), "")


def _named_by_script(path: str, directories: Sequence[str]) -> list[str]:
    """Each word of a linker script, as each file that it could be. Nothing for any other file."""
    with suppress(OSError):
        if not path.endswith(_NO_SCRIPTS) and os.path.getsize(path) <= _LARGEST_SCRIPT:
            with open(path, "rb") as file:
                text = file.read()
            if b"\0" not in text and (b"INPUT" in text or b"GROUP" in text):
                words = os.fsdecode(text.translate(bytes.maketrans(b'(),"', b"    "))).split()
                return [os.path.join(place, w) for w in words for place in ("", os.path.dirname(path), *directories)]
    return []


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
