"""What a JIT hands out: units, functions and variables. Each keeps its JIT alive, and knows when its code has gone."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from rabbet.jit.client.archives import Archive
from rabbet.jit.client.engine import Engine
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.ffi.calls import PLAIN_CALL, Caller, conversions_by_hand, raise_what_went_wrong
from rabbet.jit.client.ffi.conversions import BadValue, conversions_of, read_value, writes_of
from rabbet.jit.client.ffi.direct_calls import DirectCall, types_of
from rabbet.jit.client.ffi.elements import with_elements
from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.summary import Definition
from rabbet.llvm.shapes import Shape, Signature
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError


class Found(NamedTuple):
    """What a name stands for. A library's symbol has no `symbol`, and only a module's has a `definition`."""

    address: int
    type: Shape | Signature | None
    symbol: JitSymbol | None
    definition: Definition | None


def look_up(engine: Engine, name: str) -> Found:
    """Call it within `engine.opened()`. A thread-local's address is the calling thread's."""
    if not isinstance(name, str):
        raise UsageError(f"a symbol's name must be a str, not {name!r}")
    as_text("name", name)
    engine.add_member_for(name)
    symbol = engine.namespace.symbols.get(name)
    if symbol and symbol.definition:
        engine.start([symbol])
        # A constructor has run, and its callbacks may have removed the symbol.
        if not (symbol.fixed and symbol.definition and symbol.winner and symbol.winner.placement):
            raise engine.namespace.undefined(name)
        is_thread_local = symbol.definition.is_thread_local
        address = symbol.winner.placed.thread_local(name) if is_thread_local else symbol.fixed.address
        return Found(address, symbol.definition.type or _declared(engine, name), symbol, symbol.definition)
    for module in engine.namespace.modules:
        if name in module.left_to_libraries:
            definition = module.summary.definitions[name]
            return Found(engine.context.libraries.find(name), definition.type, None, definition)
    declared = _declared(engine, name)
    if symbol and symbol.given is not None:
        address = symbol.given.address_for(declared) if isinstance(symbol.given, Callback) else symbol.given
        return Found(address, declared, symbol, None)
    is_internal = any(name in module.summary.internals for module in engine.namespace.modules)
    if symbol or is_internal or not (address := engine.find_in_libraries(name)):
        raise engine.namespace.undefined(name)
    return Found(address, declared, None, None)


def _declared(engine: Engine, name: str) -> Shape | Signature | None:
    declarations = (module.summary.imports.get(name) for module in engine.namespace.modules)
    return next((found.type for found in declarations if found and found.type), None)


def note_address_given(engine: Engine, found: Found) -> int:
    """From now on it may be used where no one can see that."""
    if found.definition and found.definition.is_function:
        engine.has_other_callers = True
    elif found.symbol:
        found.symbol.note_address_given()
    return found.address


class Unit:
    """A module, an object or an archive that has been added to a JIT."""

    def __init__(self, owner: object, engine: Engine, module: JitModule | Archive) -> None:
        self._owner, self._engine, self._member = owner, engine, module

    def remove(self) -> None:
        """Run its destructors and free its memory, as soon as the calls that are running now have returned."""
        if isinstance(self._member, Archive):
            self._engine.remove_archive(self._member)
        else:
            self._engine.remove(self._member)

    def to_object(self) -> bytes:
        """All of it as one optimized, position-independent ELF object, for a linker or another JIT."""
        with self._engine.opened():
            if isinstance(self._member, Archive):
                raise UsageError(f"{self._member.name} is an archive, and so no single object")
            if self._member not in self._engine.namespace.modules:
                raise RabbetError(f"{self._member.name} has been removed, or all of it has been replaced")
            return self._engine.context.server.call(requests.CompileModule(self._member.number))

    def __repr__(self) -> str:
        return f"<Unit {self._member.name}>"


class _Named:
    """A symbol that has been looked up. `owner` is the JIT, which it keeps alive."""

    def __init__(self, owner: object, engine: Engine, name: str) -> None:
        self.name, self._owner, self._engine = name, owner, engine
        with engine.opened():
            self._found = look_up(engine, name)
            self._epoch = engine.epoch.value
            self._generation = self._found.symbol.generation if self._found.symbol else 0

    @property
    def address(self) -> int:
        with self._engine.opened():
            return note_address_given(self._engine, self._look_up_again())

    def _look_up_again(self) -> Found:
        symbol = self._found.symbol
        if symbol and symbol.generation != self._generation:
            raise RabbetError(f"'{self.name}' has been removed, or given another type, since it was looked up")
        if symbol:
            return look_up(self._engine, self.name)
        # A library's thread-local has another address in each thread.
        return self._found._replace(address=self._engine.context.libraries.find(self.name))

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}: {self._found.type}>"


class Function(_Named, partial[Any]):
    """Calls a function of a JIT, without the GIL. As a `partial`, it can do that without running any Python code."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, print)

    def __init__(self, owner: object, engine: Engine, name: str, signature: object, elements: Any) -> None:
        _Named.__init__(self, owner, engine, name)
        declared, cure = self._found.type, "pass signature=ctypes.CFUNCTYPE(result, *parameters)"
        definition = self._found.definition
        if isinstance(declared, Shape) or (
            declared is None and definition and definition.size and not definition.is_function
        ):
            raise UsageError(f"'{name}' is a variable, not a function; use `variable`")
        if signature is not None:
            self._conversions = conversions_by_hand(name, signature, declared)
        elif declared:
            self._conversions = conversions_of(name, declared, cure)
        else:
            raise UsageError(f"no IR tells the signature of '{name}'; {cure}")
        if elements is not None:
            self._conversions = with_elements(name, self._conversions, elements)
        self._flags = getattr(signature, "_flags_", PLAIN_CALL)
        self._caller: Caller | None = None
        self._direct: DirectCall | None = None
        if signature is None and declared and (types := types_of(declared)):
            self._direct = DirectCall(
                engine.context.runtime, types, (self, engine.calls, engine.removals), engine.epoch
            )
            self._direct.aim(self._found.address, self._epoch)
        # A bound method would be a cycle, and the JIT is to close as soon as its last reference goes.
        call = self._direct.call if self._direct else partial(_call_through, weakref.ref(self))
        self.__setstate__((call, (), {}, vars(self)))  # type: ignore[attr-defined]

    def __get__(self, *_: object) -> Self:
        """As an attribute of a class it does not become a method, as a `partial` would."""
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"cannot copy or pickle '{self.name}', which belongs to its JIT")

    def _call(self, arguments: Sequence[object]) -> Any:
        engine = self._engine
        # No lock: this adds its token and then reads the epoch, and removal does the reverse, so one sees the other.
        engine.calls.add(token := object())
        try:
            if self._epoch != engine.epoch.value or self._caller is None:
                self._refresh()
            return self._caller(arguments)  # type: ignore[misc]
        finally:
            engine.calls.discard(token)
            if engine.removals:
                engine.free_removed()

    def _finish_call(self) -> None:
        """After a direct call, if anything is left to do."""
        try:
            raise_what_went_wrong(self._engine.context.runtime)
        finally:
            if self._engine.removals:
                self._engine.free_removed()

    def _refresh(self) -> None:
        address = self._found.address
        if self._epoch != self._engine.epoch.value:
            with self._engine.opened():
                address = self._look_up_again().address
                self._found, self._epoch = self._found._replace(address=address), self._engine.epoch.value
        self._caller = Caller(self._engine.context.runtime, self.name, address, self._conversions, self._flags)
        if self._direct:
            self._direct.aim(address, self._epoch)


def _call_through(function: "weakref.ref[Function]", *arguments: object) -> Any:
    return function()._call(arguments)  # type: ignore[union-attr]


class Variable(_Named):
    """Reads and writes a global variable of a JIT."""

    def __init__(self, owner: object, engine: Engine, name: str) -> None:
        super().__init__(owner, engine, name)
        if isinstance(self._found.type, Signature):
            raise UsageError(f"'{name}' is a function, not a variable; use `function`")

    @property
    def value(self) -> Any:
        with self._engine.opened():
            return read_value(self._shape, self._look_up_again().address)

    @value.setter
    def value(self, value: object) -> None:
        with self._engine.opened():
            found = self._look_up_again()
            if found.definition and found.definition.is_constant:
                raise UsageError(f"'{self.name}' is a constant")
            try:
                writes = writes_of(self._shape, value, self._engine.context.keep)
            except BadValue as reason:
                raise BadValue(f"cannot set '{self.name}': {reason}") from None
            for offset, content in writes:
                ctypes.memmove(found.address + offset, content, len(content))

    @property
    def _shape(self) -> Shape:
        if not isinstance(self._found.type, Shape):
            raise UsageError(f"no IR tells the type of '{self.name}'; use its `address`")
        return self._found.type


def pin(named: Function | Variable) -> None:
    """Mark the symbol as used, so that its address stays valid, or else its unit cannot be removed."""
    if symbol := named._found.symbol:
        symbol.is_pinned = True
