"""The element types of buffers. A pointer in IR has none, so the caller may state what a function expects."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rabbet.jit.client.ffi.conversions import BadValue, Conversion, Conversions
from rabbet.system.errors import UsageError

# By the letters of the `struct` module, which buffers and ctypes share.
_KINDS = (
    dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQNc", "uint") | dict.fromkeys("efdg", "float") | {"?": "bool"}
)
_KINDS |= dict.fromkeys(("Zf", "Zd", "Zg", "F", "D", "G"), "complex")
_NAMED = {
    f"{kind}{8 * size}": (kind, size) for kind in ("int", "uint", "float", "complex") for size in (1, 2, 4, 8, 16)
}


class Element(NamedTuple):
    """A type of number, and its size in bytes."""

    kind: str
    size: int

    def __str__(self) -> str:
        return self.kind if self.kind == "bool" else f"{self.kind}{8 * self.size}"


def element_of(stated: Any) -> Element | None:
    """For a ctypes type, a NumPy type or dtype, or a name such as "float32". None if it is no number."""
    if (code := getattr(stated, "_type_", None)) and isinstance(code, str):
        return Element(_KINDS[code], ctypes.sizeof(stated)) if code in _KINDS else None
    # NumPy's scalar types are named like their dtypes.
    name = stated.__name__ if isinstance(stated, type) else str(stated)
    name = {"float": "float64", "int": "int64", "complex": "complex128"}.get(name, name)
    if name in ("bool", "bool_"):
        return Element("bool", 1)
    return Element(*_NAMED[name]) if name in _NAMED else None


def with_elements(
    name: str, conversions: Conversions, elements: Mapping[int, object] | Sequence[object]
) -> Conversions:
    """`elements` has a type for some parameters, by their positions from 0."""
    result, parameters = conversions[0], list(conversions[1])
    if isinstance(elements, str) or not isinstance(elements, Mapping | Sequence):
        raise UsageError(f"elements must be a list or a dict of types, such as {{0: 'float64'}}, not {elements!r}")
    for position, stated in elements.items() if isinstance(elements, Mapping) else enumerate(elements):
        if stated is None:
            continue
        if position not in range(len(parameters)) or not _is_pointer(parameters[position].ctype):
            raise UsageError(f"elements: '{name}' has no pointer at position {position!r}, counting from 0")
        if (element := element_of(stated)) is None:
            raise UsageError(
                f"elements: {stated!r} is no type of number; give one such as 'float32' or ctypes.c_double"
            )
        checked = checking(parameters[position].to_native, element, takes_bytes=False)
        parameters[position] = Conversion(parameters[position].ctype, checked)
    return result, parameters


def checking(convert: Callable[[Any], object], wanted: Element, *, takes_bytes: bool) -> Callable[[Any], object]:
    """An address has no elements, and passes. With `takes_bytes`, so do bytes and structures, and either sign."""

    def check(value: Any) -> object:
        converted, found = convert(value), _elements_in(value)
        if found is None or found == wanted or (takes_bytes and _is_near(found, wanted)):
            return converted
        raise BadValue(f"its elements are {found}, and the function takes {wanted}")

    return check


def _is_near(found: Element | str, wanted: Element) -> bool:
    if isinstance(found, str):
        return found.startswith("'T{")
    are_integers = {found.kind, wanted.kind} <= {"int", "uint", "bool"}
    is_raw = any(each.size == 1 and each.kind != "bool" for each in (found, wanted))
    return is_raw or (are_integers and found.size == wanted.size)


def _elements_in(value: Any) -> Element | str | None:
    """Text for elements that are no numbers."""
    value = getattr(value, "_obj", value)  # Of `ctypes.byref`.
    value = getattr(value, "_arr", value)  # Of a NumPy array's `ctypes`.
    if isinstance(value, ctypes._Pointer):
        return element_of(value._type_)
    try:
        view = memoryview(value)
    except TypeError:
        return None
    except ValueError:  # NumPy has no format for dates.
        return str(getattr(value, "dtype", "unknown"))
    code = view.format.lstrip("@=<")
    is_address = view.ndim == 0 and (
        code in "PzZ" or code[0] in "X&" or (not hasattr(value, "__setitem__") and hasattr(value, "ndim"))
    )
    return None if is_address else Element(_KINDS[code], view.itemsize) if code in _KINDS else f"'{view.format}'"


def _is_pointer(ctype: Any) -> bool:
    return issubclass(ctype, ctypes.c_void_p | ctypes.c_char_p | ctypes._Pointer)
