"""Running the constructors and destructors of modules in this process."""

import ctypes
import itertools
from collections.abc import Sequence

from rabbet.jit.client.ffi.calls import call_void
from rabbet.jit.client.placement import Site
from rabbet.jit.client.symbols import Member, Symbol
from rabbet.jit.protocol.summary import RESIDENT
from rabbet.system.errors import RabbetError

_REGISTRARS, _GUARD = frozenset(("__cxa_atexit", "__cxa_thread_atexit")), "_ZGV"
_NO_ARGUMENTS = ctypes.c_void_p()


def run_constructors(site: Site, members: Sequence[Member]) -> None:
    """If one fails, its module and those after it are marked."""
    for position, member in enumerate(members):
        if not _REGISTRARS.isdisjoint(member.outline.imports):
            guards = (member.bound.get(name) for name in member.outline.parts[RESIDENT].uses if name.startswith(_GUARD))
            member.open_guards = [g for g in guards if g and g.winner is not member and _is_set(g) is not True]
            left = (name for name in member.left_to_libraries if name.startswith(_GUARD))
            member.open_library_guards = [name for name in left if _is_set_in_library(site, member, name) is not True]
        try:
            for constructor in member.placed.constructors:
                environment = ctypes.c_uint64.in_dll(ctypes.CDLL(None), "environ").value
                call_void(site.runtime, constructor, 0, ctypes.addressof(_NO_ARGUMENTS), environment)
        except BaseException as error:
            for unfinished in members[position:]:
                unfinished.failure = str(error) or type(error).__name__
            raise


def check_shared_objects(site: Site, member: Member) -> None:
    """A C++ object that modules share is destroyed with the one that happened to construct it."""
    closed = [(g.name, g.winner.name) for g in member.open_guards if g.winner and _is_set(g) is not False]
    closed += [(guard, "a library") for guard in closed_library_guards(site, member)]
    if closed:
        guard, other = closed[0]
        raise RabbetError(
            f"cannot remove {member.name}: it may have constructed a static object that it shares with "
            f"{other} (guarded by '{guard}'), and would destroy it; it goes when the JIT is closed"
        )


def closed_library_guards(site: Site, member: Member) -> list[str]:
    """Of the objects that the module shares with a library, and may have constructed."""
    return sorted(name for name in member.open_library_guards if _is_set_in_library(site, member, name) is not False)


def run_destructors(site: Site, members: Sequence[Member]) -> None:
    """In the order of `exit`: thread-locals, what `atexit` has been given, and then the lists of destructors."""
    # What a failed constructor has registered must go too.
    handles = [member.placed.dso_handle for member in reversed(members) if member.placed.dso_handle]
    finalizers = (site.runtime.destroy_thread_locals, site.libraries.find("__cxa_finalize")) if handles else ()
    listed = (step for member in reversed(members) if not member.failure for step in member.placed.destructors)
    failures = []
    for function, argument in (*itertools.product(finalizers, handles), *((step, 0) for step in listed)):
        try:
            call_void(site.runtime, function, argument)
        except Exception as error:
            failures.append(error)
    if failures:
        raise failures[0]


def _is_set_in_library(site: Site, member: Member, guard: str) -> bool | None:
    if member.outline.definitions[guard].is_thread_local:
        return None
    return ctypes.string_at(site.libraries.find(guard), 1) != b"\0"


def _is_set(guard: Symbol) -> bool | None:
    """None if each thread has its own."""
    held = guard.commitment
    return ctypes.string_at(held.address, 1) != b"\0" if held and not held.definition.is_thread_local else None
