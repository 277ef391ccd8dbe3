import pytest
from filecheck import assemble, check, parse

TEXT = """
    ; CHECK: define i32 @f
    ; CHECK-NEXT: ret i32 7
    ; WRONG: ret i32 8
    define i32 @f() {
      ret i32 7
    }
"""


def test_a_check_can_pass_and_can_fail(context):
    check(parse(context, TEXT), TEXT)
    with pytest.raises(AssertionError, match="expected string not found"):
        check(assemble(TEXT), TEXT, "WRONG")
