"""The server behind `rabbet.numba`. It optimizes each unit once its callees are, and compiles those that are called."""

import os
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.jit.protocol.requests import Reply
from rabbet.jit.protocol.wire import LIFELINE, LISTENER
from rabbet.jit.server.loop import ServerLoop, server_process
from rabbet.numba import texts
from rabbet.numba.requests import NUMBERED, AddUnit, GetObjects
from rabbet.numba.texts import Renumbered
from rabbet.system import elf
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.tasks.workers import channel

# A call that a callee has kept may yet be inlined, once the callee is. One that two levels have kept rarely is.
_LEVELS_OF_CALLEES = 2
_TO_OPTIMIZE, _TO_COMPILE = 1, 0
# Numba's front end has one core, and everything waits for it.
_NICENESS = 5


def serve() -> None:
    """The server's `main`."""
    address, options = channel.receive(LIFELINE)
    os.nice(_NICENESS)
    with server_process(options, (LISTENER, LIFELINE)) as session:
        server = ServerLoop(address, socket.socket(fileno=LISTENER), session, None, Service(session).answer)
        while not server.serve([LIFELINE]):
            pass


class _Optimized(NamedTuple):
    """A unit's IR after the optimizer."""

    text: bytes
    for_inlining: str
    inlining_numbers: list[int]
    """The numbered symbols in that."""
    callees: dict[str, int]
    """The functions of other units that it still calls."""


class _Unit:
    """Modules that become one object."""

    def __init__(self, request: AddUnit) -> None:
        self.request = request
        self.numbers: dict[str, int] = {}
        """Of its own symbols, and of those that its callees' bodies bring along."""
        self.optimized: Promise[_Optimized] | None = None
        self.compiled: Promise[bytes] | None = None

    def renumbered(self, text: str, names: Sequence[str], used: Sequence[int]) -> Renumbered:
        return Renumbered(text, {old: self.numbers.setdefault(names[old], len(self.numbers)) for old in used})

    def real_names(self) -> Callable[[str], str]:
        names = {f"{NUMBERED}{number}": name for name, number in self.numbers.items()}
        return lambda name: names.get(name, name)


class Service:
    """Answers the requests of one process and its forks."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._units: dict[int, _Unit] = {}

    def answer(self, request: AddUnit | GetObjects) -> Flow[Reply]:
        if isinstance(request, AddUnit):
            self._units[request.number] = _Unit(request)
            if not request.is_wrapper:
                self._optimized(request.number)
            return request.reply(None)
        wanted = dict.fromkeys(number for number in request.numbers if number not in request.loaded)
        compiling: dict[int, Promise[bytes]] = {}
        while wanted:
            compiling |= {number: self._compiled(number) for number in wanted}
            # A wrapper calls its function, which need not wait for the optimizer to tell that.
            for number in wanted:
                for sibling in self._units[number].request.siblings - request.loaded:
                    if not self._units[sibling].request.is_wrapper:
                        self._compiled(sibling)
            found = yield from self._session.gather(map(self._optimized, wanted))
            callees = (number for each in found for number in each.callees.values())
            wanted = dict.fromkeys(n for n in callees if n not in compiling and n not in request.loaded)
        objects = {}
        for number, code in compiling.items():
            objects[number] = elf.with_renamed_symbols((yield from code), self._units[number].real_names())
        return request.reply(objects)

    def _optimized(self, number: int) -> Promise[_Optimized]:
        unit = self._units[number]
        if unit.optimized is None:
            unit.optimized = self._session.start(self._optimize(unit))
        return unit.optimized

    def _compiled(self, number: int) -> Promise[bytes]:
        unit = self._units[number]
        if unit.compiled is None:
            unit.compiled = self._session.start(self._compile(number))
        return unit.compiled

    def _optimize(self, unit: _Unit) -> Flow[_Optimized]:
        request, session = unit.request, self._session
        modules = [unit.renumbered(text, names, range(len(names))) for text, names in request.modules]
        own = yield from session.cached_call(_task(partial(texts.without_local_names, modules), _TO_OPTIMIZE))
        owners, callees = yield from self._bodies_of_callees(unit)
        call = partial(_in_pipeline, "optimize_unit", own, callees, request.linked, request.settings)
        text = yield from session.cached_call(_task(call, _TO_OPTIMIZE))
        request.modules = request.linked = ()
        names = map(unit.real_names(), texts.functions_in(printed := text.decode()))
        called = {name: owners[name] for name in names if name in owners}
        for callee in set(called.values()) - request.siblings:
            self._compiled(callee)
        offered = "" if request.is_wrapper else texts.for_inlining(printed)
        return _Optimized(text, offered, texts.numbers_in(offered), called)

    def _bodies_of_callees(self, unit: _Unit) -> Flow[tuple[dict[str, int], list[Renumbered]]]:
        """Also who owns each function that these may lead to."""
        owners, bodies, seen = dict(unit.request.owners), [], {unit.request.number, *unit.request.siblings}
        for _ in range(_LEVELS_OF_CALLEES):
            for number in [number for number in dict.fromkeys(owners.values()) if number not in seen]:
                seen.add(number)
                if self._units[number].request.is_wrapper:
                    continue
                callee = yield from self._optimized(number)
                if callee.for_inlining:
                    names = list(self._units[number].numbers)
                    bodies.append(unit.renumbered(callee.for_inlining, names, callee.inlining_numbers))
                    # A body may also call the other functions of its own unit.
                    reached = dict.fromkeys(self._units[number].request.defined, number) | callee.callees
                    for name, owner in reached.items():
                        owners.setdefault(name, owner)
        return owners, bodies

    def _compile(self, number: int) -> Flow[bytes]:
        optimized = yield from self._optimized(number)
        call = partial(_in_pipeline, "compile_unit", optimized.text, self._units[number].request.settings)
        return (yield from self._session.cached_call(_task(call, _TO_COMPILE)))


def _task(call: "partial[bytes]", priority: int) -> Task[bytes]:
    return Task(call, "compile", "Numba's code", priority)


def _in_pipeline(function: str, *arguments: object) -> bytes:
    """With a warm cache, nothing here needs llvmlite."""
    from rabbet.numba import pipeline

    result: bytes = getattr(pipeline, function)(*arguments)
    return result
