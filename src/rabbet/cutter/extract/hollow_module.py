"""Extracting parts from a module, in a worker.

Cloning a module for each part costs the whole module each time. Here it is read once, lazily, so that no function
body is in memory, and hollowed: every definition is marked as being available elsewhere. Each part is then made in
a fork of that process. The fork reads only its own bodies, marks its own symbols as definitions again, and has LLVM
delete all the rest that they do not refer to. Every body is thus read and written exactly once.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from rabbet.cutter.debug_info import UnitLists
from rabbet.cutter.extract import optimizer_hints
from rabbet.cutter.extract.binding import bind
from rabbet.cutter.model import ANCHOR, CutStyle, PartFixups
from rabbet.cutter.naming import name_globals
from rabbet.cutter.source_locations import forget_source_offsets
from rabbet.llvm.context import Context
from rabbet.llvm.module import COMPILER_USED, STRUCTOR_LISTS, USED_LISTS, Module
from rabbet.llvm.reading import bounded_reading
from rabbet.llvm.values import Function, Global, Kind, Linkage, Visibility
from rabbet.system.errors import ModuleError
from rabbet.tasks.workers.forking import in_fork

if TYPE_CHECKING:
    from rabbet.llvm.body_transfer import BodyMover

Declare = Callable[[Module, Global], Global]

_COPIES = {Linkage.AVAILABLE_EXTERNALLY}
_UNREACHABLE = Linkage.DROPPABLE - _COPIES
# These say how one of LTO's inputs was made. LLVM refuses to link modules that disagree on them.
_FLAGS_OF_THE_FILE = ("EnableSplitLTOUnit", "ThinLTO", "UnifiedLTO")


class _Definition(NamedTuple):
    """A symbol, with the linkage and the comdat that it gets back in its own part."""

    symbol: Global
    linkage: int
    comdat: int


class Renaming(NamedTuple):
    """What is done to names and linkages before the first cut."""

    names_the_unnamed: bool
    promotions: Mapping[str, str]
    unshared: Collection[str] = ()
    """The new names of definitions that keep their linkage, since no other part uses them."""


class Content(NamedTuple):
    """What a part is made of, under promoted names."""

    defined: list[str]
    imported: list[str]

    @classmethod
    def of_all(cls, parts: Sequence["Content"]) -> "Content":
        defined = dict.fromkeys(name for part in parts for name in part.defined)
        imported = dict.fromkeys(name for part in parts for name in part.imported if name not in defined)
        return cls(list(defined), list(imported))


class HollowModule:
    """A lazily read module in which every definition is `available_externally`, until a part claims it."""

    def __init__(
        self, bitcode: bytes, planned: Sequence[str], renaming: Renaming, fixups: PartFixups, style: CutStyle
    ) -> None:
        """Definitions that are not `planned` are copied to whoever uses them."""
        self._size, self._fixups, self._style = len(bitcode), fixups, style
        self._context = Context(keep_value_names=not style.final)
        module = self._module = self._context.read_bitcode(bitcode, lazily=True)
        if style.final:
            module.forget_source_directory()
        if renaming.names_the_unnamed:
            name_globals(module)
        self._weak_declarations = module.find_all(fixups.weak_declarations)
        self._inlined = list(map(Function, module.find_all(fixups.always_inlined)))
        self._with_assembly = module.find_all(fixups.with_assembly)
        self._used = {name: module.used_list(name) for name in USED_LISTS}
        for used in module.find_all(USED_LISTS):
            used.delete_variable()
        for variable in module.find_all(fixups.never_written):
            variable.mark_constant()
        # In a shard, these placeholders tell the sizes of the variables of other shards.
        variables = module.variables() if style.for_optimizer else []
        self._placeholders = {v.name for v in variables if v.is_externally_initialized and v.linkage in _COPIES}
        self._transparent = set(module.find_all(fixups.transparent_aliases))
        self._indirect = module.aliases_and_ifuncs()
        names = [name for name in planned if name != ANCHOR]
        symbols = module.find_all(names)
        self._names = dict(zip(symbols, map(renaming.promotions.get, names, names), strict=True))
        self._symbols = {name: symbol for symbol, name in self._names.items()}
        self._linkages, self._comdats = module.hollow(symbols)
        # Most symbols are deleted from any one part, so only those that stay are promoted.
        self._unpromoted = {symbol for symbol, name in zip(symbols, names, strict=True) if name in renaming.promotions}
        self._promoted, self.unshared = frozenset(self._unpromoted), renaming.unshared
        """The latter may be set until the first cut."""
        self._unit_lists = UnitLists(module)
        self._body_mover: BodyMover | None = None
        # With this on, `globaldce` would take virtual functions that only other parts call for dead.
        module.zero_flag("Virtual Function Elim")
        for flag in _FLAGS_OF_THE_FILE if style.is_among_inputs else ():
            module.zero_flag(flag)

    def __del__(self) -> None:
        self._context.close()

    def extract(self, content: Content, is_last_cut: bool) -> bytes:
        return in_fork(partial(self.carve, content, is_last_cut))

    @contextmanager
    def borrow(self, name: str, uses: Sequence[str], declare: Declare) -> Iterator[Module]:
        """One function alone, and quickly, for a module without debug info. It comes with no comdat or alias."""
        original, linkage, _ = self._definition(name)
        if self._body_mover is None:
            from rabbet.llvm.body_transfer import BodyMover

            self._promote(self._names)
            self._body_mover = BodyMover(self._module)
        with self._body_mover.moved_out(Function(original), self._module.find_all(uses), declare) as (module, copy):
            copy.name, copy.linkage, copy.visibility = name, linkage, original.visibility
            yield module

    def _promote(self, symbols: Iterable[Global]) -> None:
        for symbol in symbols:
            if symbol in self._unpromoted:
                self._unpromoted.remove(symbol)
                symbol.name = name = self._names[symbol]
                if name not in self.unshared:
                    symbol.visibility = Visibility.HIDDEN

    def _definition(self, name: str) -> _Definition:
        symbol = self._symbols[name]
        linkage = self._linkages[symbol]
        if name not in self.unshared:
            # A linkonce definition may now be used only by other parts.
            linkage = Linkage.UNDROPPABLE.get(linkage, linkage)
            if symbol in self._promoted and linkage in Linkage.LOCAL:
                linkage = Linkage.EXTERNAL
        return _Definition(symbol, linkage, self._comdats.get(symbol, 0))

    def carve(self, content: Content, is_last_cut: bool) -> bytes:
        """Like `extract`, but uses this module up."""
        return self.reduce_to(content, is_last_cut).to_bitcode()

    def reduce_to(self, content: Content, is_last_cut: bool) -> Module:
        module, is_anchor = self._module, ANCHOR in content.defined
        self._promote(self._indirect)
        own = {name: self._definition(name) for name in content.defined if name != ANCHOR}
        symbols = {definition.symbol for definition in own.values()}
        imports = {name: _Definition(self._symbols[name], Linkage.AVAILABLE_EXTERNALLY, 0) for name in content.imported}
        functions = [definition.symbol for definition in own.values() if definition.symbol.kind == Kind.FUNCTION]
        with bounded_reading(self._size):
            module.materialize(held.symbol for held in (own | imports).values() if held.symbol.kind == Kind.FUNCTION)
            while needed := [f for f in self._inlined if f.is_used and not f.is_materialized]:
                module.materialize(needed)
            forget_source_offsets(self._with_assembly)
            self._declare_foreign_aliases(symbols)
            self._share_used_lists(symbols, is_anchor)
            self._delete_all_but(own | imports)
            if not is_anchor:
                module.assembly = self._fixups.shared_assembly
            if not self._style.final:
                # Otherwise linking the parts again would leave a second DIGlobalVariable, without a global.
                self._unit_lists.forget(v for v in module.variables() if v in self._names and v not in symbols)
            self._unit_lists.hand_back(functions, is_anchor=is_anchor)
            self._describe_other_parts(own)
            if is_last_cut:
                if self._style.for_optimizer:
                    optimizer_hints.hide_constructors(module)
                else:
                    bind(module, self._fixups.bindings, self._style.suffix)
                # Whoever compiles a final part verifies it, which spares the parts that are found in a cache.
                if not self._style.final:
                    module.verify()
        return module

    def _declare_foreign_aliases(self, own: set[Global]) -> None:
        for symbol in self._indirect:
            if symbol in self._transparent and symbol not in own:
                symbol.replace_uses_with(symbol.base)
            elif symbol.is_used and symbol not in own:
                # How code reaches an ifunc decides whether the linker exports it, or a stub in its place.
                is_reached_directly = symbol.kind == Kind.IFUNC and self._style.copies_constants and symbol.is_dso_local
                declaration = self._module.replace_with_declaration(symbol)
                # Otherwise LLVM would conclude that the alias and its aliasee have different addresses.
                declaration.mark_unnamed_addr()
                if is_reached_directly:
                    declaration.mark_dso_local()

    def _share_used_lists(self, own: set[Global], is_anchor: bool) -> None:
        for name, members in self._used.items():
            ours = [member for member in members if member in own or (is_anchor and member not in self._names)]
            if name == COMPILER_USED:
                ours = list(dict.fromkeys([*ours, *self._weak_declarations]))
            if ours:
                self._module.add_used_list(name, ours)

    def _delete_all_but(self, own: Mapping[str, _Definition]) -> None:
        for definition in own.values():
            # Neither deleted nor stripped of its name, even if it is an unused local.
            definition.symbol.linkage = Linkage.EXTERNAL
        # `globaldce` drops empty constructors, although the linker may yet replace a weak one.
        tables = {name: own[name].symbol for name in STRUCTOR_LISTS if name in own}
        for name, table in tables.items():
            table.name = f"rabbet.{name}"
        for function in self._inlined:
            function.linkage = Linkage.LINKONCE_ODR

        self._module.run_passes("elim-avail-extern,globaldce" + (",strip-nondebug" if self._style.final else ""))

        self._promote(self._module.globals())
        for name, table in tables.items():
            table.name = name
        for survivor in self._module.find_all(self._fixups.always_inlined):
            survivor.linkage = Linkage.AVAILABLE_EXTERNALLY
        for symbol, linkage, comdat in own.values():
            symbol.linkage = linkage
            if comdat:
                symbol.comdat = comdat

    def _describe_other_parts(self, own: Mapping[str, _Definition]) -> None:
        if not self.unshared and not self._style.for_optimizer:
            return
        names = [self._names.get(symbol) or symbol.name for symbol in self._module.globals()]
        foreign = {name: self._definition(name) for name in names if name in self._symbols and name not in own}
        for name, definition in foreign.items():
            if definition.linkage in _UNREACHABLE:
                # It could bind to a library's symbol of that name, unnoticed.
                raise ModuleError(f"internal error (the local '{name}' is used by another part); please report it")
        if self._style.for_optimizer and not self._style.is_among_inputs:
            exported = (name for name in foreign if not name.endswith(self._style.suffix))
            defined = [name for name in exported if foreign[name].linkage not in _COPIES]
            optimizer_hints.mark_as_programs_own(self._module, defined)
        if self._style.for_optimizer and optimizer_hints.asks_for_sizes(names):
            fixed = (name for name, held in foreign.items() if held.linkage not in Linkage.INTERPOSABLE)
            variables = {name for name in fixed if self._symbols[name] not in self._indirect}
            optimizer_hints.reveal_sizes(self._module, self._placeholders | variables)


def extract_all(shard: bytes, parts: Sequence[Content], fixups: PartFixups, style: CutStyle) -> list[bytes]:
    """Cut a shard, whose locals are promoted already, into its parts.

    A shard is so small that reading it again for each part is quicker than forking.
    """
    defined, imported = Content.of_all(parts)
    hollow = partial(HollowModule, shard, [*defined, *imported], Renaming(False, {}, set(defined)), fixups, style)
    return [hollow().carve(part, is_last_cut=True) for part in parts]
