"""The counters that `runtimes/live_counts.h` keeps in a profile: a description of each program, and its slots."""

import array
import enum
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from rabbet.system.errors import warn

_REGIONS, _ID_BYTES, _LONGEST_PATH = 3, 8, 4096
_DESCRIPTION = struct.Struct("<8xQ12q")
_DEFAULT_PATH = b"rabbet.profile\0<the default path>".ljust(_LONGEST_PATH, b"\0")
_FULL = 0.9


class Counted(enum.Enum):
    """Which counters a program has."""

    BLOCKS = 1
    IR = 2


class Span(NamedTuple):
    """A part of a program's memory. Its address counts from the program's ELF header."""

    address: int
    content: bytes


class LiveProgram(NamedTuple):
    """A program or library, with the counts of all its processes added up."""

    counted: Counted
    regions: list[Span]
    """The counters."""
    pieces: list[Span]
    """The tables that say what those mean."""
    pairs: Counter[int]
    """The hash table of indirect calls."""


def with_default_path(image: bytes, path: bytes) -> bytes:
    """An instrumented program that counts into this file unless `RABBET_PROFILE` names another."""
    return image.replace(_DEFAULT_PATH, path[: _LONGEST_PATH - 1].ljust(_LONGEST_PATH, b"\0"))


def read_live_programs(programs: Sequence[memoryview], slots: Sequence[memoryview]) -> Iterator[LiveProgram]:
    """Both are payloads of sections. Raises ValueError or struct.error if one is damaged."""
    for program in programs:
        counted, *numbers = _DESCRIPTION.unpack_from(program)
        spans = list(zip(numbers[::2], numbers[1::2], strict=True))
        sizes = [size for _, size in spans[:_REGIONS]]
        own = (slot[-sum(sizes) :] for slot in slots if slot[:_ID_BYTES] == program[:_ID_BYTES])
        if by_region := list(zip(*(_cut(slot, sizes) for slot in own), strict=True)):
            regions = [Span(address, _added(each)) for (address, _), each in zip(spans, by_region[:-1], strict=False)]
            contents = _cut(program[_DESCRIPTION.size :], [size for _, size in spans[_REGIONS:]])
            pieces = [Span(address, bytes(each)) for (address, _), each in zip(spans[_REGIONS:], contents, strict=True)]
            yield LiveProgram(Counted(counted), regions, pieces, _pairs_in(by_region[-1]))


def _cut(content: memoryview, sizes: Sequence[int]) -> Iterator[memoryview]:
    for size in sizes:
        if not 0 <= size <= len(content):
            raise ValueError
        yield content[:size]
        content = content[size + -size % 8 :]


def _added(regions: Sequence[memoryview]) -> bytes:
    """No counter overflows into the next, so each region can be added as one number."""
    return sum(int.from_bytes(region, "little") for region in regions).to_bytes(len(regions[0]), "little")


def _pairs_in(tables: Sequence[memoryview]) -> Counter[int]:
    pairs, is_full = Counter[int](), False
    for words in (array.array("Q", bytes(table)) for table in tables):
        keys = words[::2]
        is_full |= len(keys) - keys.count(0) > _FULL * len(keys)
        for key, count in compress(zip(keys, words[1::2], strict=True), keys):
            pairs[key] += count
    if is_full:
        warn("the profile's table of indirect calls is full, so some of those are missing; all blocks are counted")
    return pairs
