"""The records of a JIT's symbol table: its modules, its symbols, and the addresses that it has given out."""

from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.placement import Placement, StubBlock
from rabbet.jit.protocol.summary import Definition, ModuleSummary


class JitModule:
    """A module that has been added to a JIT."""

    def __init__(self, name: str, number: int, summary: ModuleSummary, *, is_optimized: bool) -> None:
        self.name, self.number, self.summary, self.is_optimized = name, number, summary, is_optimized
        self.placement: Placement | None = None
        self.bound: dict[str, JitSymbol | None] = {}
        """The names that its code may be using. None stands for a symbol outside the JIT."""
        self.checked: set[int] = set()
        """Parts from which all that can be reached is bound."""
        self.open_guards: list[JitSymbol] = []
        """The guard variables of other modules' C++ statics, which this module may be the first to construct."""
        self.open_library_guards: list[str] = []
        """The same, for the statics of libraries."""
        self.left_to_libraries: frozenset[str] = frozenset()
        """Its definitions that give way to a library's, and so count as declarations."""
        self.unforeseen: list[str] = []
        """Names that its eager part's object uses, though its IR does not."""
        self.presumed: set[JitSymbol] = set()
        """The libcalls that code generation may have added to it."""
        self.has_given_address = False
        """Python or another module may hold the address of one of its variables."""
        self.failure = ""
        """Why a constructor of it failed, if one did."""

    @property
    def placed(self) -> Placement:
        assert self.placement
        return self.placement


class JitSymbol:
    """A name in a JIT, with the modules that define it and use it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.definers: list[JitModule] = []
        """The first one's definition prevails."""
        self.given: int | Callback | None = None
        """The value from `JIT.define`, which prevails over any module's."""
        self.users: set[JitModule] = set()
        self.presumed_users: set[JitModule] = set()
        self.is_pinned = False
        """Its address has been given another name, by `JIT.define`."""
        self.generation = 0
        """Goes up when it is removed or changes its type, which makes its `Function` and `Variable` objects stale."""
        self.fixed: FixedAddress | None = None

    @property
    def winner(self) -> JitModule | None:
        return self.definers[0] if self.definers and self.given is None else None

    def note_address_given(self) -> None:
        if self.winner and self.definition and self.definition.stub is None:
            self.winner.has_given_address = True

    @property
    def is_used(self) -> bool:
        return bool(self.users) or self.is_pinned

    @property
    def may_be_used(self) -> bool:
        return self.is_used or bool(self.presumed_users)

    @property
    def definition(self) -> Definition | None:
        return self.winner.summary.definitions[self.name] if self.winner else None


class FixedAddress:
    """A symbol's address, once code or Python has been given it. It cannot change, but a jump can be written there."""

    def __init__(self, address: int, definition: Definition, owner: JitModule, stubs: StubBlock | None) -> None:
        self.address, self.definition, self.owner, self.stubs = address, definition, owner, stubs
        self.leads_to: JitModule | None = owner
        """The module whose definition a call of the address now runs. None once that has been removed."""
