"""Python's values as native ones, by their types in IR."""

import ctypes

import pytest

from rabbet import RabbetError
from rabbet.jit.client.ffi.conversions import conversion_of, conversions_of, read_value, writes_of
from rabbet.llvm.shapes import Form, Parameter, Shape, Signature

I8, DOUBLE = Shape(Form.INTEGER, "i8", 8), Shape(Form.DOUBLE, "double")
PAIR = Shape(Form.STRUCTURE, "{ i8, double }", members=((0, I8), (8, DOUBLE)))


@pytest.mark.parametrize(("attribute", "native", "python"), [("", 255, -1), ("zeroext", 255, 255), ("signext", -1, -1)])
def test_an_integer_is_extended_as_its_attribute_says(attribute, native, python):
    conversion = conversion_of(Parameter(I8, attribute))
    assert (conversion.to_native(-1), conversion.to_native(255), conversion.to_python(0x1FF)) == (
        native,
        native,
        python,
    )
    with pytest.raises(TypeError, match="256 does not fit in an i8"):
        conversion.to_native(256)


def test_a_structure_is_written_and_read_by_its_offsets():
    memory = ctypes.create_string_buffer(16)
    for offset, content in writes_of(PAIR, (-2, 1.5), keep=None):
        memory[offset : offset + len(content)] = content
    assert (memory.raw[0], read_value(PAIR, ctypes.addressof(memory))) == (254, (-2, 1.5))


def test_a_structure_is_refused_as_a_parameter():
    with pytest.raises(RabbetError, match=r"how to pass `\{ i8, double \}`; the cure"):
        conversions_of("f", Signature(Parameter(I8), (Parameter(PAIR),), is_variadic=False, convention=0), "the cure")
