"""Rabbet cuts LLVM IR modules apart and joins them again.

>>> import rabbet
>>> rabbet.build(["program.bc"], "program")
BuildResult(output='program', parts=58, compiled=1, cached=57)
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rabbet import offload
    from rabbet.api.build import build, tune
    from rabbet.api.link import link
    from rabbet.api.split import split
    from rabbet.api.twin import clone, twin
    from rabbet.builder.result import BuildResult
    from rabbet.cutter.part import Part
    from rabbet.inputs.sources import IR
    from rabbet.jit.client.jit import JIT
    from rabbet.layout.profile.file import Profile
    from rabbet.layout.tuning import TuneResult
    from rabbet.system.errors import RabbetError, RabbetWarning
    from rabbet.twins.trace.reader import Trace

__version__ = "0.1.0"

__all__ = [
    "IR",
    "JIT",
    "BuildResult",
    "Part",
    "Profile",
    "RabbetError",
    "RabbetWarning",
    "Trace",
    "TuneResult",
    "build",
    "clone",
    "link",
    "offload",
    "split",
    "tune",
    "twin",
]

_HOMES = {
    "IR": "inputs.sources",
    "JIT": "jit.client.jit",
    "BuildResult": "builder.result",
    "Part": "cutter.part",
    "Profile": "layout.profile.file",
    "RabbetError": "system.errors",
    "RabbetWarning": "system.errors",
    "Trace": "twins.trace.reader",
    "TuneResult": "layout.tuning",
    "build": "api.build",
    "clone": "api.twin",
    "link": "api.link",
    "split": "api.split",
    "tune": "api.build",
    "twin": "api.twin",
}


def __getattr__(name: str) -> object:
    """The library is imported on first use, since `rabbet-cc` has no time for it."""
    if name not in __all__:
        raise AttributeError(f"module 'rabbet' has no attribute '{name}'")
    import importlib

    if name == "offload":
        return importlib.import_module("rabbet.offload")
    globals()[name] = found = getattr(importlib.import_module(f"rabbet.{_HOMES[name]}"), name)
    return found


def __dir__() -> list[str]:
    return list({*globals(), *__all__})
