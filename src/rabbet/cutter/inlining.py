"""Foretelling what LLVM's inliner will take, from the graph alone.

A function's size is its basic blocks, and two more for each reference. On unoptimized C and C++, that foretells the
inliner's verdict as well as counting instructions does. The inliner works from the leaves up, so a function is
also judged by its size once its own small callees are in it. Importing more than it takes only costs time, in every
part that imports; importing less costs the program a call. So the limits are higher for a call in a loop.
"""

import math

from rabbet.cutter.model import Graph, Import, Role

_LIMITS = {
    Import.NEVER: -1,
    Import.IF_TINY: 4,
    Import.IF_SMALL: 20,
    Import.IF_FAIRLY_SMALL: 32,
    Import.ALWAYS: math.inf,
}
_REFERENCE = 2
# Inlining takes away a reference, and joins the callee's first block to the caller's.
_CALL = _REFERENCE + 1
_GROWTH_ALLOWED = 2
_LOOP_BONUS, _GROWTH_ALLOWED_IN_LOOP = 2, 3


class Forecast:
    def __init__(self, graph: Graph) -> None:
        self.small: set[str] = set()
        """Worth importing wherever they are used."""
        self.small_for_loops: set[str] = set()
        grown: dict[str, int] = {}
        for name in _callees_first(graph):
            node = graph[name]
            size = grown[name] = node.blocks + _REFERENCE * sum(node.uses.values()) * node.is_function
            if node.is_function:
                inlined = (callee for callee in node.uses if callee in self.small and graph[callee].is_function)
                grown[name] += sum(node.uses[callee] * (grown[callee] - _CALL) for callee in inlined)
            size, limit = min(size, grown[name]), _LIMITS[node.imported]
            if size <= limit and grown[name] <= limit * _GROWTH_ALLOWED:
                self.small.add(name)
            elif node.imported > Import.IF_TINY and node.role is not Role.COPY:
                limit *= _LOOP_BONUS
                if size <= limit and grown[name] <= limit * _GROWTH_ALLOWED_IN_LOOP:
                    self.small_for_loops.add(name)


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
