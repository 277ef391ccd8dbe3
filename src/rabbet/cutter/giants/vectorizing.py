"""Telling which pieces the vectorizer would only slow down.

In a giant block, LLVM's SLP vectorizer soon runs out of its budget. In a piece it does not, and pairs up unrelated
scalar arithmetic at a cost in shuffles and spills of about 15%. It has something to gain only from loops and arrays.
"""

from bisect import bisect_left
from collections.abc import Iterable

from rabbet.cutter.giants.code import KNOT, Code
from rabbet.cutter.giants.variables import Variables
from rabbet.llvm.instructions import Op, blocks_of
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function

_LEAST_OPERATIONS_PER_ACCESS = 64


def scalar_stretches(code: Code, variables: Variables, stretches: Iterable[range], operations: list[int]) -> list[bool]:
    """For each, whether it is nearly all arithmetic on variables, also after inlining."""
    unfit = {callee for callee, name in code.callees.items() if _may_want_vectors(Function(callee), name)}
    calls = [at for at in code.calls if code.operands[at][-1] in unfit]
    accesses = [at for at in code.with_opcodes(Op.LOAD, Op.STORE) if variables.web_at[at] is None]

    def count(positions: list[int], stretch: range) -> int:
        return bisect_left(positions, stretch.stop) - bisect_left(positions, stretch.start)

    return [
        KNOT not in code.places[each.start : each.stop]
        and not count(calls, each)
        and count(accesses, each) * _LEAST_OPERATIONS_PER_ACCESS < operations[each.stop] - operations[each.start]
        for each in stretches
    ]


def _may_want_vectors(callee: Function, name: str) -> bool:
    if callee.is_declaration or callee.has_attribute("noinline"):
        return name.startswith("llvm.mem")
    # A formula, such as CasADi's `sq`, brings in neither a loop nor an array.
    has_pointers = any(parameter.type.kind == TypeKind.POINTER for parameter in callee.parameters())
    return has_pointers or len(blocks_of(callee)) > 1
