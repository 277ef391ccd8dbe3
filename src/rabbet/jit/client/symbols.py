"""The records of a JIT's symbol table: its modules, its symbols, and the addresses that it has given out."""

from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.placement import Placement, Stubs
from rabbet.jit.protocol.summary import Definition, Outline


class Member:
    """A module in a JIT."""

    def __init__(self, name: str, number: int, outline: Outline, *, is_optimized: bool) -> None:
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
    def placed(self) -> Placement:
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

    def __init__(self, address: int, definition: Definition, owner: Member, stubs: Stubs | None) -> None:
        self.address, self.definition, self.owner, self.stubs = address, definition, owner, stubs
        self.leads_to: Member | None = owner
