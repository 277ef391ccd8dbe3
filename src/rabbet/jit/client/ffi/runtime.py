"""The JIT's C runtime in this process: Python's side of `runtimes/library.c`."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, ClassVar, TypeVar

from rabbet.jit.files import ImageFile, is_being_debugged
from rabbet.system.errors import RabbetError

F = TypeVar("F", bound=Callable[..., Any])

_WORD = ctypes.c_uint64
_entrances: set[CodeType] = set()


_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, _WORD, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


class _MethodDefinition(ctypes.Structure):
    """A `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("function", _WORD), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class Runtime:
    """The loaded runtime. All JITs of a process share it, and it is never unloaded."""

    loaded: ClassVar["Runtime | None"] = None
    _loading: ClassVar = threading.Lock()

    @classmethod
    def load(cls, fetch_image: Callable[[], bytes]) -> "Runtime":
        with cls._loading:
            if cls.loaded is None:
                cls.loaded = cls(ImageFile("rabbet-runtime", fetch_image()).path)
            return cls.loaded

    def __init__(self, path: str) -> None:
        try:
            # Its undefined symbols are looked for among the global ones.
            ctypes.CDLL("libgcc_s.so.1", os.RTLD_GLOBAL)
            library = ctypes.CDLL(path)
        except OSError as error:
            raise RabbetError(f"cannot load the JIT's runtime: {error}") from None
        # gdb reads the program's list of JIT code in the place of a library's, and Python 3.15 has one. We cannot take
        # its lock, so we use it only under a debugger.
        if is_being_debugged() and (programs := getattr(ctypes.pythonapi, "__jit_debug_descriptor", None)):
            ctypes.c_void_p.in_dll(library, "__rabbet_debug_list").value = address_of(programs)
        self.first_call = address_of(library["__rabbet_first_call"])
        self.enter = address_of(library.rabbet_enter)
        self.entry_of_thread = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))(("rabbet_entry_of_thread", library))
        self.thread_atexit = address_of(library.rabbet_thread_atexit)
        self.destroy_thread_locals = address_of(library.rabbet_destroy_thread_locals)
        self.failures = ctypes.c_int.in_dll(library, "rabbet_failures")
        self._may_abandon = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: self.is_our_call(sys._getframe().f_back))
        ctypes.c_void_p.in_dll(library, "rabbet_may_abandon").value = address_of(self._may_abandon)
        self._uninstall = ctypes.CFUNCTYPE(None, _WORD, _WORD)(("rabbet_uninstall", library))
        self._take_failure = ctypes.PYFUNCTYPE(ctypes.c_char_p)(("rabbet_take_failure", library))
        self._fetch = ctypes.CFUNCTYPE(ctypes.c_char_p, _WORD, _WORD)(("rabbet_fetch", library))
        self._install = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_char_p, _WORD)(("rabbet_install", library))
        self._write_jump = ctypes.CFUNCTYPE(ctypes.c_long, _WORD, _WORD)(("rabbet_write_jump", library))
        self.set_interrupted = ctypes.PYFUNCTYPE(None, ctypes.c_int)(("rabbet_set_interrupted", library))
        self._calling_frame = ctypes.PYFUNCTYPE(_WORD)(("rabbet_calling_frame", library))
        self._direct_call = _MethodDefinition(b"call", address_of(library.rabbet_call), _METH_FASTCALL)

    def new_direct_call(self, record: bytearray) -> Any:
        return _new_builtin(ctypes.addressof(self._direct_call), record, None)

    def is_our_call(self, frame: FrameType | None) -> bool:
        """For the nearest Python frame below a callback: whether it will raise what has gone wrong in its call."""
        return frame is not None and (frame.f_code in _entrances or id(frame) == self._calling_frame())

    def install(self, message: bytes) -> None:
        """Map a chunk."""
        _raise_if(self._install(message, len(message)))

    def uninstall(self, owner: int, stub_offset: int = 0) -> None:
        """Unmap all that it owns, or only the code behind one stub."""
        self._uninstall(owner, stub_offset)

    def fetch(self, home: int, stub: int) -> None:
        """Compile and map the code behind a stub, without calling it."""
        _raise_if(self._fetch(home, stub))

    def write_jump(self, code: int, target: int) -> None:
        if status := self._write_jump(code, target):
            raise RabbetError(f"cannot redirect a function: {os.strerror(-status)}")

    def raise_failure(self) -> None:
        """Raise the error of a first call that failed, if this thread's last call was abandoned for one."""
        _raise_if(self._take_failure())


def enters_native_code(function: F) -> F:
    """Marks a function that calls through `rabbet_enter`, and afterwards raises what went wrong in the call."""
    _entrances.add(function.__code__)
    return function


def address_of(pointer: "ctypes._CData | ctypes._CArgObject") -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def _raise_if(cause: bytes | None) -> None:
    if cause is not None:
        raise RabbetError(cause.decode(errors="replace"))
