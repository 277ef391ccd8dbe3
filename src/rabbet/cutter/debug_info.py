"""Sharing debug info out among parts.

A function brings its own debug info along. A compile unit, though, lists all its variables, enumerations and
imports, and would drag them into every part. So the lists are emptied once, and each part gets back the entries
for what it holds. LLVM's `strip-dead-debug-info` is of no use here: it orders the units by their address in
memory, so that two runs can differ.
"""

from collections.abc import Iterable, Mapping

from rabbet.llvm.hacks.source_checksums import is_stand_in
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Value
from rabbet.toolchain.version import Operand

_UNITS = "llvm.dbg.cu"
_LISTS = (
    Operand.UNIT_ENUMS,
    Operand.UNIT_RETAINED_TYPES,
    Operand.UNIT_GLOBALS,
    Operand.UNIT_IMPORTS,
    Operand.UNIT_MACROS,
)
_USING_DIRECTIVE = 0x3A


class UnitLists:
    """Takes the lists out of a module's compile units, to hand them back to one part."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._dbg = module.attachment("dbg")
        self._lists = {unit: {field: unit.member(field) for field in _LISTS} for unit in module.named_metadata(_UNITS)}
        self._places: dict[Node, tuple[Node, int]] = {}
        self._using: dict[Node, list[Node]] = {}
        for unit, lists in self._lists.items():
            for field in _LISTS:
                unit.set_member(field, Value(0))
            variables = lists[Operand.UNIT_GLOBALS].members()
            self._places.update((entry, (unit, position)) for position, entry in enumerate(variables))
            imports = lists[Operand.UNIT_IMPORTS].members()
            self._using[unit] = [entry for entry in imports if entry.dwarf_tag == _USING_DIRECTIVE]

        # Variables that were optimized away have an entry, but no global to follow.
        attached = {entry for variable in module.variables() for entry in self._dbg.on(variable)} if self._lists else ()
        self._loose: dict[Node, list[Node]] = {}
        for entry in self._places:
            if entry not in attached:
                self._loose.setdefault(_subprogram_of(entry), []).append(entry)

    def forget(self, variables: Iterable[Global]) -> None:
        for variable in variables if self._lists else ():
            self._dbg.erase_from(variable)

    def hand_back(self, functions: Iterable[Global], *, is_anchor: bool) -> None:
        """List what is left in the module. The anchor's part also gets all that belongs to no symbol."""
        if not self._lists:
            return
        subprograms = [node for function in functions for node in self._dbg.on(function)]
        entries = {entry for variable in self._module.variables() for entry in self._dbg.on(variable)}
        for scope in self._loose if is_anchor else subprograms:
            entries.update(self._loose.get(scope, ()))
        by_unit: dict[Node, list[Node]] = {}
        for entry in sorted(entries & self._places.keys(), key=self._places.__getitem__):
            by_unit.setdefault(self._places[entry][0], []).append(entry)

        # A debugger looks for macros and `using namespace` only in the unit of the code it is stopped in.
        for unit in {subprogram.member(Operand.SUBPROGRAM_UNIT) for subprogram in subprograms} & self._lists.keys():
            unit.set_list(Operand.UNIT_IMPORTS, self._using[unit])
            unit.set_member(Operand.UNIT_MACROS, self._lists[unit][Operand.UNIT_MACROS])
        for unit, lists in self._lists.items() if is_anchor else ():
            for field in _LISTS:
                unit.set_member(field, Value(0) if field == Operand.UNIT_GLOBALS else lists[field])
        for unit, listed in by_unit.items():
            unit.set_list(Operand.UNIT_GLOBALS, listed)


def statics_with_functions(module: Module, planned: Mapping[Global, str]) -> list[tuple[str, str]]:
    """Pair each function's static variables with it, since a debugger looks for them in its unit."""
    if not module.has_debug_info:
        return []
    # A lazy function has no `!dbg` yet, so it is found by name, less the number that linking may have added.
    functions: dict[str, list[str]] = {}
    for symbol, name in planned.items():
        if symbol.kind == Kind.FUNCTION:
            functions.setdefault(name.partition(".")[0], []).append(name)
    dbg = module.attachment("dbg")
    pairs = []
    for symbol, name in planned.items():
        for entry in dbg.on(symbol) if symbol.kind == Kind.VARIABLE else ():
            if owner := _subprogram_of(entry):
                spelled = owner.member(Operand.SUBPROGRAM_LINKAGE_NAME) or owner.member(Operand.SUBPROGRAM_NAME)
                pairs += [(function, name) for function in functions.get(spelled.string, ())]
    return pairs


def source_checksums(module: Module) -> list[tuple[str, str]]:
    files = dict.fromkeys(unit.member(Operand.UNIT_FILE) for unit in module.named_metadata(_UNITS))
    found = ((file.member(Operand.FILE_NAME).string, file.member(Operand.FILE_CHECKSUM).string) for file in files)
    return [(name, checksum) for name, checksum in found if checksum and not is_stand_in(checksum)]


def _subprogram_of(entry: Node) -> Node:
    """The function that a variable is declared in, or null."""
    scope = entry.member(Operand.EXPRESSION_VARIABLE).member(Operand.VARIABLE_SCOPE)
    while scope.is_lexical_block:
        scope = scope.member(Operand.BLOCK_SCOPE)
    return scope if scope.is_subprogram else Node(0)
