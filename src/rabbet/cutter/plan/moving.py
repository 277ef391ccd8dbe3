"""Functions that a whole link calls only once. No LLVM here.

In one module, the inliner takes such a function at almost any size. So if its caller is in another input, it moves
there: its own input makes it only a snippet, which is local in the part that imports it. That pays in Rust, where a
call often passes through several crates; and a Rust function's address means nothing, should two parts import it.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

# In the sizes of `inlining.py`, for a function and all that follow it. Beyond that, one more call cannot matter.
_LARGEST_MOVED = 300

User = tuple[int, str]
"""The number of an input, and a definition in it."""


def sole_callers(uses: Iterable[tuple[User, Mapping[str, int]]], functions: Collection[str]) -> dict[str, User]:
    """For those of the functions that have one. `uses` are those of all that lives."""
    counts, callers = Counter[str](), dict[str, User]()
    for user, used in uses:
        counts.update(used)
        callers.update(dict.fromkeys(used, user))
    return {name: callers[name] for name in sorted(functions) if counts[name] == 1}


def choose_moved(callers: Mapping[str, User], sizes: Mapping[str, int], owners: Mapping[str, int]) -> set[str]:
    """A function that moves takes along those of its own input that only it calls, the smallest first."""
    followers: dict[str, list[str]] = {}
    for name in sorted(callers, key=sizes.__getitem__):
        if callers[name][0] == owners[name]:
            followers.setdefault(callers[name][1], []).append(name)
    moved = set[str]()
    for first in (name for name, (at, _) in callers.items() if at != owners[name]):
        room = _LARGEST_MOVED
        for name in (pending := [first]):
            if sizes[name] <= room:
                room -= sizes[name]
                moved.add(name)
                pending += (each for each in followers.get(name, ()) if owners[each] == owners[name])
    return moved
