"""Flags and settings that one of LTO's inputs defines. If no living code writes one, every part may know its value."""

import math
import struct
from collections.abc import Collection

from rabbet.cutter.model import Scalar
from rabbet.cutter.survey.call_graph import is_ordinary
from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.listing import real_value
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Kind

_WIDEST = 64
_FORMATS = {"float": ">f", "double": ">d"}


def scalars_of(ties: Ties, prevailing: Collection[str]) -> dict[str, Scalar]:
    """The variables that start as a number or as a null pointer."""
    found = {}
    for variable in ties.module.variables():
        name = ties.names[variable]
        if name not in prevailing or variable.is_constant_variable or not is_ordinary(variable, ties):
            continue
        type_, start = variable.value_type, variable.initializer
        if start.kind == Kind.INTEGER and type_.kind == TypeKind.INTEGER and type_.bits <= _WIDEST:
            found[name] = Scalar(type_.spelling, start.integer)
        elif start.kind == Kind.FLOAT and type_.spelling in _FORMATS and not math.isnan(real := real_value(start)):
            found[name] = Scalar(type_.spelling, int.from_bytes(struct.pack(_FORMATS[type_.spelling], real), "big"))
        elif start.kind == Kind.NULL:
            found[name] = Scalar(type_.spelling, 0)
    return found
