"""What must stay together: symbols whose meaning depends on being in the same object file.

The module is lazy, and most modules can be tied without reading a single body. Only a rule that must know who
uses a symbol reads them all.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property

from rabbet.cutter.model import ANCHOR, Tie
from rabbet.llvm import library_calls
from rabbet.llvm.assembler import MODULE, ModuleAssembly
from rabbet.llvm.hacks.bitstream import Body
from rabbet.llvm.module import STRUCTOR_LISTS, UNORDERED_SECTIONS, USED_LISTS, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of

_SHARED_TABLES = {
    "a runtime reads one table of stack maps": (
        "llvm.experimental.stackmap",
        "llvm.experimental.patchpoint",
        "llvm.experimental.gc.statepoint",
        "llvm.experimental.deoptimize",
    ),
    "one reaches into the other's stack frame": ("llvm.localescape", "llvm.localrecover"),
}
_GPU_SHARED_MEMORY = 3


class Ties:
    """Collects the groups of symbols that must share a part, each with its reason."""

    def __init__(self, module: Module, names: Mapping[Global, str], bodies: Mapping[Global, Body]) -> None:
        self.module = module
        self.names = names
        self.bodies = bodies
        self.definitions = [symbol for symbol in names if symbol in bodies or not symbol.is_declaration]
        self.sections: dict[str, list[Global]] = {}
        for symbol in self.definitions:
            if section := symbol.section:
                self.sections.setdefault(section, []).append(symbol)
        self.tied: set[Global] = set()
        self.immobile: Counter[Global] = Counter()
        """Definitions whose content, and not only their place, is tied: a copy in another part would be wrong.

        Each has the number of such ties.
        """
        self.pinned: set[Global] = set()
        """Locals that keep their name and linkage."""
        self._positions: dict[Global, int] = {}
        self._ties: list[tuple[list[Global], str]] = []

    @cached_property
    def by_name(self) -> dict[str, Global]:
        return {name: symbol for symbol, name in self.names.items()}

    @cached_property
    def assembly(self) -> ModuleAssembly:
        return ModuleAssembly(self.module, {function: body.assembly for function, body in self.bodies.items()})

    def tie(self, members: Iterable[Global], reason: str) -> None:
        self.immobile.update(self.place_together(members, reason))

    def place_together(self, members: Iterable[Global], reason: str) -> list[Global]:
        """Tie definitions that other parts may still inline."""
        distinct = [m for m in dict.fromkeys(members) if m == MODULE or not m.is_declaration]
        self.tied.update(distinct)
        if len(distinct) > 1:
            self._ties.append((distinct, reason))
        return distinct

    def users(self, symbol: Value) -> list[Global]:
        """Who uses a symbol, in the module's order. The first call reads every body."""
        if not self._positions:
            self.module.materialize(self.bodies)
            self._positions = {s: at for at, (s, name) in enumerate(self.names.items()) if name not in USED_LISTS}
        return sorted(holders_of([symbol]) & self._positions.keys(), key=self._positions.__getitem__)

    def pin(self, local: Global, reason: str, *others: Global) -> None:
        self.pinned.add(local)
        self.tie([*others, local, *self.users(local)], reason)

    def among(self, planned: Mapping[Global, str]) -> list[Tie]:
        names = {**planned, MODULE: ANCHOR}
        return [Tie(tuple(names[m] for m in members if m in names), reason) for members, reason in self._ties]


def tie_structures(ties: Ties) -> None:
    """Apply every rule but those for assembly text and sections."""
    _tie_differences(ties)
    _tie_block_addresses(ties)
    _tie_comdats(ties)
    _tie_aliases(ties)
    _tie_structor_keys(ties)
    _tie_shared_tables(ties)
    _tie_library_calls(ties)
    _tie_associated(ties)
    _tie_temporary_labels(ties)


def tie_sections(ties: Ties) -> None:
    for section, members in ties.sections.items():
        if section not in UNORDERED_SECTIONS:
            lists = [name for name, prefixes in STRUCTOR_LISTS.items() if section.startswith(prefixes)]
            tables = filter(None, map(ties.module.variable, lists))
            ties.place_together([*members, *tables], f"the members of section '{section}' lie side by side, in order")


def tie_variables(ties: Ties) -> None:
    """`#pragma clang section` names a variable's section in an attribute, and we cannot tell whose."""
    variables = (s for s in ties.definitions if s.kind == Kind.VARIABLE and s.linkage != Linkage.PRIVATE)
    ties.tie([s for s in variables if ties.names[s] not in USED_LISTS], "a pragma puts variables in named sections")


def tie_gpu_shared_memory(ties: Ties) -> None:
    for symbol in ties.definitions:
        if symbol.type.address_space == _GPU_SHARED_MEMORY:
            ties.tie([symbol, *ties.users(symbol)], "shared memory is laid out with the kernels that use it")


def pin_comdat_members(ties: Ties) -> None:
    """Outside ELF, a comdat is known by one of its symbols, which therefore cannot be renamed."""
    for symbol in ties.definitions:
        if symbol.linkage in Linkage.LOCAL and symbol.comdat:
            ties.pin(symbol, f"'{ties.names[symbol]}' is a local in a comdat")


def _tie_comdats(ties: Ties) -> None:
    members: dict[int, list[Global]] = {}
    for symbol in ties.definitions:
        if comdat := symbol.comdat:
            members.setdefault(comdat, []).append(symbol)
    for group in members.values():
        ties.place_together(group, "the linker keeps or discards a comdat's members as one")


def _tie_aliases(ties: Ties) -> None:
    for symbol in ties.module.aliases_and_ifuncs():
        if symbol.kind == Kind.IFUNC:
            ties.tie([symbol, *symbol.initializer.globals_within()], "an ifunc is defined beside its resolver")
            continue
        ties.place_together([symbol, *symbol.initializer.globals_within()], "an alias is defined beside its aliasee")
        if symbol.base.kind == Kind.VARIABLE and not symbol.base.is_constant_variable:
            # Code generation takes two declarations for two objects, and reorders a store and a load of them.
            ties.tie([symbol, *ties.users(symbol)], "code that uses a variable's alias must see that it is one")


def _tie_block_addresses(ties: Ties) -> None:
    # Reading a function reads all that use its block addresses, and reading the module did so for initializers.
    numbered = [*ties.module.variables(), *ties.module.functions()]
    for function, body in ties.bodies.items():
        if any(n < len(numbered) and numbered[n] in ties.bodies and numbered[n] != function for n in body.addressed):
            ties.module.materialize([function])
    for function in map(Function, ties.bodies):
        if function.is_materialized:
            holders = holders_of(function.block_addresses())
            in_order = (symbol for symbol in ties.definitions if symbol in holders)
            if holders:
                ties.tie([function, *in_order], "a block's address means nothing outside its function's part")


def _tie_structor_keys(ties: Ties) -> None:
    """Each list goes whole to one part, which keeps its order. An entry whose key is not there is dropped."""
    for table in filter(None, map(ties.module.variable, STRUCTOR_LISTS)):
        if not table.is_declaration:
            keys = [key for row in table.initializer.elements() for key in row.elements()[2].globals_within()]
            ties.place_together([table, *keys], "a constructor or destructor is emitted only beside its key")


def _tie_associated(ties: Ties) -> None:
    associated = ties.module.attachment("associated")
    # A function's attachments are read with its body. In practice one with `!associated` has a section.
    sectioned = (m for name, members in ties.sections.items() if name not in UNORDERED_SECTIONS for m in members)
    ties.module.materialize(symbol for symbol in sectioned if symbol in ties.bodies)
    for symbol in ties.definitions:
        if symbol.kind != Kind.ALIAS and (symbol not in ties.bodies or Function(symbol).is_materialized):
            for node in associated.on(symbol):
                targets = [found for member in node.members() if member for found in member.globals_within()]
                ties.tie([symbol, *targets], "!associated makes the linker keep one only with the other")


def _tie_temporary_labels(ties: Ties) -> None:
    for symbol, name in ties.names.items():
        if name.startswith((".L", "\1.L")) and symbol.linkage not in Linkage.LOCAL:
            ties.tie([symbol, *ties.users(symbol)], "the assembler keeps a name that starts with .L to its own object")


def _tie_differences(ties: Ties) -> None:
    """An object file can express `a - b` in data only if `b` is the data itself, or lies beside `a`."""
    pending = [(user, symbol) for symbol in ties.definitions for user in symbol.expression_users()]
    subtracted: dict[Global, list[Value]] = {}
    for expression, symbol in pending:
        for user in expression.expression_users():
            if not user.is_subtraction:
                pending.append((user, symbol))
            elif user.operand(1) == expression:
                subtracted.setdefault(symbol, []).append(user)
    for symbol, differences in subtracted.items():
        if others := holders_of(differences) - {symbol.base}:
            ends = [end for difference in differences for end in difference.globals_within()]
            ties.tie([*sorted(others, key=ties.names.__getitem__), *ends], "a constant is the distance between them")


def _tie_shared_tables(ties: Ties) -> None:
    for reason, prefixes in _SHARED_TABLES.items():
        intrinsics = [symbol for symbol, name in ties.names.items() if name.startswith(prefixes)]
        users = [user for intrinsic in intrinsics for user in ties.users(intrinsic)]
        # Assembly text may put a label at the start of the table.
        ties.tie([*users, MODULE] if users and ".llvm_stackmaps" in ties.module.assembly else users, reason)


def _tie_library_calls(ties: Ties) -> None:
    callers: dict[str, list[Global]] = {}
    for function in map(Function, ties.bodies):
        if probe := function.string_attribute("probe-stack"):
            callers.setdefault(probe, []).append(function)
    intrinsics = library_calls.made_for_intrinsics(ties.by_name)
    for name, symbol in ties.by_name.items():
        by_any = library_calls.is_made_for_instructions(name)
        if (by_any or name in intrinsics or name in callers) and symbol.linkage in Linkage.LOCAL:
            through = (user for intrinsic in intrinsics.get(name, ()) for user in ties.users(ties.by_name[intrinsic]))
            may_call = ties.bodies if by_any else [*through, *callers.get(name, ())]
            ties.pin(symbol, f"code generation calls the local '{name}' by its name", *may_call)
