"""Telling a symbol's uses in instructions from those in data."""

from rabbet.llvm.enums import LLVMOpcode as Op
from rabbet.llvm.library import lib
from rabbet.llvm.values import Kind, Value


def is_used_by_data(value: Value) -> bool:
    """An array or a vector among an instruction's operands is data too."""
    constants = (user for user in value.users() if not lib.LLVMIsAInstruction(user))
    return any(user.kind != Kind.EXPRESSION or is_used_by_data(user) for user in constants)


def is_used_by_code(value: Value) -> bool:
    return any(lib.LLVMIsAInstruction(u) or (u.kind == Kind.EXPRESSION and is_used_by_code(u)) for u in value.users())


def replace_in_code(old: Value, new: Value) -> None:
    """Replace the uses in instructions, also through constant expressions. Initializers keep the old value."""
    for user in dict.fromkeys(old.users()):
        if lib.LLVMIsAInstruction(user):
            user.replace_operand(old, new)
        elif user.kind == Kind.EXPRESSION:
            operands = [new if operand == old else operand for operand in user.operands()]
            if rebuilt := _with_operands(user, operands):
                replace_in_code(user, Value(rebuilt))


def _with_operands(expression: Value, operands: list[Value]) -> int:
    """The same constant expression, rebuilt. 0 for the casts that no instruction selector folds into an operand."""
    opcode, (first, *rest) = lib.LLVMGetConstOpcode(expression), operands
    if opcode == Op.ELEMENT_POINTER:
        element, flags = lib.LLVMGetGEPSourceElementType(expression), lib.LLVMGEPGetNoWrapFlags(expression)
        return int(lib.LLVMConstGEPWithNoWrapFlags(element, first, rest, len(rest), flags))
    if opcode in (Op.ADD, Op.SUBTRACT):
        return int((lib.LLVMConstAdd if opcode == Op.ADD else lib.LLVMConstSub)(*operands))
    if opcode == Op.TRUNCATE:
        return int(lib.LLVMConstTrunc(first, expression.type))
    casts = {Op.POINTER_TO_INTEGER: lib.LLVMConstPtrToInt, Op.INTEGER_TO_POINTER: lib.LLVMConstIntToPtr}
    return int(casts[opcode](first, expression.type)) if opcode in casts else 0
