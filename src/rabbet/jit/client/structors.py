"""Running the constructors and destructors of modules in this process."""

import ctypes
import itertools
from collections.abc import Sequence

from rabbet.jit.client.ffi.calls import call_void
from rabbet.jit.client.placement import JitContext
from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.jit.protocol.summary import EAGER
from rabbet.system.errors import RabbetError

_REGISTRARS, _GUARD = frozenset(("__cxa_atexit", "__cxa_thread_atexit")), "_ZGV"
_NO_ARGUMENTS = ctypes.c_void_p()


def run_constructors(context: JitContext, modules: Sequence[JitModule]) -> None:
    """If one fails, its module and those after it are marked as failed."""
    for position, module in enumerate(modules):
        if not _REGISTRARS.isdisjoint(module.summary.imports):
            guards = (module.bound.get(name) for name in module.summary.parts[EAGER].uses if name.startswith(_GUARD))
            module.open_guards = [g for g in guards if g and g.winner is not module and _is_set(g) is not True]
            left = (name for name in module.left_to_libraries if name.startswith(_GUARD))
            module.open_library_guards = [g for g in left if _is_set_in_library(context, module, g) is not True]
        try:
            for constructor in module.placed.constructors:
                environment = ctypes.c_uint64.in_dll(ctypes.CDLL(None), "environ").value
                call_void(context.runtime, constructor, 0, ctypes.addressof(_NO_ARGUMENTS), environment)
        except BaseException as error:
            for unfinished in modules[position:]:
                unfinished.failure = str(error) or type(error).__name__
            raise


def check_shared_objects(context: JitContext, module: JitModule) -> None:
    """Refuse to remove a module that may have constructed a shared C++ static, which would be destroyed with it."""
    closed = [(g.name, g.winner.name) for g in module.open_guards if g.winner and _is_set(g) is not False]
    closed += [(guard, "a library") for guard in closed_library_guards(context, module)]
    if closed:
        guard, other = closed[0]
        raise RabbetError(
            f"cannot remove {module.name}: it may have constructed a static object that it shares with "
            f"{other} (guarded by '{guard}'), and would destroy it; it goes when the JIT is closed"
        )


def closed_library_guards(context: JitContext, module: JitModule) -> list[str]:
    """The guard variables of the statics that the module shares with a library, and may have constructed."""
    return sorted(name for name in module.open_library_guards if _is_set_in_library(context, module, name) is not False)


def run_destructors(context: JitContext, modules: Sequence[JitModule]) -> None:
    """In the order of `exit`: thread-locals, what `atexit` has been given, and then the lists of destructors."""
    # What a failed constructor has registered must go too.
    handles = [module.placed.dso_handle for module in reversed(modules) if module.placed.dso_handle]
    finalizers = (context.runtime.destroy_thread_locals, context.libraries.find("__cxa_finalize")) if handles else ()
    listed = (step for module in reversed(modules) if not module.failure for step in module.placed.destructors)
    failures = []
    for function, argument in (*itertools.product(finalizers, handles), *((step, 0) for step in listed)):
        try:
            call_void(context.runtime, function, argument)
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _is_set_in_library(context: JitContext, module: JitModule, guard: str) -> bool | None:
    if module.summary.definitions[guard].is_thread_local:
        return None
    return ctypes.string_at(context.libraries.find(guard), 1) != b"\0"


def _is_set(guard: JitSymbol) -> bool | None:
    """Whether a guard variable says that its static is constructed. None if each thread has its own."""
    fixed = guard.fixed
    return ctypes.string_at(fixed.address, 1) != b"\0" if fixed and not fixed.definition.is_thread_local else None
