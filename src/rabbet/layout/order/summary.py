"""What a layout changes, by the profile's own counts."""

from collections.abc import Iterator
from typing import NamedTuple

from rabbet.layout.order.plan import ProgramPlan, taken_branches
from rabbet.layout.profile.counts import FunctionCounts, ProfiledBlock
from rabbet.layout.profile.file import Profile

_PAGE_BYTES, _FUNCTION_ALIGNMENT = 4096, 16


class Summary(NamedTuple):
    """What a layout gains. Each pair is before and after."""

    taken_branches: tuple[int, int]
    hot_pages: tuple[int, int]


def summarize(profile: Profile, plan: ProgramPlan) -> Summary:
    before, after = zip((0, 0), *(branches_of(counts, plan) for counts in profile.hottest()), strict=True)
    return Summary((sum(before), sum(after)), (_hot_pages(profile, ProgramPlan({}, [])), _hot_pages(profile, plan)))


def branches_of(counts: FunctionCounts, plan: ProgramPlan) -> tuple[int, int]:
    """The branches that a function takes, before and after."""
    before = taken_branches(counts, [block.id for block in counts.blocks])
    planned = plan.functions.get(counts.key)
    # No block has this number, so nothing falls from one cluster into the next.
    return before, taken_branches(counts, [b for each in planned.clusters for b in (*each, -1)]) if planned else before


def text_section(profile: Profile, plan: ProgramPlan) -> Iterator[tuple[int, FunctionCounts, ProfiledBlock]]:
    """Each block's address, to within the few bytes that jumps and padding change."""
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
            yield address, counts, block
            address += block.size


def _hot_pages(profile: Profile, plan: ProgramPlan) -> int:
    hot = ((start, block) for start, counts, block in text_section(profile, plan) if counts.runs[block.id])
    return len({address // _PAGE_BYTES for start, block in hot for address in (start, start + block.size)})
