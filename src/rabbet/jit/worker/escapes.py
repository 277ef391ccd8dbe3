"""Whose address a module may pass on. A replaced unit can be freed only if nothing still points into it."""

from rabbet.llvm.instructions import Instruction, Op, operation_of
from rabbet.llvm.values import Global, Value

# These keep no pointer that they are given, and return none.
_ONLY_USING = ("llvm.mem", "llvm.lifetime.", "llvm.invariant.")
_ONLY_READING = frozenset(("printf", "fprintf", "snprintf", "puts", "fputs", "fwrite", "write", "strcmp", "strlen"))


def may_escape(pointer: Value) -> bool:
    """False if it is only called, loaded from and stored to. Bodies must have been materialized."""
    for user in pointer.users():
        operation = operation_of(user)
        if operation == Op.ELEMENT_POINTER:
            is_harmless = not may_escape(user)
        elif operation in (Op.STORE, Op.READ_MODIFY_WRITE):
            is_harmless = user.operand(0 if operation == Op.STORE else 1) != pointer
        elif operation in Op.CALLS:
            call = Instruction(user)
            is_outside = call.callee_name in _ONLY_READING and Global(call.callee).is_declaration
            is_harmless = pointer not in call.arguments() or is_outside or call.callee_name.startswith(_ONLY_USING)
        else:
            is_harmless = operation == Op.LOAD
        if not is_harmless:
            return True
    return False
