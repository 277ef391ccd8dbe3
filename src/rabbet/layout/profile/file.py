"""A profile, and its file. `docs/tuning.md` has the format; `runtimes/live_counts.h` writes it too."""

import copy
import json
import os
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Self

from rabbet.layout.profile import ir_graphs
from rabbet.layout.profile.counters import tally, tally_live
from rabbet.layout.profile.counts import FunctionCounts, Key, ProfiledBlock
from rabbet.layout.profile.live import Counted, LiveProgram, read_live_programs
from rabbet.layout.profile.misses import Miss, added_up
from rabbet.layout.profile.times import Times
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError, cannot
from rabbet.system.files import write_file

VERSION = 2

_MAGIC = b"RABBET PROFILE "
_HEAD = _MAGIC + b"%d" % VERSION
_SECTION = struct.Struct("<8sQ")
_OLDER_HEAD = _MAGIC + b"1"
_COUNTERS, _COUNTS, _IR, _END = (tag.ljust(8, b"\0") for tag in (b"counters", b"counts", b"ir", b"end"))
_PROGRAM, _SLOT, _TIMES, _NAMES = (tag.ljust(8, b"\0") for tag in (b"program", b"slot", b"times", b"names"))
_GRAPHS, _OWNERS, _MISSES = (tag.ljust(8, b"\0") for tag in (b"graphs", b"owners", b"misses"))
_LEAST_SHARE_IN_COMMON = 0.1
_MOST_WEIGHT = 1e12

Sections = list[tuple[bytes, memoryview]]
"""Each one's tag and payload."""


class Owned(NamedTuple):
    """The part of a profile that is of one program or library."""

    modules: list[str]
    """By their digests."""
    functions: list[str]
    """Those that have run, by their fingerprints."""


class Profile:
    """How often the blocks of a program have run. It knows each function by its name and its machine code's graph."""

    def __init__(self, functions: Iterable[FunctionCounts], sources: Iterable[str], ir_counts: bytes = b"") -> None:
        self.functions: dict[Key, FunctionCounts] = {}
        for counts in functions:
            known = self.functions.get(counts.key)
            self.functions[counts.key] = known.plus(counts) if known else counts
        self.sources = sorted(set(sources))
        """What it was made from: `counters`, `branches`, `samples` or `misses`."""
        self.ir_counts = ir_counts
        """LLVM's own profile, which the program was optimized with before it was counted."""
        self.ir_modules: list[ir_graphs.IrModule] = []
        """What those counts are of."""
        self.misses: list[Miss] = []
        """The instructions that have missed a cache."""
        self.owners: dict[str, Owned] = {}
        """By the names in `programs`."""
        self.programs: list[str] = []
        """From `tune --build`: the names of the programs and libraries that have trained."""
        self.times: Times | None = None
        """What `tune` has measured with it."""

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        with _sections_of(as_text("path", path)) as sections:
            return cls._parse(sections)

    @classmethod
    def from_perf(cls, records: str | os.PathLike[str], binary: str | os.PathLike[str]) -> Self:
        """`records` is perf's file or the text of `perf script`, for a `binary` that was built with an address map."""
        from rabbet.layout.profile.perf_import import import_records

        functions, source = import_records(as_text("records", records), as_text("binary", binary))
        return cls(functions, [source])

    @classmethod
    def from_misses(cls, records: str | os.PathLike[str], binary: str | os.PathLike[str]) -> Self:
        """`records` is callgrind's output, or perf's samples of cache misses. `binary` may also be a tuned one."""
        from rabbet.layout.profile.miss_import import import_misses

        profile = cls([], ["misses"])
        profile.misses = import_misses(as_text("records", records), as_text("binary", binary))
        return profile

    @classmethod
    def merge(cls, profiles: Sequence["Profile"], weights: Sequence[float] | None = None) -> Self:
        """Add profiles up, each times its weight."""
        weights = [1] * len(profiles) if weights is None else weights
        if not profiles or len(weights) != len(profiles):
            raise UsageError("give at least one profile, and one weight for each")
        if not all(isinstance(weight, int | float) and 0 < weight <= _MOST_WEIGHT for weight in weights):
            raise UsageError(f"weights must be positive numbers up to {_MOST_WEIGHT:g}, not {list(weights)}")
        _check_related(profiles)
        counted = [profile for profile in profiles if profile.functions] or profiles
        if len({profile.ir_counts for profile in counted}) > 1:
            raise RabbetError(
                "these profiles are of builds that were optimized with different counts, and so of different code; "
                "tune once, with a training command that runs all the workloads"
            )
        pairs = zip(profiles, weights, strict=True)
        scaled = (each.cleared().plus(each, weight) for one, weight in pairs for each in one.functions.values())
        merged = cls(scaled, (source for profile in profiles for source in profile.sources), counted[0].ir_counts)
        merged.ir_modules, merged.owners = counted[0].ir_modules, counted[0].owners
        merged.misses = added_up(
            (miss, weight) for one, weight in zip(profiles, weights, strict=True) for miss in one.misses
        )
        merged.programs = sorted({name for profile in profiles for name in profile.programs})
        return merged

    def save(self, path: str | os.PathLike[str]) -> None:
        functions = [_as_json(counts) for counts in self.functions.values()]
        sections = [(_COUNTS, zlib.compress(json.dumps({"sources": self.sources, "functions": functions}).encode()))]
        if self.ir_counts:
            sections.append((_IR, self.ir_counts))
        if self.ir_modules:
            sections.append((_GRAPHS, ir_graphs.pack(self.ir_modules)))
        if self.owners:
            sections.append((_OWNERS, zlib.compress(json.dumps(self.owners).encode())))
        if self.misses:
            sections.append((_MISSES, json.dumps(self.misses).encode()))
        if self.programs:
            sections.append((_NAMES, json.dumps(self.programs).encode()))
        if self.times:
            sections.append((_TIMES, json.dumps(self.times._asdict()).encode()))
        sections.append((_END, b""))
        packed = (_SECTION.pack(tag, len(body)) + body + bytes(-len(body) % 8) for tag, body in sections)
        write_file(as_text("path", path), b"".join([_HEAD, *packed]))

    def hottest(self) -> list[FunctionCounts]:
        """The functions that have run."""
        return sorted((counts for counts in self.functions.values() if counts.runs), key=lambda counts: -counts.heat)

    def __repr__(self) -> str:
        return f"<Profile: {len(self.hottest())} of {len(self.functions)} functions have run>"

    @classmethod
    def _parse(cls, sections: Sections) -> Self:
        functions, sources, others = [], [], {}
        for program in _live_programs(sections, Counted.BLOCKS):
            functions += tally_live(program)
            sources.append("counters")
        for tag, body in ((tag, bytes(body)) for tag, body in sections if tag not in (_PROGRAM, _SLOT)):
            if tag == _COUNTERS:
                functions += tally(body)
                sources.append("counters")
            elif tag == _COUNTS:
                found = json.loads(zlib.decompress(body))
                functions += map(_from_json, found["functions"])
                sources += map(str, found["sources"])
            else:
                others[tag] = body
        profile = cls(functions, sources)
        for tag, body in others.items():
            profile._take_section(tag, body)
        return profile

    def _take_section(self, tag: bytes, body: bytes) -> None:
        if tag == _IR:
            self.ir_counts = body
        elif tag == _GRAPHS:
            self.ir_modules = ir_graphs.unpack(body)
        elif tag == _TIMES:
            self.times = Times.from_json(json.loads(body))
        elif tag == _NAMES:
            self.programs = list(map(str, json.loads(body)))
        elif tag == _OWNERS:
            found = dict(json.loads(zlib.decompress(body)))
            self.owners = {name: Owned(*(list(map(str, each)) for each in lists)) for name, lists in found.items()}
        elif tag == _MISSES:
            self.misses = list(map(Miss.from_json, json.loads(body)))
        else:
            raise ValueError


def share_of(profile: Profile, program: str) -> Profile:
    """Without what has run only in other programs, which a link of this one would miss."""
    narrowed = copy.copy(profile)
    if owned := profile.owners.get(program):
        fingerprints = set(owned.functions)
        narrowed.ir_modules = [module for module in profile.ir_modules if module.digest in owned.modules]
        narrowed.functions = {k: each for k, each in profile.functions.items() if not each.runs or k[1] in fingerprints}
        names = {counts.name for counts in narrowed.hottest()}
        narrowed.misses = [miss for miss in profile.misses if miss.function in names]
    return narrowed


def read_ir_counters(path: str) -> list[LiveProgram]:
    """What the programs and libraries with LLVM's counters have written to this file."""
    with _sections_of(path) as sections:
        return _live_programs(sections, Counted.IR)


def _live_programs(sections: Sections, counted: Counted) -> list[LiveProgram]:
    programs, slots = ([body for tag, body in sections if tag == wanted] for wanted in (_PROGRAM, _SLOT))
    return [program for program in read_live_programs(programs, slots) if program.counted is counted]


@contextmanager
def _sections_of(name: str) -> Iterator[Sections]:
    """Whatever the block finds wrong with them is reported as damage."""
    try:
        with open(name, "rb") as file:
            _check_head(name, file.read(len(_HEAD)))
            yield list(_sections(memoryview(file.read())))
    except OSError as error:
        raise cannot(f"read the profile '{name}'", error) from None
    except (ValueError, LookupError, TypeError, OverflowError, struct.error, zlib.error):
        raise RabbetError(f"{name}: the profile is truncated or damaged; record it again") from None


def _check_related(profiles: Sequence[Profile]) -> None:
    """Each must have some functions in common with another. A program and its library have, in a profile of both."""
    known, *apart = [set(profile.functions) for profile in profiles if profile.functions] or [set()]
    while related := [
        keys for keys in apart if len(keys & known) >= _LEAST_SHARE_IN_COMMON * min(len(keys), len(known))
    ]:
        known.update(*related)
        apart = [keys for keys in apart if keys not in related]
    names = {name for name, _ in known}
    for number, profile in enumerate(profiles, 1):
        if names and profile.misses and names.isdisjoint(miss.function for miss in profile.misses):
            raise RabbetError(
                f"the misses of profile {number} are of another program, which has '{profile.misses[0].function}'"
            )
    if apart:
        number = [set(profile.functions) for profile in profiles].index(apart[0]) + 1
        raise RabbetError(
            f"profile {number} is of another program than the first, of other options or of another tuning: they have "
            f"{len(apart[0] & known)} of its {len(apart[0])} functions in common; to train several programs together, "
            "run them with the same RABBET_PROFILE"
        )


def _check_head(name: str, head: bytes) -> None:
    if not head:
        raise RabbetError(f"{name}: the profile is empty; run the instrumented program")
    if not _HEAD.startswith(head) and head != _OLDER_HEAD:
        if head.startswith(_MAGIC):
            raise RabbetError(f"{name}: this profile is from a newer Rabbet; upgrade to read it")
        raise RabbetError(f"{name}: this is not a profile of Rabbet's; for perf's records, use `rabbet profile import`")


def _sections(content: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    position = 0
    while (header := _SECTION.unpack_from(content, position))[0] != _END:
        tag, size = header
        position += _SECTION.size + size + -size % 8
        if position > len(content):
            raise ValueError
        yield tag, content[position - size - -size % 8 :][:size]


def _as_json(counts: FunctionCounts) -> dict[str, object]:
    return {
        "name": counts.name,
        "fingerprint": counts.fingerprint,
        "blocks": [[block.id, block.size, block.flags, counts.runs[block.id]] for block in counts.blocks],
        "hashes": [block.hash for block in counts.blocks] if counts.runs else [],
        "edges": [[*edge, times] for edge, times in sorted(counts.edges.items())],
        "calls": [[*call, times] for call, times in sorted(counts.calls.items())],
    }


def _from_json(found: dict[str, Any]) -> FunctionCounts:
    if not all(0 <= row[-1] < 1 << 128 for table in ("blocks", "edges", "calls") for row in found[table]):
        raise ValueError
    rows = zip(found["blocks"], found.get("hashes") or [0] * len(found["blocks"]), strict=True)
    blocks = {int(row[0]): (ProfiledBlock(*map(int, [*row[:3], hash_])), int(row[3])) for row, hash_ in rows}
    return FunctionCounts(
        str(found["name"]),
        str(found["fingerprint"]),
        [block for block, _ in blocks.values()],
        +Counter({id_: times for id_, (_, times) in blocks.items()}),
        +Counter({(blocks[source][0].id, blocks[target][0].id): int(n) for source, target, n in found["edges"]}),
        +Counter({(blocks[source][0].id, str(callee)): int(n) for source, callee, n in found["calls"]}),
    )
