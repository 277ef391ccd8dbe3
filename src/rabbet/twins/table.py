"""The table from indices to functions, blocks, lines and IR. Plain data; `docs/twins.md` has its format."""

import base64
import json
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

VERSION = 2
PREFIX = "__rabbet_trace_"
"""Of the symbols that twinning adds."""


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
    module: bytes = b""
    """The bitcode that the blocks are of, without debug info. This and all that follows is new in version 2."""
    symbols: Sequence[str] = ()
    """Each function's name in that module."""
    link_prefix: str = ""
    link_names: Sequence[str] = ()
    """The local and hidden symbols that the program exports too, behind the prefix."""
    points: Sequence[tuple[int, int]] = ()
    """For each control point with a location: its function's index, and its number there."""
    followed: Sequence[str] = ()
    """The functions that compiled code may inline."""
    pure: Sequence[str] = ()

    def pack(self) -> bytes:
        """As compressed JSON, which is how a twinned module and a trace hold it."""
        functions = [{"name": each[0].function, "blocks": list(map(_as_json, each))} for each in self.functions]
        sites = [site._asdict() for site in self.sites]
        table = {"version": VERSION, **self._asdict(), "functions": functions, "sites": sites}
        table["module"] = base64.b64encode(self.module).decode()
        return zlib.compress(json.dumps(table, separators=(",", ":")).encode(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        """Raises ValueError, LookupError, TypeError or zlib.error for a damaged one."""
        found = json.loads(zlib.decompress(packed))
        functions = [
            [_block(function["name"], index, number, block) for number, block in enumerate(function["blocks"])]
            for index, function in enumerate(found["functions"])
        ]
        table = cls(found["control_points"], functions, found["skipped"], [MapSite(**site) for site in found["sites"]])
        if found["version"] == 1:
            return table
        return table._replace(
            module=base64.b64decode(found["module"]),
            symbols=tuple(found["symbols"]),
            link_prefix=found["link_prefix"],
            link_names=tuple(found["link_names"]),
            points=tuple((function, number) for function, number in found["points"]),
            followed=tuple(found["followed"]),
            pure=tuple(found["pure"]),
        )


def _as_json(block: Block) -> dict[str, Any]:
    return {"name": block.name, "file": block.file, "line": block.line, "ir": block.ir, "latches": block.latches}


def _block(function: str, index: int, number: int, found: dict[str, Any]) -> Block:
    place = found["file"], found["line"]
    return Block(function, found["name"], index, number, *place, found["ir"], tuple(found["latches"]))
