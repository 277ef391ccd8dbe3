"""LLVM's profile as plain data, by way of `llvm-profdata` and its text format."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rabbet.layout.pgo.clang_runs import check_version
from rabbet.layout.profile.live import LiveProgram
from rabbet.llvm.hacks import raw_profile
from rabbet.system.errors import RabbetError
from rabbet.system.files import read_file, write_in
from rabbet.toolchain import locations
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import RELEASES

# Of a key in `runtimes/pgo_counters.c`.
_SITE_BITS, _VALUE_BITS = 14, 30
_HEAD = (":ir", ":entry_first")
_HASH_FOLLOWS = "# Func Hash:"

Values = list[tuple[str, int]]
"""What one site has seen, and how often: callees or sizes."""


class Record(NamedTuple):
    """The counts of one function."""

    counters: list[int]
    sites: dict[int, list[Values]]
    """By the kind of value."""


Records = dict[tuple[str, int], Record]
"""By name and hash."""


def indexed_profile(programs: Sequence[LiveProgram], toolchain: Toolchain) -> bytes:
    """LLVM's own format, which its optimizer reads."""
    # Where the toolchain has no llvm-profdata, it borrows an older one.
    major = locations.major_of(toolchain.tool("llvm-profdata")) if not toolchain.has("llvm-profdata") else None
    version = RELEASES[major or toolchain.major].raw_profile
    return _merge((_raw_profile(each, version) for each in programs), "--binary", toolchain)


def read_records(indexed: bytes, toolchain: Toolchain) -> Records:
    """The format cannot quote a name. One that it would misread is left out, and its function gets no counts."""
    records = {}
    for paragraph in _merge([indexed], "--text", toolchain).decode("utf-8", "surrogateescape").split("\n\n"):
        before, _, numbers = paragraph.partition(f"\n{_HASH_FOLLOWS}\n")
        if numbers and can_be_written(name := before.rpartition("\n")[2]):
            lines = (line for line in numbers.split("\n") if line[:2] != "# ")
            key = name, int(next(lines))
            record = records[key] = Record([int(next(lines)) for _ in range(int(next(lines)))], {})
            for _ in range(int(next(lines, "") or 0)):
                kind, count = int(next(lines)), int(next(lines))
                record.sites[kind] = [_read_values(lines) for _ in range(count)]
    return records


def write_records(records: Records, toolchain: Toolchain) -> bytes:
    lines: list[object] = [*_HEAD]
    for (name, hash_), (counters, sites) in records.items():
        lines += [name, hash_, len(counters), *counters, *([len(sites)] if sites else [])]
        for kind, of_kind in sites.items():
            lines += [kind, len(of_kind)]
            for values in of_kind:
                lines += [len(values), *(f"{value}:{times}" for value, times in values)]
    return _merge(["".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape")], "--binary", toolchain)


def can_be_written(name: str) -> bool:
    return name[:1] not in "#:$" and not name.strip().isdigit() and not {"\n", "\r", "\0"} & set(name)


def _read_values(lines: Iterator[str]) -> Values:
    pairs = [next(lines).rpartition(":") for _ in range(int(next(lines)))]
    return [(value, int(times)) for value, _, times in pairs if value.isdigit() or can_be_written(value)]


def _merge(profiles: Iterable[bytes], form: str, toolchain: Toolchain) -> bytes:
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
        paths = [write_in(scratch, str(at), each) for at, each in enumerate(profiles)]
        run = toolchain.run("llvm-profdata", ["merge", form, "-o", merged := os.path.join(scratch, "merged"), *paths])
        check_version(run.status, run.messages, toolchain)
        if run.status:
            cause = run.messages.replace(scratch + os.sep, "")
            raise RabbetError(f"the profile's counts for the optimizer are damaged; record it again:\n{cause}")
        return read_file(merged)


def _raw_profile(program: LiveProgram, version: int) -> bytes:
    (counters, _), (own_version, records, names) = program.regions, program.pieces
    values: dict[tuple[int, int], dict[int, int]] = {}
    for key, count in program.pairs.items():
        place, value = divmod(key, 1 << _VALUE_BITS)
        number, site = divmod(place, 1 << _SITE_BITS)
        values.setdefault((number - 1, site), {})[value] = count
    distance = counters.address - records.address
    memory = raw_profile.Sections(own_version.content, records.content, counters.content, distance, names.content)
    return raw_profile.write(memory, values, version)
