"""From callgrind's simulation or perf's samples, through an address map, to the misses that are worth a prefetch."""

from collections import Counter

from rabbet.layout.profile.callgrind_records import Simulation, is_callgrinds, read_simulation
from rabbet.layout.profile.mapped_binary import MappedBinary
from rabbet.layout.profile.misses import LINE_BYTES, MOST_CODE_LINES, Miss
from rabbet.layout.profile.perf_records import read_records
from rabbet.system.errors import RabbetError, cannot, warn
from rabbet.system.files import read_file

# A prefetch costs a few instructions each time, and a miss about a hundred.
_LEAST_RATE = 0.05
# Of misses to all that the process has run. Fewer take under half a percent of its time.
_LEAST_PER_INSTRUCTION = 5e-5
_LEAST_SHARE_OF_SAMPLES = 0.01
# Any function misses the first time.
_LEAST_RATE_OF_CODE, _FEWEST_MISSES_OF_CODE = 0.25, 8
# The share of blocks that the records may have entered in the middle, before they are taken for another build's.
_MOST_STRAYS = 0.1


def import_misses(path: str, binary: str) -> list[Miss]:
    program = MappedBinary(binary, may_be_laid_out=True)
    if not any(block.hash for block, _ in program.blocks):
        raise RabbetError(
            f"'{binary}' is from an older Rabbet, whose address map lacks the blocks' hashes; build it again"
        )
    try:
        content = read_file(path)
    except OSError as error:
        raise cannot(f"read '{path}'", error) from None
    if not content or content.startswith(b"RABBET"):
        cause = (
            "it is a profile already"
            if content
            else "it is empty. An older valgrind gives up on DWARF 5, so link with -Wl,--strip-debug"
        )
        raise RabbetError(f"{path}: these are no records of callgrind's or perf's; {cause}")
    if is_callgrinds(content):
        simulation, instructions = read_simulation(path, content, binary)
        _check_build(path, seen := simulation.runs, program)
        least = instructions * _LEAST_PER_INSTRUCTION
        found = {at: (n, 0) for at, n in simulation.data_misses.items() if n >= max(seen[at] * _LEAST_RATE, least)}
        calls = _calls_that_miss(simulation)
        if sum(times for times, _ in calls.values()) >= least:
            found |= calls
    else:
        seen = read_records(path, binary, program.build_id, program.address_of_offset).samples
        least = seen.total() * _LEAST_SHARE_OF_SAMPLES
        found = {at: (times, 0) for at, times in seen.items() if times >= least}
    if all(program.position_of(address) is None for address in seen):
        raise RabbetError(f"{path}: none of its records is of '{binary}'; record that very file, under that name")
    misses = []
    for address, (times, code_lines) in sorted(found.items(), key=lambda each: -each[1][0]):
        if (position := program.position_of(address)) is not None:
            block, number = program.blocks[position]
            misses.append(Miss.at(program.functions[number].name, block, address, times, code_lines))
    if not misses:
        warn(f"{path}: no instruction of '{binary}' misses the cache often enough for a prefetch to pay")
    return misses


def _calls_that_miss(simulation: Simulation) -> dict[int, tuple[int, int]]:
    """Each with its share of the misses at its callee's entry, and the number of lines that miss from there on."""
    by_line, found = Counter[int](), {}
    for address, times in simulation.code_misses.items():
        by_line[address // LINE_BYTES] += times
    for (site, callee), times in simulation.calls.items():
        least = max(simulation.runs[callee] * _LEAST_RATE_OF_CODE, _FEWEST_MISSES_OF_CODE)
        if (misses := simulation.code_misses[callee]) >= least:
            is_missed = [by_line[callee // LINE_BYTES + line] >= least for line in range(MOST_CODE_LINES)]
            found[site] = times * misses // max(simulation.runs[callee], 1), [*is_missed, False].index(False)
    return found


def _check_build(path: str, runs: Counter[int], program: MappedBinary) -> None:
    """Callgrind keeps no build ID."""
    entered = {program.starts[at] for at in map(program.position_of, runs) if at is not None}
    if len(entered - runs.keys()) > _MOST_STRAYS * len(entered):
        raise RabbetError(f"{path}: its instructions do not fit the blocks of '{program.path}'; it is of another build")
