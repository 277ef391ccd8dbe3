"""Twinned modules in a JIT. Their runtime is a shared library, since they need its native thread-local."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rabbet.jit.client.libraries import Library
from rabbet.jit.files import ImageFile
from rabbet.runtimes import compile_shared
from rabbet.system.errors import RabbetError
from rabbet.tasks.cache.tiers import private
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task

TRACER, ON_HOT = "rabbet_tracer", "rabbet_trace_on_hot"
COMPILER, WATCH = "__rabbet_trace_compile", "__rabbet_trace_watch"
WATCHING = f"""
    declare ptr @{COMPILER}(ptr)
    declare void @rabbet_trace_on_hot(ptr, i32, i32)
    define void @{WATCH}(i32 %hot, i32 %length) {{
      call void @rabbet_trace_on_hot(ptr @{COMPILER}, i32 %hot, i32 %length)
      ret void
    }}
"""

_NAMES = ("__rabbet_trace_", "rabbet_trace_", "rabbet_control_point", "rabbet_promote")
_WITH_STACK_MAPS = "__rabbet_trace_patch"
_DEFAULT_STATE, _LARGEST_STATE = ctypes.c_void_p(-1), 64  # glibc's `FE_DFL_ENV`, and room for its `fenv_t`.


@contextmanager
def own_floating_point_state() -> Iterator[None]:
    """Python must neither round as the program does, nor raise that one's flags."""
    libm, programs = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(_LARGEST_STATE)
    libm.fegetenv(programs)
    libm.fesetenv(_DEFAULT_STATE)
    try:
        yield
    finally:
        libm.fesetenv(programs)


class TraceRuntime:
    """One JIT's own copy, which is loaded when a name of it is first needed."""

    def __init__(self, options: SessionOptions) -> None:
        self._options = options._replace(jobs=1, may_fork=False)
        self._loaded: tuple[ImageFile, Library] | None = None
        self._tracer = 0
        self.on_hot = 0
        """That function of a library's own runtime, if this JIT has become its compiler."""

    def find(self, name: str) -> int:
        if name == _WITH_STACK_MAPS:
            raise RabbetError("a JIT cannot run a twin with stack maps; mark it with rabbet_control_point_at instead")
        if not name.startswith(_NAMES):
            return 0
        if not self._loaded:
            with Session(self._options) as session:
                task = Task(partial(compile_shared, "trace"), "compile", "Rabbet's runtime", takes_toolchain=True)
                image = session.wait(session.cached(private(session.cache.key("shared", "trace")), task))
            self._loaded = (file := ImageFile("rabbet-trace", image)), Library(file.path)
            self.set_tracer(self._tracer)
        return self._loaded[1].find_own(name)

    def set_tracer(self, address: int) -> None:
        self._tracer = address
        if self._loaded:
            ctypes.c_uint64.from_address(self._loaded[1].find_own("__rabbet_trace_tracer")).value = address

    def close(self) -> None:
        """Once no code of the JIT can run any more."""
        if self.on_hot:
            ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint32)(self.on_hot)(None, 0, 0)
        if self._loaded:
            (file, library), self._loaded = self._loaded, None
            ctypes.CFUNCTYPE(None)(library.find_own("__rabbet_trace_close"))()
            library.close()
            file.close()
