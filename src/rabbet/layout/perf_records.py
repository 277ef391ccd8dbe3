"""Reading what `perf script` prints: samples, and the branch stacks that some processors add to them."""

import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rabbet.errors import RabbetError, cannot
from rabbet.toolchain.tools import run_command

_PERF_DATA = b"PERFILE2"
_MAPPING = re.compile(r"PERF_RECORD_MMAP2? .*?\[(\w+)\((\w+)\) @ (\w+)[^]]*\]: \S*x\S* (.*)")
_BRANCH = re.compile(r"\b(0x[0-9a-f]+)(?:\([^)]*\))?/(0x[0-9a-f]+)")
# Alone at the start of its line, or behind the event's name, as in the default format.
_SAMPLE = re.compile(r"\s*([0-9a-f]+)\s*$|.*[\w)/]: +([0-9a-f]+)(?: |$)")


class Records(NamedTuple):
    """All addresses are the binary's own. Zero is for one outside it."""

    samples: Counter[int]
    branches: Counter[tuple[int, int]]
    stretches: Counter[tuple[int, int]]
    """What has run straight through, from one branch's target to the next branch."""


def read_records(path: str, binary: str, build_id: str, address_of_offset: Callable[[int], int]) -> Records:
    try:
        with open(path, "rb") as file:
            content = file.read()
    except OSError as error:
        raise cannot(f"read '{path}'", error) from None
    names = {os.path.basename(os.path.realpath(binary))}
    if content.startswith(_PERF_DATA):
        if (perf := shutil.which("perf")) is None:
            raise RabbetError(f"{path}: reading it takes perf, which is not installed")
        content, names = _script(perf, path), _names_of(perf, path, binary, build_id) or names
    return _parse(os.fsdecode(content).splitlines(), names, address_of_offset)


def _names_of(perf: str, path: str, binary: str, build_id: str) -> set[str]:
    """What the binary was called when it was recorded, if perf has kept build IDs."""
    listing = os.fsdecode(run_command([perf, "buildid-list", f"--input={os.path.abspath(path)}"]).output)
    files = [(known, os.path.basename(name)) for known, name in re.findall(r"(?m)^([0-9a-f]+) +(.*)", listing)]
    # Some versions pad an ID with zeros.
    names = {name for known, name in files if known.rstrip("0") == build_id.rstrip("0")}
    if build_id and not names and any(name == os.path.basename(os.path.realpath(binary)) for _, name in files):
        raise RabbetError(f"{path}: it is of another build of '{binary}', by its build ID; record this one")
    return names


def _script(perf: str, path: str) -> bytes:
    command = [perf, "script", "--show-mmap-events", "--hide-call-graph", f"--input={os.path.abspath(path)}", "-F"]
    # It refuses a field that was not recorded.
    if (run := run_command([*command, "ip,brstack"])).status and (run := run_command([*command, "ip"])).status:
        raise RabbetError(f"{path}: perf cannot read it:\n{run.messages}")
    return run.output


def _parse(lines: Iterable[str], names: set[str], address_of_offset: Callable[[int], int]) -> Records:
    records = Records(Counter(), Counter(), Counter())
    mappings: list[tuple[range, int]] = []
    known: dict[str, int] = {}
    has_mappings = False

    def own(spelled: str) -> int:
        if spelled not in known:
            address = int(spelled, 16)
            found = (address_of_offset(address - span.start + offset) for span, offset in mappings if address in span)
            known[spelled] = next(found, 0) if has_mappings else address
        return known[spelled]

    for line in lines:
        if "PERF_RECORD_" in line:
            if mapping := _MAPPING.search(line):
                has_mappings = True
                start, size, offset = (int(number, 16) for number in mapping.groups()[:3])
                if os.path.basename(mapping[4].removesuffix(" (deleted)")) in names:
                    mappings.insert(0, (range(start, start + size), offset))
                    known.clear()
        elif stack := [(own(source), own(target)) for source, target in _BRANCH.findall(line)]:
            records.branches.update(stack)
            # The newest branch comes first.
            records.stretches.update((older[1], newer[0]) for newer, older in itertools.pairwise(stack))
        elif sample := _SAMPLE.match(line):
            records.samples[own(sample[1] or sample[2])] += 1
    return records
