"""An interpreter's table of labels. Each tier has its own labels, so none may be kept anywhere but in that table."""

from collections.abc import Iterable

from rabbet.jit.worker.loop_plan import CannotTier
from rabbet.llvm.instructions import Instruction, Op, operation_of
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value


def is_label_table(symbol: Global) -> bool:
    """Whether it is a local constant that holds nothing but labels."""
    if symbol.linkage not in Linkage.LOCAL or not symbol.is_constant_variable or symbol.section:
        return False
    return not symbol.is_thread_local and _holds_labels(symbol)


def table_and_labels(module: Module, function: Function) -> tuple[Global | None, set[Value], set[Value]]:
    """The function's table, the values that point into it, and those that may be a label."""
    if not (addresses := function.block_addresses()):
        return None, set(), set()
    tables = [variable for variable in module.variables() if not variable.is_declaration and _holds_labels(variable)]
    if len(tables) != 1 or not set(addresses) <= set(tables[0].initializer.elements()):
        raise CannotTier
    pointers = _spread([tables[0]], (Op.ELEMENT_POINTER, Op.PHI, Op.SELECT), Op.LOAD)
    loads = (user for pointer in pointers for user in pointer.users() if Instruction(user).opcode == Op.LOAD)
    labels = _spread([*loads, *addresses], (Op.PHI, Op.SELECT), Op.INDIRECT_BRANCH, tables[0].initializer)
    return tables[0], pointers, labels


def _holds_labels(variable: Global) -> bool:
    content = variable.initializer
    return content.kind == Kind.ARRAY and all(each.kind == Kind.BLOCK_ADDRESS for each in content.elements())


def _spread(values: Iterable[Value], passing: tuple[int, ...], ending: int, table: int = 0) -> set[Value]:
    """These values and all that they flow into. Raises if one has any other use."""
    found = list(dict.fromkeys(values))
    seen = set(found)
    for user in (user for value in found for user in value.users() if user != table):
        if (operation := operation_of(user)) in passing:
            found += [] if user in seen else [user]
            seen.add(user)
        elif operation != ending:
            raise CannotTier
    return seen
