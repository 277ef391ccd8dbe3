"""Finding all that code can reach from some place, before any of it runs. An undefined symbol is found here."""

from collections.abc import Callable, Sequence

from rabbet.jit.client.libcalls import can_be_withdrawn, helpers_in, is_open_to
from rabbet.jit.client.namespace import Namespace
from rabbet.jit.client.symbols import Member, Symbol
from rabbet.jit.protocol.summary import RESIDENT, Binding, is_linkers_own
from rabbet.linker.promoted_names import SUFFIX
from rabbet.system.errors import RabbetError

Link = Symbol | int | None
"""What a name means: a symbol of the JIT, an address outside it, or None for a module's own local."""

ImportsOf = Callable[[Sequence[tuple[Member, int]]], list[list[str]]]
"""Compiles parts, and tells the undefined symbols of each one's object."""


class Reach:
    def __init__(self, namespace: Namespace, find_outside: Callable[[str], int], imports_of: ImportsOf | None) -> None:
        """Without `imports_of`, it follows only the names in the IR."""
        self._namespace, self._find_outside, self._imports_of = namespace, find_outside, imports_of
        self._helpers = list(helpers_in(namespace)) if imports_of else []
        self.presumed: dict[Member, list[Symbol]] = {}
        self.parts: dict[Member, set[int]] = {}
        self.symbols: dict[Symbol, None] = {}
        self.links: dict[Member, dict[str, Link]] = {}
        self._pending: list[tuple[Member, int]] = []

    def from_symbol(self, symbol: Symbol) -> None:
        self._visit_symbol(symbol)
        self._spread()

    def from_part(self, member: Member, part: int) -> None:
        self._visit(member, part)
        self._spread()

    def defines(self, name: str) -> bool:
        """Whether the JIT has a definition that needs no declaration, as a Python function would."""
        symbol = self._namespace.symbols.get(name)
        return symbol is not None and (symbol.winner is not None or isinstance(symbol.given, int))

    def _visit_symbol(self, symbol: Symbol) -> None:
        if winner := symbol.winner:
            self.symbols[symbol] = None
            self._visit(winner, winner.outline.definitions[symbol.name].part)

    def _visit(self, member: Member, part: int) -> None:
        if member.failure:
            raise RabbetError(f"cannot use {member.name}, since a constructor of it has failed: {member.failure}")
        if part not in member.checked and part not in (seen := self.parts.setdefault(member, set())):
            seen.add(part)
            self._pending.append((member, part))
            self._visit(member, RESIDENT)

    def _spread(self) -> None:
        while self._pending:
            waiting = [(member, part) for member, part in self._follow_names() if part != RESIDENT]
            if waiting and self._helpers:
                self._follow_helpers(waiting)

    def _follow_names(self) -> list[tuple[Member, int]]:
        """Returns the parts that it has been through."""
        followed = []
        while self._pending:
            member, part = self._pending.pop()
            followed.append((member, part))
            links = self.links.setdefault(member, {})
            for name in member.outline.parts[part].uses:
                if name not in links:
                    self._follow(member, part, name, links)
            for name in (*member.outline.may_use, *member.unforeseen) if part == RESIDENT else ():
                if name not in links and (self.defines(name) or name in member.unforeseen):
                    self._follow(member, part, name, links)
        return followed

    def _follow_helpers(self, parts: list[tuple[Member, int]]) -> None:
        presumed = [helper for helper in self._helpers if can_be_withdrawn(helper) and self._is_complete(helper)]
        for member in dict.fromkeys(member for member, _ in parts):
            self.presumed[member] = [helper for helper in presumed if is_open_to(member, helper)]
            for helper in self.presumed[member]:
                self._visit_symbol(helper)
        doubtful = [helper for helper in self._helpers if helper not in presumed]
        asked = [(member, part) for member, part in parts if any(is_open_to(member, helper) for helper in doubtful)]
        if asked and self._imports_of:
            for (member, part), names in zip(asked, self._imports_of(asked), strict=True):
                for name in (helper.name for helper in doubtful if helper.name in names):
                    self._follow(member, part, name, self.links[member])

    def _is_complete(self, symbol: Symbol) -> bool:
        try:
            Reach(self._namespace, self._find_outside, None).from_symbol(symbol)
        except RabbetError:
            return False
        return True

    def _follow(self, member: Member, part: int, name: str, links: dict[str, Link]) -> None:
        own, imported = member.outline.definitions.get(name), member.outline.imports.get(name)
        if own and own.binding is Binding.LOCAL:
            links[name] = None
            self._visit(member, own.part)
            return
        if name in member.bound and member.bound[name] is None:
            return
        symbol = self._namespace.symbols.get(name)
        if symbol and (symbol.definers or symbol.given is not None):
            is_thread_local = bool(symbol.definition and symbol.definition.is_thread_local)
            if imported and imported.is_thread_local != is_thread_local:
                raise RabbetError(f"symbol '{name}' is thread-local in only one of {member.name} and its definition")
            links[name] = symbol
            self._visit_symbol(symbol)
        elif name in member.bound:
            raise self._namespace.undefined(name, _describe(member, part))
        elif not is_linkers_own(name):
            links[name] = address = self._find_outside(name)
            if not address and not (imported and imported.is_weak):
                raise self._namespace.undefined(name, _describe(member, part))


def _describe(member: Member, part: int) -> str:
    if part == RESIDENT:
        return member.name
    return f"'{member.outline.parts[part].content[0].removesuffix(SUFFIX)}' in {member.name}"
