"""Optimized code for functions in their quick tier. Each process says what it wants, and asks what is ready."""

from collections.abc import Callable
from typing import NamedTuple

from rabbet.jit.protocol.wire import Chunk, FirstCall, Want
from rabbet.jit.server.lazy_compiler import LazyCompiler, LazyModule
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise

Link = Callable[[FirstCall, bytes], Chunk]
"""Links an object for the function that a request is about."""


class _Wish(NamedTuple):
    """A function of an instance, or the continuation from one of its exits."""

    instance: int
    stub: int
    exit: int


class Upgrades:
    """Answers the runtime's requests, of which a first call is one kind."""

    def __init__(self, compiler: LazyCompiler, link: Link) -> None:
        self._compiler, self._link = compiler, link
        self._wishes: dict[int, dict[_Wish, Promise[bytes]]] = {}
        """For each process."""

    def answer(self, module: LazyModule, request: FirstCall) -> Flow[Chunk]:
        part = module.part_behind(request.stub)
        if request.want == Want.ANY_CODE:
            code = yield from self._compiler.object_of(module, part)
            try:
                return self._link(request, code)
            except RabbetError:
                # Quick code may refer to what the optimized code does without.
                return self._link(request, (yield from self._compiler.optimized_now(module, part)))
        if request.want == Want.OPTIMIZED:
            return self._link(request, (yield from self._compiler.optimized_now(module, part)))
        wishes = self._wishes.setdefault(request.process, {})
        if request.want != Want.NEWS:
            wish = _Wish(request.instance, request.stub, max(request.want - Want.EXIT, 0))
            wishes[wish] = self._compiler.optimized_soon(module, part, wish.exit)
        return self._next_ready(wishes, request)

    def _next_ready(self, wishes: dict[_Wish, Promise[bytes]], request: FirstCall) -> Chunk:
        """An empty chunk if there is none. What cannot be compiled or linked stays quick."""
        for wish in [wish for wish, compiling in wishes.items() if compiling.is_settled]:
            about = request._replace(instance=wish.instance, stub=wish.stub, want=Want.EXIT + wish.exit)
            try:
                return self._link(about, wishes.pop(wish).result())._replace(exit=wish.exit)
            except RabbetError:
                continue
        if not wishes:
            del self._wishes[request.process]
        return Chunk.of_error("")
