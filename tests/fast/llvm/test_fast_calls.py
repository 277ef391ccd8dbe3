"""The thunk must answer as libffi does. It changes its process for good, so each test has a fork."""

import pytest

from rabbet.llvm.fast_calls import speed_up_calls
from rabbet.llvm.library import ffi, lib
from rabbet.tasks.workers.forking import in_fork

TEXT = b"""define i32 @f(i32 %n, ptr %p) nounwind {
  %x = extractvalue [3 x i32] zeroinitializer, 2
  %y = shufflevector <2 x i8> zeroinitializer, <2 x i8> poison, <2 x i32> <i32 1, i32 poison>
  store i32 -1, ptr %p, align 2147483648
  ret i32 %n
}"""


def answers(function):
    first = lib.LLVMGetFirstInstruction(function.entry)
    store = lib.LLVMGetNextInstruction(shuffle := lib.LLVMGetNextInstruction(first))
    lib.LLVMSetOperand(store, 0, lib.LLVMGetParam(function, 0))
    return (
        (first, shuffle, store, lib.LLVMGetOperand(store, 0), lib.LLVMGetNextFunction(function)),
        (lib.LLVMGetAlignment(store), lib.LLVMGetInstructionOpcode(store), lib.LLVMGetVolatile(store)),
        function.attributes_at(-1),
    )


def test_handles_and_numbers_pass_as_before(context):
    (function,) = context.read_text(TEXT).functions()

    def sped_up():
        speed_up_calls()
        assert not isinstance(lib.LLVMGetOperand, ffi.CData)
        return answers(function)

    assert in_fork(sped_up) == (expected := answers(function))
    assert expected[1][0] == 2**31


@pytest.mark.parametrize("arguments", [(), (0,), (0, 0, 0), (0,) * 9, (None, 0), (0, "0"), (1.5, 0)], ids=str)
def test_wrong_arguments_reach_no_function(libllvm, arguments):
    def sped_up():
        speed_up_calls()
        with pytest.raises(TypeError):
            lib.LLVMGetOperand(*arguments)
        return True

    assert in_fork(sped_up)
