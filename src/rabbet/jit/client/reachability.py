"""Finding all that code can reach from some place, before any of it runs. An undefined symbol is found here."""

from collections.abc import Callable, Sequence

from rabbet.cutter.promoted_names import SUFFIX
from rabbet.jit.client.libcalls import can_be_withdrawn, is_open_to, libcalls_in
from rabbet.jit.client.namespace import Namespace
from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.jit.protocol.summary import EAGER, Binding, is_linkers_own
from rabbet.system.errors import RabbetError

Referent = JitSymbol | int | None
"""What a name means: a symbol of the JIT, an address outside it, or None for a module's own local."""

FindOutside = Callable[[str, bool], int]
"""Gives the address of a name that no module defines, or 0. It is told whether the reference is weak."""

ImportsOf = Callable[[Sequence[tuple[JitModule, int]]], list[list[str]]]
"""Compiles parts, and tells the undefined symbols of each one's object."""


class Reachability:
    """One walk along the uses of parts. It records what must be loaded and bound, and changes nothing."""

    def __init__(self, namespace: Namespace, find_outside: FindOutside, imports_of: ImportsOf | None) -> None:
        """Without `imports_of`, it follows only the names in the IR."""
        self._namespace, self._find_outside, self._imports_of = namespace, find_outside, imports_of
        self._libcalls = list(libcalls_in(namespace)) if imports_of else []
        self.presumed: dict[JitModule, list[JitSymbol]] = {}
        """The libcalls that each module is presumed to make."""
        self.parts: dict[JitModule, set[int]] = {}
        self.symbols: dict[JitSymbol, None] = {}
        self.links: dict[JitModule, dict[str, Referent]] = {}
        self._pending: list[tuple[JitModule, int]] = []

    def from_symbol(self, symbol: JitSymbol) -> None:
        self._visit_symbol(symbol)
        self._spread()

    def from_part(self, module: JitModule, part: int) -> None:
        self._visit(module, part)
        self._spread()

    def defines(self, name: str) -> bool:
        """Whether the JIT has a definition that can be used undeclared. A Python function needs a declaration."""
        symbol = self._namespace.symbols.get(name)
        return symbol is not None and (symbol.winner is not None or isinstance(symbol.given, int))

    def _visit_symbol(self, symbol: JitSymbol) -> None:
        if winner := symbol.winner:
            self.symbols[symbol] = None
            self._visit(winner, winner.summary.definitions[symbol.name].part)

    def _visit(self, module: JitModule, part: int) -> None:
        if module.failure:
            raise RabbetError(f"cannot use {module.name}, since a constructor of it has failed: {module.failure}")
        if part not in module.checked and part not in (seen := self.parts.setdefault(module, set())):
            seen.add(part)
            self._pending.append((module, part))
            self._visit(module, EAGER)

    def _spread(self) -> None:
        while self._pending:
            waiting = [(module, part) for module, part in self._follow_names() if part != EAGER]
            if waiting and self._libcalls:
                self._follow_libcalls(waiting)

    def _follow_names(self) -> list[tuple[JitModule, int]]:
        """Returns the parts that it has been through."""
        followed = []
        while self._pending:
            module, part = self._pending.pop()
            followed.append((module, part))
            links = self.links.setdefault(module, {})
            for name in module.summary.parts[part].uses:
                if name not in links:
                    self._follow(module, part, name, links)
            for name in (*module.summary.may_use, *module.unforeseen) if part == EAGER else ():
                if name not in links and (self.defines(name) or name in module.unforeseen):
                    self._follow(module, part, name, links)
        return followed

    def _follow_libcalls(self, parts: list[tuple[JitModule, int]]) -> None:
        """See `libcalls.py`."""
        presumed = [libcall for libcall in self._libcalls if can_be_withdrawn(libcall) and self._is_complete(libcall)]
        for module in dict.fromkeys(module for module, _ in parts):
            self.presumed[module] = [libcall for libcall in presumed if is_open_to(module, libcall)]
            for libcall in self.presumed[module]:
                self._visit_symbol(libcall)
        doubtful = [libcall for libcall in self._libcalls if libcall not in presumed]
        asked = [(module, part) for module, part in parts if any(is_open_to(module, libcall) for libcall in doubtful)]
        if asked and self._imports_of:
            for (module, part), names in zip(asked, self._imports_of(asked), strict=True):
                for name in (libcall.name for libcall in doubtful if libcall.name in names):
                    self._follow(module, part, name, self.links[module])

    def _is_complete(self, symbol: JitSymbol) -> bool:
        """Whether all that it can reach is defined."""
        try:
            Reachability(self._namespace, self._find_outside, None).from_symbol(symbol)
        except RabbetError:
            return False
        return True

    def _follow(self, module: JitModule, part: int, name: str, links: dict[str, Referent]) -> None:
        own, imported = module.summary.definitions.get(name), module.summary.imports.get(name)
        if own and own.binding is Binding.LOCAL:
            links[name] = None
            self._visit(module, own.part)
            return
        if name in module.bound and module.bound[name] is None:
            return
        symbol = self._namespace.symbols.get(name)
        if symbol and (symbol.definers or symbol.given is not None):
            is_thread_local = bool(symbol.definition and symbol.definition.is_thread_local)
            if imported and imported.is_thread_local != is_thread_local:
                raise RabbetError(f"symbol '{name}' is thread-local in only one of {module.name} and its definition")
            links[name] = symbol
            self._visit_symbol(symbol)
        elif name in module.bound:
            raise self._namespace.undefined(name, _describe(module, part))
        elif not is_linkers_own(name):
            links[name] = address = self._find_outside(name, bool(imported and imported.is_weak))
            if not address and not (imported and imported.is_weak):
                raise self._namespace.undefined(name, _describe(module, part))


def _describe(module: JitModule, part: int) -> str:
    if part == EAGER:
        return module.name
    return f"'{module.summary.parts[part].content[0].removesuffix(SUFFIX)}' in {module.name}"
