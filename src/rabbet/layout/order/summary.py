"""What a layout changes, by the profile's own counts."""

from collections.abc import Iterator
from typing import NamedTuple

from rabbet.layout.order.plan import Plan, taken_branches
from rabbet.layout.profile.counts import Block, FunctionCounts
from rabbet.layout.profile.file import Profile

PAGE_BYTES = 4096

_FUNCTION_ALIGNMENT = 16


class Placed(NamedTuple):
    address: int
    function: FunctionCounts
    block: Block


class Summary(NamedTuple):
    """Each pair is before and after."""

    taken_branches: tuple[int, int]
    hot_pages: tuple[int, int]


def summarize(profile: Profile, plan: Plan) -> Summary:
    before, after = zip((0, 0), *(branches_of(counts, plan) for counts in profile.hottest()), strict=True)
    return Summary((sum(before), sum(after)), (_hot_pages(profile, Plan({}, [])), _hot_pages(profile, plan)))


def branches_of(counts: FunctionCounts, plan: Plan) -> tuple[int, int]:
    before = taken_branches(counts, [block.id for block in counts.blocks])
    planned = plan.functions.get(counts.key)
    # No block has this number, so nothing falls from one cluster into the next.
    return before, taken_branches(counts, [b for each in planned.clusters for b in (*each, -1)]) if planned else before


def text_section(profile: Profile, plan: Plan) -> Iterator[Placed]:
    """Where each block lies, to within the few bytes that jumps and padding change."""
    runs, planned = [], {(key, block) for key, each in plan.functions.items() for c in each.clusters for block in c}
    for key, number in plan.order:
        blocks = {block.id: block for block in profile.functions[key].blocks}
        runs.append((profile.functions[key], [blocks[block] for block in plan.functions[key].clusters[number]]))
    for key, counts in profile.functions.items():
        runs.append((counts, [block for block in counts.blocks if (key, block.id) not in planned]))
    address = 0
    for counts, run in runs:
        address += -address % _FUNCTION_ALIGNMENT
        for block in run:
            yield Placed(address, counts, block)
            address += block.size


def _hot_pages(profile: Profile, plan: Plan) -> int:
    hot = (placed for placed in text_section(profile, plan) if placed.function.runs[placed.block.id])
    return len({address // PAGE_BYTES for start, _, block in hot for address in (start, start + block.size)})
