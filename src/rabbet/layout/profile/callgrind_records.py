"""Reading the output of `valgrind --tool=callgrind --cache-sim=yes --dump-instr=yes`, by its "Format Specification"."""

import os
import re
from collections import Counter
from typing import NamedTuple, Self

from rabbet.system.errors import RabbetError

COMMAND = "valgrind --tool=callgrind --cache-sim=yes --dump-instr=yes"

_OBJECT = re.compile(r"(c?)ob=(\(\d+\))? ?(.*)")
_EVENTS = ("Ir", "ILmr", "DLmr", "DLmw")


class Simulation(NamedTuple):
    """By the addresses of one binary, as it was linked. The misses are those of the cache's last level."""

    runs: Counter[int]
    data_misses: Counter[int]
    code_misses: Counter[int]
    calls: Counter[tuple[int, int]]
    """Within the binary, from an instruction to a function."""

    @classmethod
    def empty(cls) -> Self:
        return cls(Counter(), Counter(), Counter(), Counter())


def is_callgrinds(content: bytes) -> bool:
    return content.startswith(b"# callgrind format") or b"\ncreator: callgrind" in content[:200]


def read_simulation(path: str, content: bytes, binary: str) -> tuple[Simulation, int]:
    """Also gives the number of instructions that the whole process has run."""
    try:
        found = _by_object(path, os.fsdecode(content).splitlines())
    except (ValueError, LookupError):
        raise RabbetError(f"{path}: callgrind's output is truncated or damaged; record it again") from None
    real = os.path.realpath(binary)
    namesakes = (name for name in found if os.path.basename(name) == os.path.basename(real))
    own = found.get(real if real in found else next(namesakes, "")) or Simulation.empty()
    return own, sum(each.runs.total() for each in found.values())


def _by_object(path: str, lines: list[str]) -> dict[str, Simulation]:
    positions, events = (next((s.split()[1:] for s in lines if s.startswith(k)), []) for k in ("positions:", "events:"))
    if positions[:1] != ["instr"] or not set(_EVENTS) <= set(events):
        raise RabbetError(f"{path}: it has no cache misses by instruction; record them with `{COMMAND}`")
    if not any(line.startswith("totals:") for line in lines[-5:]):
        raise ValueError
    columns = [len(positions) + events.index(event) for event in _EVENTS]
    found, names = {"?": Simulation.empty()}, dict[str, str]()
    own = callees = found["?"]
    address, call = 0, list[str]()
    for line in lines:
        if line[:1].isdigit() or line.startswith(("+", "-", "*")):
            words = line.split()
            before, address = address, _position(words[0], address)
            # A call's line has all that the callee has cost, which its own lines have too.
            if not call:
                runs, fetches, reads, writes = (int(words[column]) if column < len(words) else 0 for column in columns)
                own.runs[address] += runs
                own.code_misses[address] += fetches
                own.data_misses[address] += reads + writes
            elif callees is own:
                own.calls[address, _position(call[1], before)] += int(call[0])
            callees, call = own, []
        elif line.startswith("calls="):
            call = line.removeprefix("calls=").split()
        elif named := _OBJECT.fullmatch(line):
            is_callees, number, name = named.groups()
            callees = found.setdefault(names.setdefault(number, name) if number else name, Simulation.empty())
            own = own if is_callees else callees
    return found


def _position(spelled: str, last: int) -> int:
    return last if spelled == "*" else int(spelled, 0) + (last if spelled[0] in "+-" else 0)
