"""Finding all that code can reach from some place, before any of it runs. An undefined symbol is found here."""

from collections.abc import Callable

from rabbet.errors import RabbetError
from rabbet.jit.model import RESIDENT, Binding, is_linkers_own
from rabbet.jit.namespace import Member, Namespace, Symbol
from rabbet.jit.parts import STYLE

Link = Symbol | int | None
"""What a name means: a symbol of the JIT, an address outside it, or None for a module's own local."""


class Reach:
    def __init__(self, namespace: Namespace, find_outside: Callable[[str], int]) -> None:
        self._namespace, self._find_outside = namespace, find_outside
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
            member, part = self._pending.pop()
            links = self.links.setdefault(member, {})
            for name in member.outline.parts[part].uses:
                if name not in links:
                    self._follow(member, part, name, links)
            for name in member.outline.may_use if part == RESIDENT else ():
                symbol = self._namespace.symbols.get(name)
                if name not in links and symbol and (symbol.winner or isinstance(symbol.given, int)):
                    self._follow(member, part, name, links)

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
    return f"'{member.outline.parts[part].content[0].removesuffix(STYLE.suffix)}' in {member.name}"
