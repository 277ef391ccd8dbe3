"""The server of `rabbet run`: it makes the executable, and serves it until no process runs it any more."""

import ctypes
import errno
import json
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from rabbet.builder.options import LinkerFlag
from rabbet.builder.result import Fallback
from rabbet.cache.cached_pool import Entry
from rabbet.errors import RabbetError, warn
from rabbet.files import write_file
from rabbet.inputs.sources import Input, NamedModule
from rabbet.jit.connection import listen
from rabbet.jit.flows import Flow, Flows
from rabbet.jit.images import ImageFile, is_being_debugged
from rabbet.jit.program_cache import ProgramCache
from rabbet.jit.server import FirstCall, Server, Settings, life_as_server
from rabbet.jit.wire import Address, Chunk
from rabbet.runtimes import output_of, start_compiling
from rabbet.workers import channel
from rabbet.workers.task import Outcome

if TYPE_CHECKING:
    from rabbet.jit.program_host import ProgramHost

Item = NamedModule | Input | LinkerFlag

_POLL_MILLISECONDS = 100
_GET_CHILD_SUBREAPER = 37


def launch_server(name: str, items: Sequence[Item], settings: Settings, stats: str | None) -> str | Fallback:
    """Returns the path of the executable that this process is to become, or why it cannot run lazily."""
    if _adopts_orphans():
        return Fallback(name, "its process adopts orphans, so the JIT's server would become its child")
    reader, writer = channel.new_pipe()
    program, is_debugged = os.getpid(), is_being_debugged()
    # Forking twice leaves the program without a child that its `wait` could see.
    if (child := os.fork()) == 0:
        if os.fork() == 0:
            with life_as_server(settings, [writer]) as flows:
                _Launch(name, items, settings, flows, stats, program).serve(writer, is_debugged)
        os._exit(0)
    os.close(writer)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    try:
        outcome: Outcome = channel.receive(reader)
    except EOFError:
        raise RabbetError("the JIT's server died; if memory ran out, lower -j") from None
    if isinstance(outcome.value, Fallback):
        return outcome.value
    for message in outcome.warnings:
        warn(message)
    if outcome.error:
        raise outcome.error
    return str(outcome.value)


class _Launch:
    def __init__(
        self, name: str, items: Sequence[Item], settings: Settings, flows: Flows, stats: str | None, program: int
    ) -> None:
        self._name = name
        self._items, self._settings, self._flows, self._stats, self._process = items, settings, flows, stats, program
        work = flows.work
        self._keys = [work.key("outline", item.bitcode) for item in items if isinstance(item, NamedModule)]
        order = [None if isinstance(item, NamedModule) else tuple(item) for item in items]
        others = [item for item in items if not isinstance(item, NamedModule)]
        self._cache = ProgramCache(flows, (self._keys, order, settings.level), others)
        self._address = Address.new()
        self._file: ImageFile | None = None
        self._parts = self._found = 0
        self._recompiled: list[list[str]] = []

    def serve(self, answer: int, is_debugged: bool) -> None:
        listener: socket.socket = listen(self._address)
        server = Server(listener, self._address, self._flows, self)
        try:
            watched = [os.pidfd_open(self._process)]
        except OSError:
            watched = []
        making = self._flows.start(self._make_executable(on_disk=is_debugged or self._settings.perf_map))
        making.then(lambda outcome: channel.send(answer, outcome))
        while not making.outcome and not server.serve(watched):
            pass
        if self._file is None:
            return
        while watched and not server.serve(watched):
            pass
        # Its forked children may outlive it.
        while (not watched and _exists(self._process)) or self._is_running():
            server.serve((), _POLL_MILLISECONDS)
        if is_debugged and not self._settings.perf_map:
            os.unlink(self._file.path)

    def first_call(self, request: FirstCall) -> Flow[Chunk]:
        self._cache.note_growth()
        chunk = yield from self._host.first_call(request)
        with suppress(RabbetError):  # It was written once, and is no reason to stop the program.
            self._write_stats()
        return chunk

    @cached_property
    def _host(self) -> "ProgramHost":
        # A warm run never gets here.
        from rabbet.jit.program_host import ProgramHost

        host = ProgramHost(self._items, self._keys, self._settings, self._flows)
        host.compiler.on_compiled = lambda module, part: self._recompiled.append(module.names_in(part))
        return host

    def _make_executable(self, on_disk: bool) -> Flow[str | Fallback]:
        program = self._cache.find()
        self._found = program.linked_in if program else 0
        if program is None:
            runtime = self._start_runtime()
            linked = yield from self._host.link_program(self._name, self._cache, runtime)
            if isinstance(linked, Fallback):
                return linked
            program = linked
        self._file = ImageFile(self._name, program.served_at(self._address), on_disk=on_disk)
        self._parts = program.parts
        self._write_stats()
        return self._file.path

    def _start_runtime(self) -> Callable[[], bytes]:
        """clang has a core to itself while this process imports and loads all else."""
        work = self._flows.work
        if entry := work.find(key := work.key("runtime", "program")):
            return lambda: entry.value
        compiling = start_compiling("program", self._settings.toolchain)

        def finish() -> bytes:
            self._flows.keep(key, Entry(code := output_of(compiling), []))
            return code

        return finish

    def _write_stats(self) -> None:
        if self._stats:
            cached = self._found + (self._host.compiler.cached if "_host" in vars(self) else 0)
            counts = {"parts": self._parts, "compiled": len(self._recompiled), "cached": cached}
            summary = {**counts, "recompiled": self._recompiled, "fallbacks": []}
            write_file(self._stats, json.dumps(summary).encode() + b"\n")

    def _is_running(self) -> bool:
        """The kernel lets no one write to a file that a process runs."""
        try:
            if self._file:
                os.close(os.open(self._file.path, os.O_WRONLY))
        except OSError as error:
            return error.errno == errno.ETXTBSY
        return False


def _adopts_orphans() -> bool:
    """As a container's first process does. The server would then be the program's child after all."""
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper))
    return os.getpid() == 1 or bool(is_subreaper.value)


def _exists(process: int) -> bool:
    return os.path.exists(f"/proc/{process}")
