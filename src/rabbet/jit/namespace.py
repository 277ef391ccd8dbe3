"""What each name means in a JIT: the static linker's rules, for modules that come and go. Plain data, and no LLVM.

A linker sees all modules at once. Here a name stays open to a better definition until its address is given out. From
then on a function can still change, through a jump at that address; anything else is refused.
"""

from typing import TYPE_CHECKING

from rabbet.errors import RabbetError
from rabbet.jit.model import SECTION_BOUNDS, Binding, Definition, Outline

if TYPE_CHECKING:
    from rabbet.jit.callbacks import Callback
    from rabbet.jit.placement import Placement, Stubs


class UndefinedSymbol(RabbetError):
    pass


class Member:
    """A module in a JIT."""

    def __init__(self, name: str, number: int, outline: Outline) -> None:
        self.name, self.number, self.outline = name, number, outline
        self.placement: Placement | None = None
        self.bound: dict[str, Symbol | None] = {}
        """The names that its code may be using. None is for one outside the JIT."""
        self.checked: set[int] = set()
        """Parts from which all that can be reached is bound."""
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
        self.generation = 0
        """Counts the times that it has stopped being what a function or variable object was made for."""
        self.commitment: Commitment | None = None

    @property
    def winner(self) -> Member | None:
        return self.definers[0] if self.definers and self.given is None else None

    @property
    def definition(self) -> Definition | None:
        return self.winner.outline.definitions[self.name] if self.winner else None


class Commitment:
    """An address that has been given out."""

    def __init__(self, address: int, definition: Definition, owner: Member, stubs: "Stubs | None") -> None:
        self.address, self.definition, self.owner, self.stubs = address, definition, owner, stubs
        self.leads_to: Member | None = owner


class Namespace:
    def __init__(self) -> None:
        self.members: dict[Member, None] = {}
        self.symbols: dict[str, Symbol] = {}

    def admit(self, member: Member, replace: bool) -> dict[Symbol, list[Member]]:
        """Returns the symbols that it has won from others, with their definers as they were."""
        self._check_sections(member)
        exported = {n: d for n, d in member.outline.definitions.items() if d.binding is not Binding.LOCAL}
        known = [self.symbols[name] for name in exported if name in self.symbols]
        won = {s: list(s.definers) for s in known if _wins(s, exported[s.name], member, replace)}
        self.members[member] = None
        for name, definition in exported.items():
            symbol = self.symbols.get(name) or self.symbols.setdefault(name, Symbol(name))
            if symbol not in won:
                symbol.definers.append(member)
                continue
            symbol.generation += (old := symbol.definition) is not None and old.type != definition.type
            symbol.definers[: int(old is not None and _replaces(old, definition, replace))] = [member]
        return won

    def give(self, name: str, value: "int | Callback") -> None:
        symbol = self.symbols.setdefault(name, Symbol(name))
        if symbol.given is not None or (symbol.definition and symbol.definition.binding is Binding.STRONG):
            raise RabbetError(f"duplicate symbol '{name}': it is already defined {_where(symbol)}")
        if symbol.commitment:
            raise RabbetError(f"cannot define '{name}': code is already bound to its definition in IR; define it first")
        symbol.given = value

    def check_removal(self, member: Member) -> None:
        """A function's callers can be told that it has gone, at its stub. Other users could not."""
        for symbol in self.symbols_of(member):
            held = symbol.commitment
            if held and held.owner is member and held.stubs is None and (users := symbol.users - {member}):
                user = min(users, key=lambda user: user.number)
                raise RabbetError(
                    f"cannot remove {member.name}: {user.name} uses its '{symbol.name}'; remove that first"
                )

    def withdraw(self, member: Member) -> list[Symbol]:
        """Returns the symbols that led to it, and whose addresses remain."""
        del self.members[member]
        remaining = []
        for symbol in self.symbols_of(member):
            symbol.users.discard(member)
            if member in symbol.definers:
                old = symbol.definition
                symbol.definers.remove(member)
                symbol.generation += old is not None and (not symbol.definition or symbol.definition.type != old.type)
            if held := symbol.commitment:
                if (held.owner is member and held.stubs is None) or not (symbol.definers or symbol.users):
                    symbol.commitment = None
                    if held.stubs:
                        held.stubs.commitments -= 1
                elif held.leads_to is member:
                    remaining.append(symbol)
            if not (symbol.definers or symbol.users or symbol.given is not None):
                del self.symbols[symbol.name]
        return remaining

    def symbols_of(self, member: Member) -> list[Symbol]:
        names = dict.fromkeys((*member.outline.definitions, *member.bound))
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


def _wins(symbol: Symbol, new: Definition, member: Member, replace: bool) -> bool:
    """Raises where the linker would, or where the winner comes too late."""
    name, old = symbol.name, symbol.definition
    duplicate = f"duplicate symbol '{name}': it is defined {_where(symbol)} and in {member.name}"
    if symbol.given is not None:
        if new.binding is Binding.STRONG:
            raise RabbetError(duplicate)
        return False
    if old and old.is_thread_local != new.is_thread_local:
        raise RabbetError(f"symbol '{name}' is {_where(symbol)} and in {member.name}, and thread-local in only one")
    if old and not _replaces(old, new, replace):
        if old.binding is new.binding is Binding.STRONG and not (old.is_in_comdat and new.is_in_comdat):
            cure = "to redefine the function, pass replace=True" if new.is_function else "declare it in one of them"
            raise RabbetError(f"{duplicate}; {cure}")
        is_larger_common = old.binding is new.binding is Binding.COMMON and new.size > old.size
        if new.binding.rank <= old.binding.rank and not is_larger_common:
            return False
    if held := symbol.commitment:
        if not (held.definition.is_redirectable and new.is_function):
            kind = "shares its address with an alias" if held.definition.is_function else "is not a function"
            raise RabbetError(
                f"cannot add {member.name}: its '{name}' would override that of {held.owner.name}, which is in use "
                f"already and {kind}; add both before using either"
            )
        if (replace or not old) and symbol.users and held.definition.type != new.type:
            raise RabbetError(
                f"cannot add {member.name}: its '{name}' is `{new.type}`, but code is already bound to it as "
                f"`{held.definition.type}`; remove the units that call it first"
            )
    return True


def _replaces(old: Definition, new: Definition, replace: bool) -> bool:
    return replace and old.is_function and new.is_function and new.binding is not Binding.EQUIVALENT


def _where(symbol: Symbol) -> str:
    return f"in {symbol.winner.name}" if symbol.winner else "by `define`"
