"""Converting between Python's values and native ones, by their types in IR."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import _cffi_backend

from rabbet import arch
from rabbet.llvm.enums import LLVMCallConv
from rabbet.llvm.shapes import Form, Parameter, Shape, Signature
from rabbet.system.errors import UsageError

_FLOATS = {Form.FLOAT: ctypes.c_float, Form.DOUBLE: ctypes.c_double}
if _host := arch.of(arch.HOST_TRIPLE):
    _FLOATS[Form[_host.long_double.upper()]] = ctypes.c_longdouble
_POINTERS = (ctypes._Pointer, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p, ctypes._CFuncPtr)  # type: ignore[attr-defined]
_BY_REFERENCE = type(ctypes.byref(ctypes.c_int()))
_LIKE_C = {LLVMCallConv.C: "C", LLVMCallConv.FAST: "fastcc", LLVMCallConv.X86_64_SYSV: "x86_64_sysvcc"}
_WORD_BITS = 64

_ffi = _cffi_backend.FFI()


class BadValue(UsageError, TypeError):
    """A value that does not fit its type in IR."""


class Conversion(NamedTuple):
    """How one parameter or result passes through ctypes."""

    ctype: Any
    to_native: Callable[[Any], object]
    to_python: Callable[[Any], object] | None = None


Conversions = tuple[Conversion, list[Conversion]]
"""For a function's result, and for each of its parameters."""


@cache
def conversion_of(parameter: Parameter) -> Conversion | None:
    """None if the IR does not say how C passes it."""
    shape, attribute = parameter
    if attribute not in ("", "zeroext", "signext"):
        return None
    if shape.form is Form.INTEGER and shape.length <= _WORD_BITS:
        # Pass a whole word, extended here: that suits any width, and a callee that relies on `zeroext` or `signext`.
        read = _integer_reader(shape.length, is_signed=attribute != "zeroext")
        return Conversion(ctypes.c_int64, _integer_writer(shape.length, is_signed=attribute == "signext"), read)
    if shape.form in _FLOATS:
        return Conversion(_FLOATS[shape.form], _as_float)
    if shape.form is Form.POINTER:
        return Conversion(ctypes.c_void_p, as_pointer)
    return Conversion(None, lambda _: None) if shape.form is Form.VOID else None


def conversions_of(name: str, signature: Signature, cure: str) -> Conversions:
    """`cure` is the advice for a signature that Python cannot use."""
    check_convention(name, signature)
    found = [conversion_of(parameter) for parameter in (signature.result, *signature.parameters)]
    if signature.is_variadic or None in found:
        culprit = "..." if signature.is_variadic else (signature.result, *signature.parameters)[found.index(None)]
        raise UsageError(f"'{name}' is `{signature}`, and the IR alone does not say how to pass `{culprit}`; {cure}")
    result, *parameters = filter(None, found)
    return result, parameters


def check_convention(name: str, signature: Signature) -> None:
    if signature.convention not in _LIKE_C:
        raise UsageError(
            f"'{name}' has calling convention {signature.convention}, and Python can use only "
            f"{', '.join(_LIKE_C.values())}; wrap it in a function of IR that has C's"
        )


def as_pointer(value: Any) -> object:
    """What ctypes takes for a `void *`. A buffer's memory is passed as it is, and never copied."""
    if value is None or isinstance(value, (bytes, _BY_REFERENCE, *_POINTERS)):
        return value
    if isinstance(value, int) and not isinstance(value, bool) and 0 <= value < 1 << _WORD_BITS:
        return value
    if isinstance(address := getattr(value, "address", None), int):
        return address
    if hasattr(value, "_as_parameter_"):
        return as_pointer(value._as_parameter_)
    if getattr(value, "ndim", None) == 0 and not hasattr(value, "__setitem__"):
        # A NumPy scalar has a buffer too, but stands for its number.
        return as_pointer(value.item())
    dtype: Any = getattr(value, "dtype", None)
    if hasattr(dtype, "isnative") and (dtype.hasobject or not dtype.isnative):
        raise BadValue(f"native code cannot read an array of {dtype!r}")
    if getattr(getattr(value, "flags", None), "f_contiguous", False):
        value = value.T  # The same memory, in C's order.
    try:
        return int(_ffi.cast("uintptr_t", _ffi.from_buffer(value)))
    except (ValueError, BufferError):
        raise BadValue("its elements do not lie side by side; pass a contiguous copy") from None
    except TypeError:
        cure = "encode it" if isinstance(value, str) else "give bytes, an array, a ctypes value, an address or None"
        raise BadValue(f"{value!r:.40} is no pointer; {cure}") from None


def read_value(shape: Shape, address: int) -> object:
    if shape.form is Form.INTEGER:
        raw = int.from_bytes(ctypes.string_at(address, -(-shape.length // 8)), "little")
        return _integer_reader(shape.length, is_signed=True)(raw)
    if shape.form is Form.ARRAY and shape.members[0][1].text == "i8":
        return ctypes.string_at(address, shape.length)
    if shape.form in (Form.ARRAY, Form.STRUCTURE):
        members = [read_value(member, address + offset) for offset, member in _members_of(shape)]
        return members if shape.form is Form.ARRAY else tuple(members)
    return _scalar_type(shape).from_address(address).value


def writes_of(shape: Shape, value: Any, keep: Callable[[object], None], offset: int = 0) -> list[tuple[int, bytes]]:
    """The bytes to store at each offset, so that a bad member is found before any is stored."""
    if shape.form is Form.INTEGER:
        unsigned = _integer_writer(shape.length, is_signed=False)(value)
        return [(offset, unsigned.to_bytes(-(-shape.length // 8), "little"))]
    if shape.form in (Form.ARRAY, Form.STRUCTURE):
        members = _members_of(shape)
        is_sequence = isinstance(value, Sequence | ctypes.Array) or getattr(value, "ndim", 0) > 0
        if isinstance(value, str) or not is_sequence or len(value) != len(members):
            raise BadValue(f"`{shape.text}` takes a sequence of {len(members)}, not {value!r:.40}")
        pairs = zip(members, value, strict=True)
        return [write for (at, member), item in pairs for write in writes_of(member, item, keep, offset + at)]
    if shape.form is Form.POINTER:
        keep(value)
        return [(offset, bytes(ctypes.cast(as_pointer(value), ctypes.c_void_p)))]  # type: ignore[arg-type]
    return [(offset, bytes(_scalar_type(shape)(_as_float(value))))]


def _members_of(shape: Shape) -> Sequence[tuple[int, Shape]]:
    if shape.form is Form.STRUCTURE:
        return shape.members
    ((stride, element),) = shape.members
    return [(index * stride, element) for index in range(shape.length)]


def _scalar_type(shape: Shape) -> Any:
    if shape.form is Form.POINTER:
        return ctypes.c_void_p
    if shape.form not in _FLOATS:
        raise UsageError(f"Python has no value for `{shape.text}`; use the variable's `address`")
    return _FLOATS[shape.form]


def _integer_reader(bits: int, *, is_signed: bool) -> Callable[[int], int]:
    mask, sign = (1 << bits) - 1, 1 << bits - 1 if is_signed else 0
    return (lambda raw: bool(raw & 1)) if bits == 1 else (lambda raw: ((raw & mask) ^ sign) - sign)


def _integer_writer(bits: int, *, is_signed: bool) -> Callable[[Any], int]:
    return partial(_as_integer, -(1 << bits - 1), (1 << bits) - 1, 1 << bits - 1 if is_signed else 0)


def _as_integer(least: int, mask: int, sign: int, value: Any) -> int:
    """IR's integers have no sign, so either reading of the bits will do."""
    try:
        number = value if type(value) is int else operator.index(_unwrapped(value))
    except TypeError:
        raise BadValue(f"{value!r:.40} is no integer") from None
    if not least <= number <= mask:
        raise BadValue(f"{number} does not fit in an i{mask.bit_length()}")
    return ((number & mask) ^ sign) - sign


def _as_float(value: Any) -> float:
    if type(value) is float:
        return value
    if not hasattr(plain := _unwrapped(value), "__float__"):
        raise BadValue(f"{value!r:.40} is no number")
    try:
        return float(plain)
    except (TypeError, OverflowError) as error:
        raise BadValue(str(error)) from None


def _unwrapped(value: Any) -> Any:
    if isinstance(value, ctypes.c_char):
        return value.value[0]
    is_numpy_bool = getattr(value, "dtype", None) == "bool" and value.ndim == 0
    return value.value if isinstance(value, ctypes._SimpleCData) else bool(value) if is_numpy_bool else value
