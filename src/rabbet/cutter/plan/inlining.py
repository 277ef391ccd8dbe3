"""Predicting what LLVM's inliner will take, from the graph alone.

A function's size is one, and two more for each call and each conditional branch. On unoptimized C and C++, that
predicts the inliner's verdict as well as counting instructions does; basic blocks do not, since macros leave so many
empty ones. The inliner works from the leaves up, so a function is also judged by its size once its own small callees
are in it. Importing more than the inliner takes costs time, in every part that imports; importing less costs the
program a call. So the limits are higher for a call in a loop.
"""

import math
from collections.abc import Callable, Iterable

from rabbet.cutter.model import Graph, Import, Node

_LIMITS = {
    Import.NEVER: -1,
    Import.IF_TINY: 4,
    Import.IF_SMALL: 20,
    Import.IF_FAIRLY_SMALL: 28,
    Import.UNLESS_HUGE: 100,
    Import.ALWAYS: math.inf,
}
_STEP = 2
_SAVED_BY_INLINING = _STEP + 1
# Constant arguments often fold much of a small callee away, which the graph does not show.
_GROWTH_ALLOWED = 3
_LOOP_BONUS = 2


class LikelyInlined:
    """The definitions that the inliner will probably take, and that parts should therefore import."""

    def __init__(self, graph: Graph) -> None:
        self.small: set[str] = set()
        """Worth importing wherever they are used."""
        self.small_for_loops: set[str] = set()
        """Worth importing where they are used in a loop. The small ones are among them."""
        self.wrappers: set[str] = set()
        """Small functions that do little but call others, which are thus as much in a loop as they are."""
        self.grown: dict[str, int] = {}
        """Each definition's size once its small callees are in it."""
        self._graph, grown = graph, self.grown
        for name in _callees_first(graph):
            node = graph[name]
            calls = [(callee, n) for callee, n in node.uses.items() if node.is_function and graph[callee].is_function]
            size = 1 + _STEP * (node.steps + sum(count for _, count in calls))
            growth = sum(
                count * (grown[callee] - _SAVED_BY_INLINING) for callee, count in calls if callee in self.small
            )
            grown[name], least = size + growth, size + min(growth, 0)
            limit = _LIMITS[node.imported]
            in_loop = limit * _LOOP_BONUS if node.imported > Import.IF_TINY else limit
            if least <= in_loop and grown[name] <= in_loop * _GROWTH_ALLOWED:
                self.small_for_loops.add(name)
            if least <= limit and grown[name] <= limit * _GROWTH_ALLOWED:
                self.small.add(name)
                if node.is_function and node.steps <= 1:
                    self.wrappers.add(name)

    def reached_from(self, users: Iterable[Node], is_followed: Callable[[str], bool] | None = None) -> dict[str, bool]:
        """What these should import, and for each whether it is used in a loop.

        A table's entries are seldom called where the table is only imported, so by default only functions are followed.
        """
        in_loop: dict[str, bool] = {}
        pending = [(user, False) for user in users]
        while pending:
            user, wraps_looped_call = pending.pop()
            for name in user.uses:
                is_looped = wraps_looped_call or name in user.looped
                if name in (self.small_for_loops if is_looped else self.small) and in_loop.get(name, -1) < is_looped:
                    in_loop[name] = is_looped
                    if (node := self._graph[name]).is_function or (is_followed and is_followed(name)):
                        pending.append((node, is_looped and name in self.wrappers))
        return in_loop


def steps_of(size: int, calls: int) -> int:
    """Those of a function of this size, besides so many calls."""
    return max((size - 1) // _STEP - calls, 0)


def _callees_first(graph: Graph) -> list[str]:
    order, seen = [], set()
    path = [("", iter(graph))]
    while path:
        for name in path[-1][1]:
            if name not in seen:
                seen.add(name)
                path.append((name, iter(graph[name].uses)))
                break
        else:
            order.append(path.pop()[0])
    return order[:-1]
