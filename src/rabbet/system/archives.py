"""Reading and writing static archives, as GNU ar and llvm-ar lay them out on Linux."""

import itertools
import os
from collections.abc import Iterable, Sequence
from typing import BinaryIO, NamedTuple

MAGIC, THIN_MAGIC = b"!<arch>\n", b"!<thin>\n"

_HEADER_BYTES = 60
_LONG_NAMES, _INDEXES = b"//", (b"/", b"/SYM64/", b"__.SYMDEF", b"__.SYMDEF SORTED")
_BSD_NAME = b"#1/"


class Member(NamedTuple):
    """One file in an archive."""

    name: str
    content: bytes


def is_archive(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(MAGIC)) in (MAGIC, THIN_MAGIC)


def is_thin(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(len(THIN_MAGIC)) == THIN_MAGIC


def indexed_symbols(path: str) -> set[bytes] | None:
    """What its members define. None if it has members and no index of the usual kind."""
    with open(path, "rb") as archive:
        header = archive.read(len(MAGIC) + _HEADER_BYTES)[len(MAGIC) :]
        if header[:16].rstrip() != _INDEXES[0]:
            return None if header else set()
        index = archive.read(int(header[48:58]))
    return set(index[4 + 4 * int.from_bytes(index[:4]) :].split(b"\0"))


def first_member(archive: BinaryIO) -> bytes:
    """Its first bytes. Empty for a thin or a damaged archive."""
    is_whole = archive.read(len(MAGIC)) == MAGIC
    while is_whole and (header := archive.read(_HEADER_BYTES))[48:58].strip().isdigit():
        if header[:16].rstrip() not in (_LONG_NAMES, *_INDEXES):
            return archive.read(_HEADER_BYTES)
        archive.seek((size := int(header[48:58])) + size % 2, os.SEEK_CUR)
    return b""


def read_members(path: str, limit: int = -1) -> list[Member]:
    """Raises ValueError for a damaged archive. With a limit, only about so many bytes of each member are read."""
    members, long_names = [], b""
    with open(path, "rb") as archive:
        has_paths = archive.read(len(MAGIC)) == THIN_MAGIC
        while header := archive.read(_HEADER_BYTES):
            name, size = header[:16].rstrip(), int(header[48:58])
            is_elsewhere = has_paths and name not in (_LONG_NAMES, *_INDEXES)
            wanted = size if limit < 0 or name == _LONG_NAMES else min(size, limit + _HEADER_BYTES)
            content = b"" if is_elsewhere else archive.read(wanted)
            archive.seek(0 if is_elsewhere else size + size % 2 - wanted, os.SEEK_CUR)
            if name == _LONG_NAMES:
                long_names = content
                continue
            if name.startswith(_BSD_NAME):
                length = int(name.removeprefix(_BSD_NAME))
                name, content = content[:length].rstrip(b"\0"), content[length:]
            if name in _INDEXES:
                continue
            if name.startswith(b"/"):
                # In a thin archive, GNU ar may leave the end of a short name behind the offset.
                start = int(name[1:].split()[0].rstrip(b"/"))
                name = long_names[start : long_names.index(b"\n", start)]
            spelled = os.fsdecode(name.removesuffix(b"/"))
            if is_elsewhere:
                with open(os.path.join(os.path.dirname(path), spelled), "rb") as file:
                    content = file.read(limit)
            members.append(Member(spelled, content))
    return members


def pack(members: Iterable[Member], symbols: Sequence[Sequence[bytes]] = ()) -> bytes:
    """With an index, if the symbols that each member defines are given. lld needs none."""
    long_names, entries = b"", []
    for name, content in members:
        entries.append(_entry(b"/%d" % len(long_names), content))
        long_names += os.fsencode(name) + b"/\n"
    table = _entry(_LONG_NAMES, long_names)
    if not symbols:
        return b"".join([MAGIC, table, *entries])
    names = [name + b"\0" for defined in symbols for name in defined]
    first = len(MAGIC) + len(_entry(_INDEXES[0], bytes(4 + 4 * len(names)) + b"".join(names))) + len(table)
    starts = itertools.accumulate(map(len, entries), initial=first)
    places = (start.to_bytes(4) * len(defined) for start, defined in zip(starts, symbols, strict=False))
    return b"".join([MAGIC, _entry(_INDEXES[0], b"".join([len(names).to_bytes(4), *places, *names])), table, *entries])


def _entry(name: bytes, content: bytes) -> bytes:
    header = b"%-16s%-12d%-6d%-6d%-8d%-10d`\n" % (name, 0, 0, 0, 644, len(content))
    return header + content + b"\n" * (len(content) % 2)
