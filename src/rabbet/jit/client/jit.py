"""`rabbet.JIT`."""

import atexit
import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, Self

from rabbet import arch
from rabbet.arch import HOST_TRIPLE
from rabbet.builder.options import BuildOptions
from rabbet.codegen.levels import LEVELS
from rabbet.inputs.origins import origins_of
from rabbet.inputs.sources import IR, Format, Input, Source, open_input
from rabbet.jit import addresses
from rabbet.jit.client import tracing
from rabbet.jit.client.archives import Archive
from rabbet.jit.client.engine import Engine
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.ffi.conversions import as_pointer
from rabbet.jit.client.ffi.runtime import address_of
from rabbet.jit.client.handles import Function, Unit, Variable, look_up, note_address_given, pin
from rabbet.jit.client.libraries import Libraries
from rabbet.jit.client.placement import JitContext
from rabbet.jit.files import ImageFile
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import ReadOptions
from rabbet.system import archives, elf
from rabbet.system.arguments import as_text, as_texts
from rabbet.system.errors import RabbetError, UsageError
from rabbet.system.files import read_file
from rabbet.tasks.session import Session, SessionOptions
from rabbet.toolchain.discovery import UNKNOWN

if TYPE_CHECKING:
    from rabbet.twins.trace.reader import Trace

StrPath = str | os.PathLike[str]

_arena_numbers = itertools.count(int.from_bytes(os.urandom(2)))


class JIT:
    """Runs modules in this process, compiling each function when it is first called.

    The options are those of `rabbet run`. IR is compiled as it is, and sources are optimized, unless `optimize` says
    "whole" or "none" for both.
    """

    def __init__(
        self,
        *,
        opt_level: int | str = 2,
        optimize: str | None = None,
        eager: bool = False,
        tiers: bool = True,
        jobs: int | None = None,
        libraries: Iterable[str | StrPath] = (),
        library_dirs: Iterable[StrPath] = (),
        include_dirs: Iterable[StrPath] = (),
        defines: Iterable[str] | Mapping[str, object] = (),
        std: str | None = None,
        debug: bool = False,
        march: str | None = None,
        no_cache: bool = False,
        perf_map: bool = False,
    ) -> None:
        arch.host()  # Refuses another host.
        if optimize not in (None, "whole", "none"):
            raise UsageError(f'a JIT optimizes each unit as one, so optimize is "whole" or "none", not {optimize!r}')
        keywords: dict[str, Any] = dict(locals(), optimize=optimize or "whole", shared=True)
        del keywords["self"]
        self._options, self._optimize = BuildOptions.from_keywords(**keywords), optimize
        session = SessionOptions.from_keywords([UNKNOWN], **keywords)
        settings = JitSettings.of(session, self._options.level, perf_map=perf_map, tiers=tiers and not eager)
        march = self._options.march
        self._read_options = ReadOptions(is_unit=True, march=march, processor=_processor(march, settings))
        found = Libraries(as_texts("libraries", libraries), as_texts("library_dirs", library_dirs))
        self._engine = Engine(JitContext(settings, found, addresses.arena(next(_arena_numbers))), eager=eager)
        self._inputs = itertools.count(1)
        self._watches: Unit | None = None
        _engines.add(self._engine)

    def __del__(self) -> None:
        # `weakref.finalize` would hold the callbacks, and so keep this JIT alive if one of them refers to it.
        with suppress(RabbetError):
            if "_engine" in vars(self):
                self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Run the destructors and free all memory, as soon as the calls that are running now have returned."""
        self._engine.close()

    def add(self, source: Source, *, expose: Iterable[str] | str = (), replace: bool = False) -> Unit:
        """Add a module, an object or an archive. `expose` names internals to export; `replace` lets it redefine."""
        self._engine.check_open()
        opened = open_input(source, next(self._inputs))
        if opened.format is Format.NATIVE:
            if expose:
                raise UsageError(f"{opened.name} is native code, whose internal symbols cannot be exposed")
            return self._add_native(opened, replace=bool(replace))
        for origin in origins_of([opened]) if opened.format is Format.BITCODE else ():
            origin.check(self._engine.context.settings.session.toolchain)
        is_source, level = opened.format is Format.SOURCE, self._options.level
        options = self._read_options._replace(expose=tuple(as_texts("expose", expose)))
        if self._optimize == "whole" or (is_source and self._optimize is None):
            options = options._replace(optimize=level)
        elif is_source:
            # Even unoptimized, a source needs its `always_inline` calls inlined and its coroutines lowered.
            options = options._replace(optimize=LEVELS["0"])
        content = self._compile_source(opened) if is_source else opened.content
        unit = Unit(self, self._engine, self._engine.add(opened.name, content, options, replace=bool(replace)))
        self._offer_tracer()
        return unit

    def define(self, name: str, value: Any) -> None:
        """Give a name to a Python function, or to an address: an int, a ctypes value or an array. Repeat at will."""
        name = as_text("name", name)
        with self._engine.opened():
            if callable(value) and not isinstance(value, Function | ctypes._CFuncPtr):  # type: ignore[attr-defined]
                self._engine.define(name, Callback(name, value, self._engine.context))
            else:
                self._engine.define(name, address_of(as_pointer(value)))  # type: ignore[arg-type]
                self._engine.context.keep(value)
        if isinstance(value, Function | Variable):
            pin(value)
        self._offer_tracer()

    def on_trace(
        self, compile: "Callable[[Trace], int | Function | None]", *, hot: int = 1000, length: int = 1000
    ) -> None:
        """Have a twinned interpreter record from each location that it has reached `hot` times, for `length` more.

        `compile` gets that trace on the same thread, one at a time. It returns the first location's code, or None.
        """
        from rabbet.twins.trace.reader import Trace

        if not callable(compile) or not all(isinstance(each, int) and 0 < each < 1 << 31 for each in (hot, length)):
            raise UsageError("on_trace takes a function, and positive integers for hot and length")
        one_at_a_time = threading.RLock()

        def compile_recording(address: int) -> int | Function | None:
            with one_at_a_time, tracing.own_floating_point_state():
                code = compile(Trace.from_recording(address))
            if isinstance(code, bool) or not isinstance(code, int | Function | None):
                raise UsageError(
                    f"on_trace's function must return jit.address(name) or None, not a {type(code).__name__}"
                )
            return code

        self.define(tracing.COMPILER, compile_recording)
        if not self._watches:
            self._watches = self.add(IR(tracing.WATCHING))
        self.function(tracing.WATCH)(hot, length)
        self._engine.tracing.on_hot = self._engine.context.libraries.find(tracing.ON_HOT)

    def function(self, name: str, *, signature: Any = None, elements: Any = None) -> Function:
        """Its signature is read from the IR, unless one from `ctypes.CFUNCTYPE` is given.

        `elements` states what its pointers point at, as `{0: "float64"}`. Each buffer is then checked.
        """
        return Function(self, self._engine, name, signature, elements)

    def variable(self, name: str) -> Variable:
        return Variable(self, self._engine, name)

    def address(self, name: str) -> int:
        """It holds until its unit is removed or the JIT is closed, and does not keep the JIT alive."""
        with self._engine.opened():
            found = look_up(self._engine, name)
            # Compile now: a call through a bare address could not raise an exception.
            if found.symbol and found.symbol.winner and found.definition:
                self._engine.loader.compile_now(found.symbol.winner, [found.definition.part])
            return note_address_given(self._engine, found)

    @property
    def stats(self) -> dict[str, int]:
        """How many `parts` its units have, and how many it has `compiled`, or found `cached`."""
        with self._engine.opened():
            compiled, cached = self._engine.context.server.call(requests.GetCounts())
            parts = sum(len(module.summary.parts) for module in self._engine.namespace.modules)
        return {"parts": parts, "compiled": compiled, "cached": cached}

    def _offer_tracer(self) -> None:
        """The runtime of twins cannot see a unit's definition. One that lacks a symbol is offered again later."""
        symbol = self._engine.namespace.symbols.get(tracing.TRACER)
        if symbol and (symbol.definition or symbol.given is not None):
            with suppress(RabbetError):
                self._engine.tracing.set_tracer(self.address(tracing.TRACER))

    def _add_native(self, native: Input, *, replace: bool) -> Unit:
        content = native.content or read_file(native.path or "")
        if content.startswith(elf.MAGIC) and elf.is_object(content):
            return Unit(self, self._engine, self._engine.add(native.name, content, self._read_options, replace=replace))
        if not content.startswith((archives.MAGIC, archives.THIN_MAGIC)):
            kind = "a shared library" if elf.is_shared_library(content) else "neither an object nor an archive"
            raise UsageError(f"{native.name} is {kind}; give a shared library to the JIT as libraries=[path]")
        if replace:
            raise UsageError(
                f"{native.name} is an archive, which supplies only what is undefined, and replaces nothing"
            )
        with closing(ImageFile(native.name, b"" if native.path else content)) as file:
            self._engine.add_archive(archive := Archive(native.name, native.path or file.path, self._read_options))
        return Unit(self, self._engine, archive)

    def _compile_source(self, source: Input) -> bytes:
        from rabbet.inputs.loading import load_modules

        with Session(self._engine.context.settings.session._replace(jobs=1, may_fork=False)) as session:
            return session.wait(load_modules([source], session, self._options.clang_flags))[0].bitcode


_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()
_held_over_fork = threading.local()


def _processor(march: str | None, settings: JitSettings) -> object:
    if march is None:
        return None
    from rabbet.codegen.processors import describe_processor

    return describe_processor(settings.session.toolchain, HOST_TRIPLE, march)


@atexit.register
def _run_destructors() -> None:
    """At the interpreter's exit, while Python callbacks still work."""
    for engine in list(_engines):
        engine.finish()


def _before_fork() -> None:
    """The child must not find a JIT in the middle of another thread's work."""
    _held_over_fork.locks = [engine.lock for engine in sorted(_engines, key=id)]
    for lock in _held_over_fork.locks:
        lock.acquire()


def _after_fork() -> None:
    while _held_over_fork.locks:
        _held_over_fork.locks.pop().release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
