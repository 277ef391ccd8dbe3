"""What each name means in a JIT: the static linker's rules, for modules that come and go. Plain data, and no LLVM.

A linker sees all modules at once. Here a name stays open to a better definition until its address is given out. From
then on a function can still change, through a jump at that address; anything else is refused.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from rabbet.jit.client.precedence import place_of, wins
from rabbet.jit.protocol.summary import SECTION_BOUNDS, Binding, Definition, Outline
from rabbet.system.errors import RabbetError

if TYPE_CHECKING:
    from rabbet.jit.client.ffi.callbacks import Callback
    from rabbet.jit.client.placement import Placement, Stubs

_PINNED = "its '{}' has been given to `define`"
# All of a process must free with the allocator that it allocates with.
_ALLOCATOR = re.compile(r"free|realloc|(_Zn[wa]m|_Zd[la]Pvm?)(St11align_val_t)?(RKSt9nothrow_t)?")


class UndefinedSymbol(RabbetError):
    pass


class Member:
    """A module in a JIT."""

    def __init__(self, name: str, number: int, outline: Outline, is_optimized: bool) -> None:
        self.name, self.number, self.outline, self.is_optimized = name, number, outline, is_optimized
        self.placement: Placement | None = None
        self.bound: dict[str, Symbol | None] = {}
        """The names that its code may be using. None is for one outside the JIT."""
        self.checked: set[int] = set()
        """Parts from which all that can be reached is bound."""
        self.open_guards: list[Symbol] = []
        """Of other modules' static objects, which this one may be the first to construct."""
        self.open_library_guards: list[str] = []
        """The same, of libraries' static objects."""
        self.left_to_libraries: frozenset[str] = frozenset()
        """Its definitions that count as declarations."""
        self.unforeseen: list[str] = []
        """Names that its resident part's object uses, though its IR does not."""
        self.presumed: set[Symbol] = set()
        """The helpers that its code may be calling."""
        self.failure = ""
        """Of its constructors."""

    @property
    def placed(self) -> "Placement":
        assert self.placement
        return self.placement


class Symbol:
    def __init__(self, name: str) -> None:
        self.name = name
        self.definers: list[Member] = []
        """The first wins."""
        self.given: int | Callback | None = None
        """By `JIT.define`, which beats them all."""
        self.users: set[Member] = set()
        self.presumed_users: set[Member] = set()
        self.is_pinned = False
        """Its address has been given another name, by `JIT.define`."""
        self.generation = 0
        """Counts the times that it has stopped being what a function or variable object was made for."""
        self.commitment: Commitment | None = None

    @property
    def winner(self) -> Member | None:
        return self.definers[0] if self.definers and self.given is None else None

    @property
    def is_used(self) -> bool:
        return bool(self.users) or self.is_pinned

    @property
    def may_be_used(self) -> bool:
        return self.is_used or bool(self.presumed_users)

    @property
    def definition(self) -> Definition | None:
        return self.winner.outline.definitions[self.name] if self.winner else None


class Commitment:
    """An address that has been given out."""

    def __init__(self, address: int, definition: Definition, owner: Member, stubs: "Stubs | None") -> None:
        self.address, self.definition, self.owner, self.stubs = address, definition, owner, stubs
        self.leads_to: Member | None = owner


class Defeat(NamedTuple):
    """A symbol as it was before a new module won it."""

    symbol: Symbol
    definers: list[Member]
    generation: int


class Namespace:
    def __init__(self) -> None:
        self.members: dict[Member, None] = {}
        self.symbols: dict[str, Symbol] = {}

    def admit(self, member: Member, replace: bool) -> list[Defeat]:
        self._check_sections(member)
        own = (item for item in member.outline.definitions.items() if item[0] not in member.left_to_libraries)
        exported = {name: definition for name, definition in own if definition.binding is not Binding.LOCAL}
        _check_allocator(member, exported)
        known = (self.symbols[name] for name in exported if name in self.symbols)
        won = {symbol for symbol in known if wins(symbol, member, replace, self.members)}
        self.members[member] = None
        defeats = []
        for name, definition in exported.items():
            symbol = self.symbols.get(name) or self.symbols.setdefault(name, Symbol(name))
            if symbol not in won:
                symbol.definers.append(member)
                continue
            defeats.append(Defeat(symbol, list(symbol.definers), symbol.generation))
            old = symbol.definition
            symbol.generation += old is not None and old.type != definition.type
            # A weak definition stays behind the new one, as it would in a link.
            is_gone = old is not None and old.binding is Binding.STRONG
            symbol.definers[: int(is_gone)] = [member]
        return defeats

    def give(self, name: str, value: "int | Callback") -> None:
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
                users = [user.name for user in self.members if user in symbol.users and user is not member]
                if users or symbol.is_pinned:
                    use = (
                        f"{users[0]} uses its '{symbol.name}'; remove that first"
                        if users
                        else _PINNED.format(symbol.name)
                    )
                    raise RabbetError(f"cannot remove {member.name}: {use}")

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
                symbol.generation += old is not None and (not symbol.definition or symbol.definition.type != old.type)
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
        names = dict.fromkeys(
            (*member.outline.definitions, *member.bound, *(helper.name for helper in member.presumed))
        )
        return [self.symbols[name] for name in names if name in self.symbols]

    def undefined(self, name: str, user: str = "") -> UndefinedSymbol:
        used = f", which {user} uses" if user else ""
        for member in self.members:
            if name in member.outline.internals:
                return UndefinedSymbol(
                    f"the symbol '{name}'{used}{',' * bool(user)} exists in {member.name}, but is internal; "
                    f"to expose it, add that module with expose=[{name!r}]"
                )
        was_removed = " (its unit has been removed)" * (name in self.symbols)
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
