"""The step of a build that divides giant functions: bitcode in, bitcode out, through the cache.

Most modules have none, and should pay next to nothing. One without a large body is not read at all. One whose large
bodies are not giant chains is read lazily, and not again until one of those bodies changes.
"""

from functools import partial

from rabbet.cutter.giants.limits import DEFAULT_LIMITS, GiantLimits
from rabbet.cutter.giants.outcome import Divided
from rabbet.llvm.hacks.bitstream import large_bodies
from rabbet.system.errors import ModuleError
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.tasks.task import Task


def divide_giant_functions(
    name: str, bitcode: bytes, session: Session, *, will_optimize: bool = True, limits: GiantLimits = DEFAULT_LIMITS
) -> Flow[bytes]:
    """The very same bitcode, if nothing in it is divided. It must be from our own LLVM. `name` is for reports.

    `will_optimize` says that the optimizer is still to run, and so would find the constants that we hand it.
    """
    if not (bodies := large_bodies(bitcode, limits.is_worth_reading)):
        return bitcode
    if session.cache.find(no_giants := session.cache.key("no giants", limits, *bodies)):
        return bitcode
    del bodies
    task = Task(partial(_divide, bitcode, limits, will_optimize), "divide", name, len(bitcode), may_run_remotely=True)
    try:
        divided = Divided.unpack((yield from session.cached_call(task)))
    except ModuleError as error:
        # If the module is at fault, the next step says so as it always has.
        session.statistics.fallbacks.append(Fallback(name, f"its functions are not divided: {error}"))
        return bitcode
    if not divided.has_giants:
        session.keep(no_giants, Entry(b"", []))
    for function, reason in divided.kept_whole.items():
        session.statistics.fallbacks.append(Fallback(name, f"the giant function '{function}' stays whole: {reason}"))
    session.statistics.divided += divided.pieces.items()
    return divided.bitcode or bitcode


def _divide(bitcode: bytes, limits: GiantLimits, will_optimize: bool) -> bytes:
    from rabbet.cutter.giants.division import divide_module  # Only a worker has time for these imports.

    return divide_module(bitcode, limits, will_optimize)
