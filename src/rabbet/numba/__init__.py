"""Numba's CPU code, optimized and compiled by Rabbet: in parallel, each function once, and cached by content.

Numba's front end runs as ever, and its IR goes to a server as it appears. Machine code comes back only when an address
is needed, and for a function that Python calls, only at its first call.

library.py    takes the place of Numba's code library, and becomes that again for whatever it cannot serve
modules.py    gives a module names that are the same in every process
linker.py     knows who defines what, and loads objects into Numba's own engine
server.py     schedules and caches the tasks of `pipeline.py`, which run Numba's passes with llvmlite
"""

from rabbet.system.errors import RabbetError, warn

__all__ = ["enable"]

_SUPPORTED = ("0.68",)


def enable() -> bool:
    """Have Rabbet compile all that Numba compiles from now on. Returns False, with a warning, if it cannot."""
    try:
        import numba
    except ImportError as error:
        raise RabbetError(f"rabbet.numba needs Numba, which cannot be imported: {error}") from None
    if ".".join(numba.__version__.split(".")[:2]) not in _SUPPORTED:
        warn(
            f"Rabbet works with Numba {', '.join(_SUPPORTED)}, and this is {numba.__version__}; Numba is left as it is"
        )
        return False
    from rabbet.numba.library import install

    try:
        install()
    except RabbetError as error:
        warn(f"{error}; Numba is left as it is")
        return False
    return True
