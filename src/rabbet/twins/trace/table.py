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


class MapSite(NamedTuple):
    """A patchpoint or a stack map: its ID, the indices of its function and block, and the names of its live values."""

    id: int
    kind: str
    is_patchpoint: bool
    is_traced: bool
    function: int
    block: int
    live: list[str]


class Table(NamedTuple):
    """Describes one twinned module: each function's blocks, the reason for each function that was skipped, and the
    sites.
    """

    control_points: str
    functions: list[list[Block]]
    skipped: dict[str, str]
    sites: list[MapSite]

    def pack(self) -> bytes:
        """As compressed JSON, which is how a twinned module and a trace hold it."""
        functions = [{"name": each[0].function, "blocks": list(map(_as_json, each))} for each in self.functions]
        sites = [site._asdict() for site in self.sites]
        table = {"version": VERSION, **self._asdict(), "functions": functions, "sites": sites}
        return zlib.compress(json.dumps(table, separators=(",", ":")).encode(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Raises ValueError, LookupError, TypeError or zlib.error for a damaged one."""
        found = json.loads(zlib.decompress(packed))
        functions = [
            [_block(function["name"], index, number, block) for number, block in enumerate(function["blocks"])]
            for index, function in enumerate(found["functions"])
        ]
        return cls(found["control_points"], functions, found["skipped"], [MapSite(**site) for site in found["sites"]])


def _as_json(block: Block) -> dict[str, Any]:
    return {"name": block.name, "file": block.file, "line": block.line, "ir": block.ir, "latches": block.latches}


def _block(function: str, index: int, number: int, found: dict[str, Any]) -> Block:
    place = found["file"], found["line"]
    return Block(function, found["name"], index, number, *place, found["ir"], tuple(found["latches"]))
