"""From perf's records, through a program's address map, to counts."""

import bisect
import itertools
from collections import Counter

from rabbet import arch
from rabbet.arch.machine_blocks import MappedBlock
from rabbet.layout.address_map import MappedFunction
from rabbet.layout.profile.counts import FunctionCounts
from rabbet.layout.profile.inference import infer_flow
from rabbet.layout.profile.mapped_binary import MappedBinary
from rabbet.layout.profile.perf_records import SCRIPT_COMMAND, Records, read_records
from rabbet.system.errors import RabbetError

# The share of branches that may land in the middle of a block before the records are taken for another build's.
_MOST_STRAYS = 0.2


def import_records(path: str, binary: str) -> tuple[list[FunctionCounts], str]:
    """The counts, and the kind of the records: `branches` or `samples`."""
    program = _CountedBinary(binary)
    records = read_records(path, binary, program.build_id, program.address_of_offset)
    if records.branches:
        program.add_branches(records, path)
    else:
        program.add_samples(records.samples)
    if not any(counts.runs for counts in program.counts):
        raise RabbetError(
            f"{path}: none of its records is of '{binary}'; record that very file, and if this is text, print it with "
            f"`{SCRIPT_COMMAND}`"
        )
    return program.counts, "branches" if records.branches else "samples"


class _CountedBinary(MappedBinary):
    """With its counts so far."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.counts = [FunctionCounts.empty(function) for function in self.functions]
        self._entries = {function.blocks[0].address: function.name for function in self.functions}
        self._profiling = known.load_profiling() if (known := arch.of_elf(self.image)) else None

    def add_branches(self, records: Records, name: str) -> None:
        strays = ours = 0
        entered = Counter[int]()
        for (source, target), times in records.branches.items():
            origin, destination = self.position_of(source), self.position_of(target)
            if destination is None:
                continue
            ours += times
            if target in self._entries:
                entered[self.blocks[destination][1]] += times
            if origin is None:
                continue
            (block, function), (reached, other) = self.blocks[origin], self.blocks[destination]
            if target in self._entries:
                self.counts[function].calls[block.id, self._entries[target]] += times
            elif function == other and (first := self._first_at(target, block)) is not None:
                self._run_through(first, destination, times)
                self.counts[function].edges[block.id, self.blocks[first][0].id] += times
            elif target != reached.address and target not in reached.call_ends:
                strays += times
        if strays > ours * _MOST_STRAYS:
            raise RabbetError(f"{name}: its branches do not fit the blocks of '{self.path}'; it is of another build")
        for (start, end), times in records.stretches.items():
            # A return to the end of a block falls from there into the next.
            before = self.position_of(start - 1)
            is_return = before is not None and start in self.blocks[before][0].call_ends
            first = before if is_return else self.position_of(start)
            if first is not None and (last := self.position_of(end)) is not None:
                self._run_through(first, last, times)
        for number, counts in enumerate(self.counts):
            arriving, leaving = Counter({counts.blocks[0].id: entered[number]}), Counter[int]()
            for (source, target), times in counts.edges.items():
                leaving[source] += times
                arriving[target] += times
            counts.runs.update(arriving | leaving)

    def add_samples(self, samples: Counter[int]) -> None:
        by_function: dict[int, Counter[int]] = {}
        for address, times in samples.items():
            if (position := self.position_of(address)) is not None:
                block, number = self.blocks[position]
                by_function.setdefault(number, Counter())[block.id] += times
        for number, found in by_function.items():
            counts, function = self.counts[number], self.functions[number]
            runs, edges = infer_flow(function.blocks, found)
            counts.runs.update(runs)
            counts.edges.update(edges)
            self._add_direct_calls(function, counts)

    def _add_direct_calls(self, function: MappedFunction, counts: FunctionCounts) -> None:
        for block in function.blocks:
            for end in block.call_ends if counts.runs[block.id] else ():
                distance = self._profiling.call_distance(self.image, end - self.shift) if self._profiling else None
                if distance is not None and (callee := self._entries.get(end + distance)):
                    counts.calls[block.id, callee] += counts.runs[block.id]

    def _run_through(self, first: int, last: int, times: int) -> None:
        """Count the fall-through edges from one position to another."""
        stretch = self.blocks[first : last + 1]
        pairs = list(itertools.pairwise(stretch))
        # An interrupt leaves a gap in the records.
        if all(a[1] == b[1] and b[0].id in a[0].successors for a, b in pairs):
            for (block, function), (following, _) in pairs:
                self.counts[function].edges[block.id, following.id] += times

    def _first_at(self, address: int, source: MappedBlock) -> int | None:
        """The successor that starts here. Empty blocks share their address with the next."""
        here = range(bisect.bisect_left(self.starts, address), bisect.bisect_right(self.starts, address))
        return next((position for position in here if self.blocks[position][0].id in source.successors), None)
