"""Optimized code for functions in their quick tier. Each process says what it wants, and asks what is ready."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rabbet.jit.protocol.wire import Chunk, FirstCall, Want
from rabbet.jit.server.lazy_compiler import LazyCompiler
from rabbet.jit.server.lazy_module import LazyModule
from rabbet.jit.server.packing import pack
from rabbet.jit.worker.part_codegen import is_quick
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

Link = Callable[[FirstCall, bytes, Sequence[int]], Chunk]
"""Links an object for the function that a request is about. A pack also has the other parts that are listed."""

# Each pack replaces the last, so it must have grown by a share of that.
_FEWEST_TO_PACK, _GROWTH_TO_PACK = 8, 1.15


class _Wish(NamedTuple):
    """A function of an instance, or the continuation from one of its exits."""

    instance: int
    stub: int
    exit: int


class _Coming(NamedTuple):
    """The code for a wish."""

    module: LazyModule
    code: Promise[bytes]
    packed: Sequence[int] = ()


class Upgrades:
    """Answers the runtime's requests, of which a first call is one kind."""

    def __init__(self, compiler: LazyCompiler, link: Link, packs_in: Session | None = None) -> None:
        self._compiler, self._link, self._packs_in = compiler, link, packs_in
        self._wishes: dict[int, dict[_Wish, _Coming]] = {}
        """For each process."""
        self._optimized: dict[LazyModule, dict[int, bytes]] = {}
        """What has been called, by part."""
        self._packed: dict[LazyModule, int] = {}

    def answer(self, module: LazyModule, request: FirstCall) -> Flow[Chunk]:
        part = module.part_behind(request.stub)
        if request.want == Want.ANY_CODE:
            code = yield from self._compiler.object_of(module, part)
            try:
                return self._linked(module, request, code)
            except RabbetError:
                pass  # Quick code may refer to what the optimized code does without.
        if request.want <= Want.OPTIMIZED:
            return self._linked(module, request, (yield from self._compiler.optimized_now(module, part)))
        wishes = self._wishes.setdefault(request.process, {})
        if request.want != Want.NEWS:
            wish = _Wish(request.instance, request.stub, max(request.want - Want.EXIT, 0))
            compiling = self._compiler.optimized_soon(module, part, wish.exit)
            wishes.setdefault(wish, _Coming(module, compiling))
        return self._next_ready(wishes, request)

    def _linked(self, module: LazyModule, request: FirstCall, code: bytes) -> Chunk:
        chunk = self._link(request, code, ())
        if self._packs_in and not is_quick(code):
            self._optimized.setdefault(module, {})[module.part_behind(request.stub)] = code
        return chunk

    def _next_ready(self, wishes: dict[_Wish, _Coming], request: FirstCall) -> Chunk:
        """An empty chunk if there is none. What cannot be compiled or linked stays quick."""
        for wish in [wish for wish, coming in wishes.items() if coming.code.is_settled]:
            with suppress(RabbetError):
                if chunk := self._deliver(wish, wishes, request):
                    return chunk
        if not wishes:
            del self._wishes[request.process]
        return Chunk.of_error("")

    def _deliver(self, wish: _Wish, wishes: dict[_Wish, _Coming], request: FirstCall) -> Chunk | None:
        """None if it is put off. Only quick code asks for news, so the last wish waits to come with a pack."""
        module, code, packed = wishes.pop(wish)
        about = request._replace(instance=wish.instance, stub=wish.stub, want=Want.EXIT + wish.exit)
        if wish.exit or packed:
            return self._link(about, code.result(), packed)._replace(exit=wish.exit)
        is_last = all(other.exit or coming.packed for other, coming in wishes.items())  # Those never start a pack.
        if is_last and (coming := self._pack_with(module, module.part_behind(wish.stub), code.result())):
            wishes[wish] = coming
            return None
        return self._linked(module, about, code.result())

    def _pack_with(self, module: LazyModule, part: int, code: bytes) -> _Coming | None:
        codes = self._optimized.get(module, {}) | {part: code}
        if not self._packs_in or len(codes) < max(_FEWEST_TO_PACK, self._packed.get(module, 0) * _GROWTH_TO_PACK):
            return None
        self._optimized[module], self._packed[module] = codes, len(codes)
        parts = sorted(codes)  # Neighbours in the source tend to call each other.
        names = {module.summary.stubs[stub] for each in parts for stub in module.summary.parts[each].stubs}
        task = Task(partial(pack, [codes[each] for each in parts], names), "link", module.name, takes_toolchain=True)
        return _Coming(module, self._packs_in.run(task), [each for each in parts if each != part])
