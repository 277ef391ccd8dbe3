"""Rabbet cuts LLVM IR modules apart and joins them again.

>>> import rabbet
>>> rabbet.build(["program.bc"], "program", optimize="none")
BuildResult(output='program', parts=58, compiled=1, cached=57)
"""

from rabbet.api import build, link, split
from rabbet.builder.result import BuildResult
from rabbet.cutter.part import Part
from rabbet.errors import RabbetError, RabbetWarning
from rabbet.inputs.sources import IR

__version__ = "0.1.0"

__all__ = ["IR", "BuildResult", "Part", "RabbetError", "RabbetWarning", "build", "link", "split"]
