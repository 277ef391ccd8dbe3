"""A function's plan as the directives of llc's `-basic-block-sections`, and the repairs that llc's text then needs."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rabbet.arch.interface import Profiling
from rabbet.layout.address_map import MappedFunction
from rabbet.layout.emit.listings import read_listings
from rabbet.layout.order.plan import FunctionPlan

CLUSTER_LABEL = re.compile(r"(\S+)\.(?:cold|eh|__part\.\d+):")

_LOOP_ALIGNMENT = "\t.p2align\t4"
_LINE_BITS = 6


def directives_for(plans: Iterable[tuple[str, FunctionPlan]]) -> str:
    """Each plan comes with its function's name in IR."""
    lines = ["v1"]
    for name, plan in plans:
        lines.append(f"f {name}")
        copies, clone_behind = Counter[int](), {}
        for source, target in plan.clones:
            lines.append(f"p {source} {target}")
            copies[target] += 1
            clone_behind[source] = f" {target}.{copies[target]}"
        lines += (f"c {' '.join(str(block) + clone_behind.get(block, '') for block in c)}" for c in plan.clusters)
    return "\n".join(lines) + "\n"


def with_planned_padding(assembly: str, plans: Mapping[str, FunctionPlan]) -> str:
    """`plans` are by symbol."""
    lines = assembly.split("\n")
    _align_blocks(lines, plans)
    _keep_landing_pads_off_zero(lines)
    return "\n".join(lines)


def follows(function: MappedFunction, plan: FunctionPlan, profiling: Profiling) -> bool:
    """Whether llc has followed the plan, since it silently ignores what it does not understand. It may omit a clone."""
    if profiling.LARGEST_ADDED_BLOCK >= 0:
        return _keeps_order(function, plan, profiling.LARGEST_ADDED_BLOCK)
    clones = set(plan.clones)
    for planned, cluster in zip(plan.clusters, function.clusters, strict=False):
        found, position = [block.id for block in cluster], 0
        for at, block in enumerate(planned):
            if found[position : position + 1] != [block]:
                return False
            position += 1
            after = found[position : position + 1]
            if after and (block, after[0]) in clones and after != planned[at + 1 : at + 2]:
                position += 1  # A clone has the ID of its original.
        if position != len(found):
            return False
    return len(function.clusters) >= len(plan.clusters)


def _keeps_order(function: MappedFunction, plan: FunctionPlan, largest_added: int) -> bool:
    """Blocks that llc adds get the next free IDs, which may be those of others that it had added in the first order."""
    original = {block.id for block in function.blocks if block.size > largest_added}
    for planned, cluster in zip(plan.clusters, function.clusters, strict=False):
        remaining = (block.id for block in cluster)
        if not all(block in remaining for block in planned if block in original):
            return False
    return len(function.clusters) >= sum(not original.isdisjoint(planned) for planned in plan.clusters)


def _align_blocks(lines: list[str], plans: Mapping[str, FunctionPlan]) -> None:
    """Replace the alignments that llc chose for its own order with the plan's."""
    for listing in read_listings(lines):
        declaration, symbol = _declaration_before(lines, listing.blocks[0].line)
        if plan := plans.get(symbol):
            alignments = _alignments_of(plan)
            if listing.blocks[0].id in dict(plan.stretches):
                lines[declaration] = f"\t.p2align\t{_LINE_BITS}\n{lines[declaration]}"
            for block in listing.blocks[1:]:
                line = block.line - 1
                while lines[line].startswith((".Ltmp", " ")):
                    line -= 1
                if lines[line].startswith("\t.p2align") and lines[line - 1].startswith(".LBB_END"):
                    lines[line] = ""
                if block.id in alignments and (lines[line].startswith(".LBB_END") or not lines[line]):
                    lines[line] += f"\n{alignments[block.id]}"


def _alignments_of(plan: FunctionPlan) -> dict[int, str]:
    """A stretch moves to the start of a line of the cache only if it then takes one line fewer."""
    most_padding = {block: (size - 1) % (1 << _LINE_BITS) for block, size in plan.stretches}
    to_lines = {block: f"\t.p2align\t{_LINE_BITS}, , {most}" for block, most in most_padding.items() if most}
    return dict.fromkeys(plan.aligned, _LOOP_ALIGNMENT) | to_lines


def _keep_landing_pads_off_zero(lines: list[str]) -> None:
    """In the exception table, offset zero means no landing pad. llc omits its `nop` behind a block of debug values."""
    is_at_start = False
    for number, line in enumerate(lines):
        if line.startswith("\t"):
            is_at_start = is_at_start and line[1:2] in ".#/"
        elif is_at_start and line.endswith(" EH_LABEL"):
            lines[number], is_at_start = f"\tnop\n{line}", False
        elif CLUSTER_LABEL.match(line):
            is_at_start = True


def _declaration_before(lines: Sequence[str], line: int) -> tuple[int, str]:
    """The line of the function's `.type`, and its symbol."""
    while not (found := re.fullmatch(r'\t\.type\t"?(.*?)"?,@function.*', lines[line])) or found[1].endswith("$local"):
        line -= 1
    return line, found[1]
