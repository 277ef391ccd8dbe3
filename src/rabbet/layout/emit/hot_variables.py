"""The variables that hot code names. The linker puts them side by side, so that they take fewer lines and pages."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from rabbet.cutter.promoted_names import numbered
from rabbet.layout.emit.mapped_parts import MappedPart
from rabbet.layout.profile.counts import FunctionCounts, Key
from rabbet.layout.references import References

# A variable can move only if it has one of these to itself. The order within any other section is the program's own.
_SECTIONS = ("data", "bss", "rodata", "data.rel.ro")
# lld's list of symbols has no way to quote a name.
_PLAIN_NAME = re.compile(r"[\w.$]+", re.ASCII)


def hot_variables(parts: Sequence[MappedPart], counts: Mapping[Key, FunctionCounts]) -> list[str]:
    """By the linker's names for them, with the most uses for each byte first."""
    uses, sizes, pinned = Counter[str](), dict[str, int](), set[str]()
    for part in parts:
        references = References(part.code)
        for symbol, section, size in references.variables():
            name = numbered(symbol, part.module_number)
            if section in (f".{kind}.{symbol}" for kind in _SECTIONS) and _PLAIN_NAME.fullmatch(symbol):
                sizes[name] = max(size, 1)
            else:
                pinned.add(name)
        for key, function in part.functions.items():
            if key in counts and (runs := counts[key].runs):
                for block, symbol in references.of(function, runs):
                    uses[numbered(symbol, part.module_number)] += runs[block]
    movable = (name for name in uses if name in sizes and name not in pinned)
    return sorted(movable, key=lambda name: -uses[name] / sizes[name])
