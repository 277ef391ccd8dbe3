"""The table from indices to functions, blocks, lines and IR. Plain data; `docs/twins.md` has its format."""

import json
import zlib
from typing import Any, NamedTuple, Self

VERSION = 1


class Block(NamedTuple):
    """A basic block of a twinned function."""

    function: str
    name: str
    function_index: int
    block_index: int
    file: str
    line: int
    """Zero without debug info."""
    ir: str
    latches: tuple[int, ...]
    """If it heads a loop, the indices of the blocks that branch back to it."""


class Site(NamedTuple):
    id: int
    kind: str
    is_patchpoint: bool
    is_traced: bool
    function: int
    block: int
    live: list[str]


class Table(NamedTuple):
    control_points: str
    functions: list[list[Block]]
    skipped: dict[str, str]
    sites: list[Site]

    def to_json(self) -> bytes:
        functions = [
            {
                "name": blocks[0].function,
                "blocks": [
                    {"name": b.name, "file": b.file, "line": b.line, "ir": b.ir, "latches": b.latches} for b in blocks
                ],
            }
            for blocks in self.functions
        ]
        rest = {"skipped": self.skipped, "sites": [site._asdict() for site in self.sites]}
        head = {"version": VERSION, "control_points": self.control_points}
        return json.dumps({**head, "functions": functions, **rest}, separators=(",", ":")).encode()

    def pack(self) -> bytes:
        return zlib.compress(self.to_json(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Raises ValueError, LookupError, TypeError or zlib.error for a damaged one."""
        found = json.loads(zlib.decompress(packed))
        functions = [
            [_block(function["name"], index, number, block) for number, block in enumerate(function["blocks"])]
            for index, function in enumerate(found["functions"])
        ]
        return cls(found["control_points"], functions, found["skipped"], [Site(**site) for site in found["sites"]])


def _block(function: str, index: int, number: int, found: dict[str, Any]) -> Block:
    place = found["file"], found["line"]
    return Block(function, found["name"], index, number, *place, found["ir"], tuple(found["latches"]))
