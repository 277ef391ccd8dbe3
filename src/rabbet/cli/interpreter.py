"""Running on our own Python's library, whatever the build that calls us has in its environment.

CPython's makefile puts its new `libpython` on `LD_LIBRARY_PATH` while it runs the compiler. If our interpreter is a
shared library of the same name, the loader takes that one, and the standard library's extensions no longer fit.
"""

import os
import sys

_SEARCH_PATH, _SET_ASIDE = "LD_LIBRARY_PATH", "RABBET_CALLERS_LIBRARY_PATH"


def start_over_with_own_library() -> None:
    """Returns in a process that has it, with the caller's environment."""
    if callers := os.environ.pop(_SET_ASIDE, ""):
        os.environ[_SEARCH_PATH] = callers
    elif (callers := os.environ.get(_SEARCH_PATH, "")) and (directory := _displaced_directory()):
        changed = {_SEARCH_PATH: f"{directory}:{callers}", _SET_ASIDE: callers}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | changed)


def _displaced_directory() -> str:
    """That of our interpreter's own library, if another has been loaded in its place."""
    name = f"libpython{sys.version_info.major}.{sys.version_info.minor}.so.1.0"
    with open("/proc/self/maps", "rb") as maps:
        paths = (os.fsdecode(line.split(None, 5)[-1].rstrip(b"\n")) for line in maps)
        loaded = next((path for path in paths if os.path.basename(path) == name), "")
    own = os.path.realpath(os.path.join(sys.base_prefix, sys.platlibdir, name))
    return os.path.dirname(own) if loaded and loaded != own and os.path.exists(own) else ""
