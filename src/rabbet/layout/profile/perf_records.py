"""Reading what `perf script` prints: samples, and the branch stacks that some processors add to them."""

import itertools
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rabbet.layout.profile.callgrind_records import is_callgrinds
from rabbet.layout.profile.perf_processes import FileMapping, Processes
from rabbet.system.errors import RabbetError, cannot, warn
from rabbet.toolchain.tools import run_command

_SCRIPT_FLAGS = ("--show-mmap-events", "--show-task-events", "-G")
SCRIPT_COMMAND = f"perf script {' '.join(_SCRIPT_FLAGS)} -F pid,ip"

_PERF_DATA = b"PERFILE2"
_DELETED = " (deleted)"
_MAPPING = re.compile(r"PERF_RECORD_MMAP2? (-?\d+)/(-?\d+): \[(\w+)\((\w+)\) @ (\w+)[^]]*\]: \S*x\S* (.*)")
_FORK = re.compile(r"PERF_RECORD_FORK\((\d+):(\d+)\):\((\d+):")
_EXEC = re.compile(r"PERF_RECORD_COMM exec: .*:(\d+)/\d+\s*$")
_BRANCH = re.compile(r"\b(0x[0-9a-f]+)(?:\([^)]*\))?/(0x[0-9a-f]+)")
_FRAME = re.compile(r"\t[ 0-9a-f]{16}(?: |$)")
# `-F ip`, with or without `pid`, `tid` and `dso`.
_BARE_SAMPLE = re.compile(r"\s*(?:(-?\d+)(?:/-?\d+)?\s+)?([0-9a-f]+)(?: \((.*)\))?\s*")
# Behind the event's name, as in the default format: `COMMAND TID [CPU] TIME: PERIOD EVENT: IP SYMBOL (FILE)`.
_NAMED_SAMPLE = re.compile(r"(.*[\w)/]:) +([0-9a-f]+)(?: .*?)??(?: \(([/[].*)\))?\s*")
_TASK_BEFORE_TIME = re.compile(r"(?<!\S)(-?\d+)(?:/-?\d+)? +(?:\[\d+\] +)?\d+\.\d+:")
_TASK = re.compile(r"(?<!\S)(-?\d+)(?:/-?\d+)? ")


class Records(NamedTuple):
    """A recording, added up. All addresses are the binary's own, and zero stands for one outside it."""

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
    if is_callgrinds(content):
        raise RabbetError(f"{path}: of callgrind's output, Rabbet reads only the cache misses; add --misses")
    files: set[str] = set()
    if content.startswith(_PERF_DATA):
        if (perf := shutil.which("perf")) is None:
            raise RabbetError(f"{path}: reading it takes perf, which is not installed")
        content, files = _script(perf, path), _files_by_build_id(perf, path, binary, build_id)
    text = os.fsdecode(content)
    processes = Processes(files or _files_by_name(text, binary), address_of_offset)
    records = _parse(path, text.splitlines(), processes)
    if processes.has_guessed:
        warn(
            f"{path}: another program lay at the addresses of '{binary}', and the text does not say which process "
            f"each record is of; print it with `{SCRIPT_COMMAND}`"
        )
    return records


def _files_by_build_id(perf: str, path: str, binary: str, build_id: str) -> set[str]:
    """Where the binary was when it was recorded, if perf has kept build IDs."""
    listing = os.fsdecode(run_command([perf, "buildid-list", f"--input={os.path.abspath(path)}"]).output)
    listed = re.findall(r"(?m)^([0-9a-f]+) +(.*)", listing)
    # Some versions pad an ID with zeros.
    files = {file for known, file in listed if known.rstrip("0") == build_id.rstrip("0")}
    if build_id and not files and any(_has_name_of(binary, file) for _, file in listed):
        raise RabbetError(f"{path}: it is of another build of '{binary}', by its build ID; record this one")
    return {file.removesuffix(_DELETED) for file in files}


def _files_by_name(text: str, binary: str) -> set[str]:
    """Its own path, if that was recorded. Otherwise it has been moved, or was recorded on another machine."""
    mapped = set(map(_file_in, _MAPPING.finditer(text)))
    return mapped & {os.path.realpath(binary)} or {file for file in mapped if _has_name_of(binary, file)}


def _has_name_of(binary: str, file: str) -> bool:
    return os.path.basename(file) == os.path.basename(os.path.realpath(binary))


def _script(perf: str, path: str) -> bytes:
    command = [perf, "script", *_SCRIPT_FLAGS, f"--input={os.path.abspath(path)}", "-F"]
    # It refuses a field that was not recorded.
    run = run_command([*command, "pid,ip,brstack"])
    if run.status and (run := run_command([*command, "pid,ip"])).status:
        raise RabbetError(f"{path}: perf cannot read it:\n{run.messages}")
    return run.output


def _parse(path: str, lines: Iterable[str], processes: Processes) -> Records:
    records = Records(Counter(), Counter(), Counter())
    for line in lines:
        if "PERF_RECORD_" in line:
            _follow_event(line, processes)
        elif _FRAME.match(line):
            raise RabbetError(f"{path}: it has call chains; print it with `{SCRIPT_COMMAND}`")
        elif first := _BRANCH.search(line):
            own = processes.view_of(_split_head(line[: first.start()])[0])
            stack = [(own(source), own(target)) for source, target in _BRANCH.findall(line)]
            records.branches.update(stack)
            # The newest branch comes first.
            records.stretches.update((older[1], newer[0]) for newer, older in itertools.pairwise(stack))
        else:
            task, address, file = _split_head(line)
            if address:
                records.samples[processes.view_of(task, file)(address)] += 1
    return records


def _follow_event(line: str, processes: Processes) -> None:
    if found := _MAPPING.search(line):
        start, size, offset = (int(number, 16) for number in found.group(3, 4, 5))
        processes.map(int(found[1]), int(found[2]), FileMapping(range(start, start + size), offset, _file_in(found)))
    elif found := _FORK.search(line):
        processes.fork(*map(int, found.groups()))
    elif found := _EXEC.search(line):
        processes.exec(int(found[1]))


def _file_in(mapping: re.Match[str]) -> str:
    return mapping[6].removesuffix(_DELETED)


def _split_head(head: str) -> tuple[int | None, str, str | None]:
    """A sample's process or thread, address and file, as far as they are printed."""
    if bare := _BARE_SAMPLE.fullmatch(head):
        task, address, file = bare.groups()
    elif named := _NAMED_SAMPLE.fullmatch(head):
        fields, address, file = named.groups()
        found = _TASK_BEFORE_TIME.search(fields) or _TASK.search(fields)
        task = found[1] if found else None
    else:
        return None, "", None
    return None if task is None else int(task), address, file and file.removesuffix(_DELETED)
