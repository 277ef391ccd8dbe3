"""Running the constructors and destructors of modules in this process."""

import ctypes
import itertools
from collections.abc import Sequence

from rabbet.jit.calls import call_void
from rabbet.jit.namespace import Member
from rabbet.jit.placement import Site

_NO_ARGUMENTS = ctypes.c_void_p()


def run_constructors(site: Site, members: Sequence[Member]) -> None:
    """If one fails, its module and those after it are marked."""
    for position, member in enumerate(members):
        try:
            for constructor in member.placed.constructors:
                environment = ctypes.c_uint64.in_dll(ctypes.CDLL(None), "environ").value
                call_void(site.runtime, constructor, 0, ctypes.addressof(_NO_ARGUMENTS), environment)
        except BaseException as error:
            for unfinished in members[position:]:
                unfinished.failure = str(error) or type(error).__name__
            raise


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
