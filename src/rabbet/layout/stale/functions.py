"""Which function of a profile has become which of the program.

The name says most, but it may have changed: by the author's hand, by a number that tells two locals apart, or by the
hash in a Rust symbol. So the share of blocks in common counts too.
"""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

from rabbet.layout.stale.graph import Graph

_UNSTABLE = re.compile(r"^[^;]*;|(\.(\d+|llvm|__uniq|specialized))+$|17h[0-9a-f]{16}(?=E)|(?<=Cs)[^\W_]+(?=_)")
_FOR_THE_NAME, _FOR_THE_STEM, _ENOUGH = 0.55, 0.5, 0.5
# A block that is in more functions than this says nothing of which one it is in.
_MOST_HOLDERS = 16
_FEWEST_BLOCKS_IN_COMMON = 3

Named = tuple[str, Graph]


def stem_of(name: str) -> str:
    """What stays of a name when other code is edited, or its file is renamed."""
    return _UNSTABLE.sub("", name)


def pair_functions(old: Sequence[Named], new: Sequence[Named]) -> dict[int, int]:
    """From an index in `new` to one in `old`. Each is in at most one pair."""
    contents = [_content_of(graph) for _, graph in old]
    by_name, by_stem, by_block = (dict[Hashable, list[int]]() for _ in range(3))
    for number, (name, _) in enumerate(old):
        by_name.setdefault(name, []).append(number)
        by_stem.setdefault(stem_of(name), []).append(number)
        for signature in contents[number]:
            by_block.setdefault(signature, []).append(number)
    offers = []
    for number, (name, graph) in enumerate(new):
        content = _content_of(graph)
        holders = (found for each in content if len(found := by_block.get(each, ())) <= _MOST_HOLDERS)
        in_common = Counter(other for found in holders for other in found)
        namesakes = by_stem.get(stem_of(name), [])
        bonuses = {other: 0.0 for other, blocks in in_common.items() if blocks >= _FEWEST_BLOCKS_IN_COMMON}
        bonuses |= {other: _FOR_THE_STEM for other in namesakes if len(namesakes) <= _MOST_HOLDERS or in_common[other]}
        bonuses |= dict.fromkeys(by_name.get(name, ()), _FOR_THE_NAME)
        for other, bonus in bonuses.items():
            if (score := bonus + len(content & contents[other]) / len(content | contents[other])) >= _ENOUGH:
                offers.append((-score, number, other))
    pairs, taken = dict[int, int](), set[int]()
    for _, number, other in sorted(offers):
        if number not in pairs and other not in taken:
            pairs[number] = other
            taken.add(other)
    return pairs


def _content_of(graph: Graph) -> set[Hashable]:
    return {signatures[len(signatures) // 2] for signatures in graph.signatures}
