"""The server of `rabbet run`: it makes the executable, and serves its first calls until no process runs it."""

import ctypes
import errno
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from rabbet.jit.files import ImageFile, is_being_debugged
from rabbet.jit.program.executable_cache import Executable, ExecutableCache
from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.wire import Address, Chunk, FirstCall, Want, listen, value_of
from rabbet.jit.server.loop import ServerLoop, server_process
from rabbet.linker.line import LinkLine
from rabbet.runtimes import output_of, start_compiling
from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.system.linux import process_descriptor
from rabbet.tasks.cache.tiers import private
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel
from rabbet.toolchain.target import BuildTarget

if TYPE_CHECKING:
    from rabbet.jit.program.lazy_program import LazyProgram
    from rabbet.jit.server.lazy_module import LazyModule


_POLL_MILLISECONDS = 100
_GET_CHILD_SUBREAPER = 37


def launch_server(name: str, line: LinkLine, settings: JitSettings, stats: str | None) -> str | Fallback:
    """Returns the path of the executable that this process is to become, or why it cannot run lazily."""
    if _adopts_orphans():
        return Fallback(name, "its process adopts orphans, so the JIT's server would become its child")
    reader, writer = channel.new_pipe()
    program, is_debugged = os.getpid(), is_being_debugged()
    # Forking twice leaves the program without a child that its `wait` could see.
    if (child := os.fork()) == 0:
        if os.fork() == 0:
            with server_process(settings.session, [writer]) as session:
                _Launch(name, line, settings, session, stats).serve(program, writer, is_debugged=is_debugged)
        os._exit(0)
    os.close(writer)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    try:
        outcome: Outcome = channel.receive(reader)
    except EOFError:
        raise RabbetError("the JIT's server died; if memory ran out, lower -j") from None
    # After a fallback, the build gives the warnings.
    return outcome.value if isinstance(outcome.value, Fallback) else str(value_of(outcome))


class _Launch:
    """One run, in the server. With the executable in the cache, it loads no LLVM unless a first call comes."""

    def __init__(self, name: str, line: LinkLine, settings: JitSettings, session: Session, stats: str | None) -> None:
        self._name, self._line, self._settings, self._session, self._stats = name, line, settings, session, stats
        self._keys = [session.cache.key("summary", module.bitcode) for module in line.modules]
        self._cache = ExecutableCache(session, line, self._keys, settings)
        self._address = Address.new()
        self._file: ImageFile | None = None
        self._counts, self._found = session.statistics.add_module(), 0

    def serve(self, process: int, answer: int, *, is_debugged: bool) -> None:
        """Writes the executable's path to the pipe `answer`, and then serves `process` and its forks."""
        server = ServerLoop(self._address, listen(self._address), self._session, self.first_call)
        try:
            watched = [process_descriptor(process)]
        except OSError:
            watched = []
        making = self._session.start(self._make_executable(on_disk=is_debugged or self._settings.perf_map))
        making.then(lambda outcome: channel.send(answer, outcome))
        while not making.outcome and not server.serve(watched):
            pass
        if self._file is None:
            return
        while watched and not server.serve(watched):
            pass
        # Its forked children may outlive it.
        while (not watched and os.path.exists(f"/proc/{process}")) or self._is_running():
            server.serve((), _POLL_MILLISECONDS)
        if is_debugged and not self._settings.perf_map:
            os.unlink(self._file.path)

    def first_call(self, request: FirstCall) -> Flow[Chunk]:
        if request.want <= Want.OPTIMIZED:
            self._cache.note_growth()
        chunk = yield from self._program.first_call(request)
        with suppress(RabbetError):  # The file could be written at the start; a failure now must not stop the program.
            if request.want == Want.ANY_CODE:
                self._write_stats()
        return chunk

    @cached_property
    def _program(self) -> "LazyProgram":
        # A warm run never gets here.
        from rabbet.jit.program.lazy_program import LazyProgram

        program = LazyProgram(self._line, self._keys, self._settings, self._session)
        program.compiler.on_compiled, program.compiler.on_upgraded = self._count, self._cache.note_growth
        return program

    def _count(self, module: "LazyModule", part: int) -> None:
        self._counts.recompiled[len(self._counts.recompiled)] = tuple(module.names_in(part))

    def _make_executable(self, *, on_disk: bool) -> Flow[str | Fallback]:
        executable: Executable | Fallback | None = self._cache.find()
        if isinstance(executable, Executable):
            self._found = executable.linked_in
        else:
            runtime = self._start_runtime()
            executable = yield from self._program.link(self._name, self._cache, runtime)
            if isinstance(executable, Fallback):
                return executable
        self._file = ImageFile(self._name, executable.served_at(self._address), on_disk=on_disk)
        self._counts.total = executable.parts
        self._write_stats()
        return self._file.path

    def _start_runtime(self) -> Callable[[], bytes]:
        """Start clang, which has a core to itself while this process loads all else. Call the result for the object."""
        needed = Promise[None]()

        def compile_runtime() -> Flow[bytes]:
            compiling = start_compiling("program", BuildTarget(), self._session.toolchain)
            yield from needed  # Waiting for clang blocks the server, so that comes as late as it can.
            return output_of(compiling)

        def finish() -> bytes:
            needed.settle(Outcome(None, None, []))
            return runtime.result()

        runtime = self._session.cached(private(self._session.cache.key("runtime", "program")), compile_runtime())
        return finish

    def _write_stats(self) -> None:
        if self._stats:
            cached = self._found + (self._program.compiler.cached if "_program" in vars(self) else 0)
            write_file(self._stats, self._session.statistics.report(cached=cached))

    def _is_running(self) -> bool:
        """Whether any process runs the executable: the kernel then lets no one open it for writing."""
        try:
            if self._file:
                os.close(os.open(self._file.path, os.O_WRONLY))
        except OSError as error:
            return error.errno == errno.ETXTBSY
        return False


def _adopts_orphans() -> bool:
    """Whether this is a subreaper or a container's first process, whose child the server would become."""
    is_subreaper = ctypes.c_int()
    ctypes.CDLL(None).prctl(_GET_CHILD_SUBREAPER, ctypes.byref(is_subreaper))
    return os.getpid() == 1 or bool(is_subreaper.value)
