"""What each name means in a JIT: the static linker's rules, for modules that come and go. Plain data, and no LLVM.

A linker sees all modules at once. Here a name stays open to a better definition until its address is given out. From
then on a function can still change, through a jump at that address; anything else is refused.
"""

import re
from typing import NamedTuple

from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.precedence import place_of, wins
from rabbet.jit.client.symbols import Member, Symbol
from rabbet.jit.protocol.summary import SECTION_BOUNDS, Binding, Definition
from rabbet.system.errors import RabbetError

# All of a process must free with the allocator that it allocates with.
_ALLOCATOR = re.compile(r"free|realloc|(_Zn[wa]m|_Zd[la]Pvm?)(St11align_val_t)?(RKSt9nothrow_t)?")


class UndefinedSymbol(RabbetError):
    pass


class Defeat(NamedTuple):
    """A symbol as it was before a new module won it."""

    symbol: Symbol
    definers: list[Member]
    generation: int


class Namespace:
    def __init__(self) -> None:
        self.members: dict[Member, None] = {}
        self.symbols: dict[str, Symbol] = {}

    def admit(self, member: Member, *, replace: bool) -> list[Defeat]:
        self._check_sections(member)
        own = (item for item in member.outline.definitions.items() if item[0] not in member.left_to_libraries)
        exported = {name: definition for name, definition in own if definition.binding is not Binding.LOCAL}
        _check_allocator(member, exported)
        known = (self.symbols[name] for name in exported if name in self.symbols)
        won = {symbol for symbol in known if wins(symbol, member, self.members, replace=replace)}
        self.members[member] = None
        defeats = []
        for name, definition in exported.items():
            symbol = self.symbols.get(name) or self.symbols.setdefault(name, Symbol(name))
            if symbol not in won:
                symbol.definers.append(member)
                continue
            defeats.append(Defeat(symbol, list(symbol.definers), symbol.generation))
            old = symbol.definition
            if old and old.type != definition.type:
                symbol.generation += 1
            # A weak definition stays behind the new one, as it would in a link. A strong one is gone for good.
            if old and old.binding is Binding.STRONG:
                del symbol.definers[0]
            symbol.definers.insert(0, member)
        return defeats

    def give(self, name: str, value: int | Callback) -> None:
        symbol = self.symbols.setdefault(name, Symbol(name))
        if symbol.given is not None or (symbol.definition and symbol.definition.binding is Binding.STRONG):
            raise RabbetError(f"duplicate symbol '{name}': it is already defined {place_of(symbol)}")
        if symbol.commitment:
            raise RabbetError(f"cannot define '{name}': code is already bound to its definition in IR; define it first")
        symbol.given = value

    def check_removal(self, member: Member) -> None:
        """A function's callers can be told that it has gone, at its stub. Other users could not."""
        for symbol in self.symbols_of(member):
            held = symbol.commitment
            if held and held.owner is member and held.stubs is None:
                refusal = f"cannot remove {member.name}"
                if users := [user.name for user in self.members if user in symbol.users and user is not member]:
                    raise RabbetError(f"{refusal}: {users[0]} uses its '{symbol.name}'; remove that first")
                if symbol.is_pinned:
                    raise RabbetError(f"{refusal}: its '{symbol.name}' has been given to `define`")

    def withdraw(self, member: Member) -> list[Symbol]:
        """Returns the symbols that led to it, and whose addresses remain."""
        del self.members[member]
        remaining = []
        for symbol in self.symbols_of(member):
            symbol.users.discard(member)
            symbol.presumed_users.discard(member)
            if member in symbol.definers:
                old = symbol.definition
                symbol.definers.remove(member)
                if old and (not symbol.definition or symbol.definition.type != old.type):
                    symbol.generation += 1
            if held := symbol.commitment:
                if (held.owner is member and held.stubs is None) or not (symbol.definers or symbol.may_be_used):
                    symbol.commitment = None
                    if held.stubs:
                        held.stubs.commitments -= 1
                elif held.leads_to is member:
                    remaining.append(symbol)
            if not (symbol.definers or symbol.may_be_used or symbol.given is not None):
                del self.symbols[symbol.name]
        return remaining

    def symbols_of(self, member: Member) -> list[Symbol]:
        names = (*member.outline.definitions, *member.bound, *(helper.name for helper in member.presumed))
        return [self.symbols[name] for name in dict.fromkeys(names) if name in self.symbols]

    def undefined(self, name: str, user: str = "") -> UndefinedSymbol:
        used, aside = (f", which {user} uses", f", which {user} uses,") if user else ("", "")
        for member in self.members:
            if name in member.outline.internals:
                return UndefinedSymbol(
                    f"the symbol '{name}'{aside} exists in {member.name}, but is internal; "
                    f"to expose it, add that module with expose=[{name!r}]"
                )
        was_removed = " (its unit has been removed)" if name in self.symbols else ""
        return UndefinedSymbol(
            f"undefined symbol '{name}'{was_removed}{used}; add a module or library that has it, or `define` it"
        )

    def _check_sections(self, member: Member) -> None:
        if not member.outline.needs_loader:
            return
        for other in self.members:
            for reader, holder in ((member, other), (other, member)):
                for section in holder.outline.sections:
                    if any(bound + section in reader.outline.imports for bound in SECTION_BOUNDS):
                        raise RabbetError(
                            f"cannot add {member.name}: {reader.name} reads section '{section}' from end to end, and "
                            f"would miss what {holder.name} puts there; join the two with rabbet.link, and add that"
                        )


def _check_allocator(member: Member, exported: dict[str, Definition]) -> None:
    for name in filter(_ALLOCATOR.fullmatch, exported):
        if exported[name].binding is Binding.STRONG and exported[name].is_function:
            raise RabbetError(
                f"cannot add {member.name}: it defines '{name}', but the libraries of a running process keep their own "
                "allocator, and memory would pass between the two; rename it, or use `rabbet run`"
            )
