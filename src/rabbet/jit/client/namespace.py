"""What each name means in a JIT: the static linker's rules, for modules that come and go. Plain data, and no LLVM.

A linker sees all modules at once. Here a name stays open to a better definition until its address is given out. From
then on a function can still change, through a jump at that address; anything else is refused.
"""

from typing import NamedTuple

from rabbet.jit.client.allocators import allocator_of, check_allocator
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.precedence import place_of, rebinding_obstacle, wins
from rabbet.jit.client.symbols import FixedAddress, JitModule, JitSymbol
from rabbet.jit.protocol.summary import SECTION_BOUNDS, Binding
from rabbet.system.errors import RabbetError


class UndefinedSymbol(RabbetError):
    """An error that a later `add` or `define` may cure, and so one that constructors wait out."""


class Override(NamedTuple):
    """A symbol as it was before a new module overrode it, for undoing an `add` that fails."""

    symbol: JitSymbol
    definers: list[JitModule]
    generation: int
    fixed: FixedAddress | None


class Namespace:
    """The symbol table of one JIT."""

    def __init__(self) -> None:
        self.modules: dict[JitModule, None] = {}
        self.symbols: dict[str, JitSymbol] = {}
        self._allocators: dict[JitModule, list[str]] = {}

    def admit(self, module: JitModule, *, replace: bool) -> list[Override]:
        """Enter a module's definitions. If it is refused, nothing has changed."""
        self._check_sections(module)
        own = (item for item in module.summary.definitions.items() if item[0] not in module.left_to_libraries)
        exported = {name: definition for name, definition in own if definition.binding is not Binding.LOCAL}
        self._check_allocator(module)
        known = (self.symbols[name] for name in exported if name in self.symbols)
        won = {symbol for symbol in known if wins(symbol, module, self.modules, self.symbols, replace=replace)}
        self.modules[module] = None
        if allocator := allocator_of(module):
            self._allocators[module] = allocator
        overrides = []
        for name, definition in exported.items():
            symbol = self.symbols.get(name) or self.symbols.setdefault(name, JitSymbol(name))
            if symbol not in won:
                symbol.definers.append(module)
                continue
            overrides.append(Override(symbol, list(symbol.definers), symbol.generation, symbol.fixed))
            old = symbol.definition
            if old and old.type != definition.type:
                symbol.generation += 1
            # No jump can stand for a variable. And what is left of old callers must not reach a new signature.
            is_new_kind = old and (not old.is_function or (old.type != definition.type and symbol.users))
            if is_new_kind and symbol.fixed:
                self.set_fixed(symbol, None)
            # A weak definition stays behind the new one, as it would in a link. A strong one is gone for good.
            if old and old.binding is Binding.STRONG:
                del symbol.definers[0]
            symbol.definers.insert(0, module)
        return overrides

    def set_fixed(self, symbol: JitSymbol, fixed: FixedAddress | None) -> None:
        for each, change in ((symbol.fixed, -1), (fixed, 1)):
            if each and each.stubs:
                each.stubs.fixed_count += change
        symbol.fixed = fixed

    def give(self, name: str, value: int | Callback) -> JitSymbol | None:
        """Returns the symbol if code is bound to another address of it."""
        symbol = self.symbols.setdefault(name, JitSymbol(name))
        if isinstance(symbol.given, Callback) and isinstance(value, Callback):
            symbol.given.function = value.function
            return None
        if symbol.given is not None and (obstacle := rebinding_obstacle(symbol, symbol.users)):
            raise RabbetError(f"cannot define '{name}' again: it {obstacle}")
        if symbol.definition and symbol.definition.binding is Binding.STRONG:
            raise RabbetError(f"duplicate symbol '{name}': it is already defined {place_of(symbol)}")
        if symbol.fixed:
            raise RabbetError(f"cannot define '{name}': code is already bound to its definition in IR; define it first")
        symbol.given = value
        return symbol if symbol.users else None

    def check_removal(self, module: JitModule) -> None:
        """Refuse while others use a symbol of it that has no stub. Only a stub can be made to raise an error."""
        for symbol in self.symbols_of(module):
            fixed = symbol.fixed
            if fixed and fixed.owner is module and fixed.stubs is None:
                refusal = f"cannot remove {module.name}"
                if users := [user.name for user in self.modules if user in symbol.users and user is not module]:
                    raise RabbetError(f"{refusal}: {users[0]} uses its '{symbol.name}'; remove that first")
                if symbol.is_pinned:
                    raise RabbetError(f"{refusal}: its '{symbol.name}' has been given to `define`")

    def withdraw(self, module: JitModule) -> list[JitSymbol]:
        """Take a module out. Returns the symbols whose addresses lead to it and are still needed."""
        del self.modules[module]
        self._allocators.pop(module, None)
        remaining = []
        for symbol in self.symbols_of(module):
            symbol.users.discard(module)
            symbol.presumed_users.discard(module)
            if module in symbol.definers:
                old = symbol.definition
                symbol.definers.remove(module)
                if old and (not symbol.definition or symbol.definition.type != old.type):
                    symbol.generation += 1
            if fixed := symbol.fixed:
                if (fixed.owner is module and fixed.stubs is None) or not (symbol.definers or symbol.may_be_used):
                    self.set_fixed(symbol, None)
                elif fixed.leads_to is module:
                    remaining.append(symbol)
            if not (symbol.definers or symbol.may_be_used or symbol.given is not None):
                del self.symbols[symbol.name]
        return remaining

    def symbols_of(self, module: JitModule) -> list[JitSymbol]:
        names = (*module.summary.definitions, *module.bound, *(libcall.name for libcall in module.presumed))
        return [self.symbols[name] for name in dict.fromkeys(names) if name in self.symbols]

    def undefined(self, name: str, user: str = "") -> UndefinedSymbol:
        used, aside = (f", which {user} uses", f", which {user} uses,") if user else ("", "")
        for module in self.modules:
            if name in module.summary.internals:
                return UndefinedSymbol(
                    f"the symbol '{name}'{aside} exists in {module.name}, but is internal; "
                    f"to expose it, add that module with expose=[{name!r}]"
                )
        was_removed = " (its unit has been removed)" if name in self.symbols else ""
        return UndefinedSymbol(
            f"undefined symbol '{name}'{was_removed}{used}; add a module or library that has it, or `define` it"
        )

    def _check_allocator(self, module: JitModule) -> None:
        own = allocator_of(module)
        if allocator := [*own, *(name for names in self._allocators.values() for name in names)]:
            check_allocator(module, allocator, [module, *self.modules] if own else [module])

    def _check_sections(self, module: JitModule) -> None:
        if not module.summary.needs_loader:
            return
        for other in self.modules:
            for reader, holder in ((module, other), (other, module)):
                for section in holder.summary.sections:
                    if any(bound + section in reader.summary.imports for bound in SECTION_BOUNDS):
                        raise RabbetError(
                            f"cannot add {module.name}: {reader.name} reads section '{section}' from end to end, and "
                            f"would miss what {holder.name} puts there; join the two with rabbet.link, and add that"
                        )
