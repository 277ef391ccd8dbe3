"""Rabbet cuts LLVM IR modules apart and joins them again.

>>> import rabbet
>>> rabbet.build(["program.bc"], "program")
BuildResult(output='program', parts=58, compiled=1, cached=57)
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rabbet.api import build, link, split
    from rabbet.builder.result import BuildResult
    from rabbet.cutter.part import Part
    from rabbet.errors import RabbetError, RabbetWarning
    from rabbet.inputs.sources import IR

__version__ = "0.1.0"

__all__ = ["IR", "BuildResult", "Part", "RabbetError", "RabbetWarning", "build", "link", "split"]


def __getattr__(name: str) -> object:
    """The library is imported on first use, since `rabbet-cc` has no time for it."""
    if name not in __all__:
        raise AttributeError(f"module 'rabbet' has no attribute '{name}'")
    from rabbet import api, errors
    from rabbet.inputs import sources

    return next(vars(module)[name] for module in (api, errors, sources) if name in vars(module))


def __dir__() -> list[str]:
    return [*globals(), *__all__]
