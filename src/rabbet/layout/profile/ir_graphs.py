"""The IR that LLVM's counters have counted, as far as it takes to find their places again after an edit. Plain data."""

import json
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from rabbet.layout.stale.graph import Graph

IN_BLOCK, ON_SELECT = -1, -2
"""The position of a counter that is not on one of its block's edges."""

_SIGNATURES = 3


class IrBlock(NamedTuple):
    """One of a function's blocks. A block that only jumps on counts as a piece of its edge."""

    signatures: tuple[int, ...]
    successors: tuple[int, ...]
    size: int
    is_dead_end: bool
    """It ends in `unreachable`, or handles an exception."""


class IrFunction(NamedTuple):
    """A function, at the point of the pipeline where it gets its counters."""

    name: str
    hash: int
    """These two are what LLVM's profile knows it by."""
    blocks: tuple[IrBlock, ...]
    counters: tuple[tuple[int, ...], ...]
    """For each, its block and its position among the successors."""
    sites: tuple[tuple[int, ...], ...]
    """For each kind of value that is profiled, the block of each site."""
    calls: tuple[tuple[int, str], ...] = ()
    """Blocks and their callees. A profile keeps none."""
    weight: int = 0
    """In a profile, how many instructions it has run."""

    @classmethod
    def from_json(cls, found: list[Any]) -> Self:
        name, hash_, listed, counters, sites, calls, weight = found
        blocks = tuple(IrBlock(_numbers(a), _numbers(b), int(size), bool(dead)) for a, b, size, dead in listed)
        counters, sites = tuple(map(_numbers, counters)), tuple(map(_numbers, sites))
        named = [*(target for block in blocks for target in block.successors), *(b for each in sites for b in each)]
        if not all(0 <= block < len(blocks) for block in named) or {len(each.signatures) for each in blocks} != {
            _SIGNATURES
        }:
            raise ValueError
        if not all(block >= 0 and ON_SELECT <= at < len(blocks[block].successors) for block, at in counters):
            raise ValueError
        return cls(str(name), int(hash_), blocks, counters, sites, tuple(map(tuple, calls)), int(weight))

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.hash

    @property
    def graph(self) -> Graph:
        return Graph([block.signatures for block in self.blocks], [block.successors for block in self.blocks])


class IrModule(NamedTuple):
    """The functions of one module. In a profile, only those that have run."""

    digest: str
    """Of its bitcode and the optimizer's flags. While that stays the same, there is nothing to match."""
    functions: tuple[IrFunction, ...]


def pack(modules: Iterable[IrModule]) -> bytes:
    return zlib.compress(json.dumps(list(modules), separators=(",", ":")).encode())


def unpack(packed: bytes) -> list[IrModule]:
    found = json.loads(zlib.decompress(packed))
    return [IrModule(str(digest), tuple(map(IrFunction.from_json, functions))) for digest, functions in found]


def _numbers(found: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(int, found))
