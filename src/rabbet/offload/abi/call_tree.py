"""The code that a kernel runs, and where its pointers come from."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rabbet.llvm.attributes import passed_type
from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in, operation_of, parent_of
from rabbet.llvm.memory import is_plain_access, uses_of_memory
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Kind, Linkage, Value
from rabbet.offload.abi.runtime_calls import FORKS, Fork

_SAME_OBJECT = (Op.ELEMENT_POINTER, Op.BIT_CAST, Op.ADDRESS_SPACE_CAST, Op.FREEZE)
_SAME_OBJECT_CALLS = ("llvm.ptrmask", "llvm.threadlocal.address", "llvm.nvvm.internal.addrspace.wrap")
_SHARED_ADDRESS_SPACE, _DEEPEST_LOCAL = 3, 8
_DISPATCH_DATA = ("llvm.amdgcn.implicitarg.ptr", "llvm.amdgcn.dispatch.ptr")


class Roots(NamedTuple):
    """What a pointer may be derived from."""

    parameters: set[int]
    """The kernel's, by number."""
    unknown: list[Instruction]
    """Loads, calls and casts from integers."""
    variables: list[Value]
    steps: list[Value]
    """The operations on the way that may move it."""

    @property
    def may_leave_block(self) -> bool:
        """Otherwise it points to a local, or to a block's shared memory."""
        return bool(self.parameters or self.unknown or self.variables)


def callback_of(call: Instruction) -> Function | None:
    """The function that an OpenMP fork runs, if it takes exactly what the fork passes on."""
    if call.callee_name not in FORKS or call.operand(Fork.CALLBACK).kind != Kind.FUNCTION:
        return None
    callback = Function(call.operand(Fork.CALLBACK))
    taken = [parameter.type for parameter in callback.parameters()[Fork.FIRST_PARAMETER :]]
    fits = taken == [argument.type for argument in call.arguments()[Fork.FIRST_ARGUMENT :]]
    return callback if fits and not callback.is_declaration else None


def passed_on(fork: Instruction, callback: Function) -> list[tuple[Value, Value]]:
    """Each argument, with the parameter that it becomes."""
    arguments, parameters = fork.arguments()[Fork.FIRST_ARGUMENT :], callback.parameters()[Fork.FIRST_PARAMETER :]
    return list(zip(arguments, parameters, strict=True))


def body_called_by(call: Instruction) -> Function | None:
    """A direct call's callee, if the linker cannot give it another body."""
    callee = Function(call.callee)
    if callee.kind != Kind.FUNCTION or callee.is_declaration or callee.linkage in Linkage.INTERPOSABLE:
        return None
    return callee if len(callee.parameters()) == call.argument_count else None


def returned_by(function: Function) -> list[Value]:
    ends = (block.terminator for block in blocks_of(function))
    return [end.operand(0) for end in ends if end.opcode == Op.RETURN]


def alternatives_of(choice: Value) -> list[Value]:
    """The values that a phi, a select or a freeze may yield."""
    operands = list(choice.operands())
    return operands[1:] if operation_of(choice) == Op.SELECT else operands


def pointer_of(access: Instruction) -> Value:
    """The pointer operand of a load, a store, an atomic operation or a getelementptr."""
    return access.operand(1 if access.opcode == Op.STORE else 0)


def forks_in(function: Function) -> Iterator[tuple[Instruction, Function]]:
    return ((call, callback) for call in calls_in(function) if (callback := callback_of(call)))


def outlined_tree(kernel: Function) -> list[Function]:
    """The kernel, and the regions that OpenMP has outlined from it."""
    tree = [kernel]
    for function in tree:
        tree += [f for _, f in forks_in(function) if f.linkage in Linkage.LOCAL and f not in tree]
    return tree


class CallTree:
    """A kernel and all the functions that it calls or forks, with the arguments that each of them is passed."""

    def __init__(self, kernel: Function) -> None:
        self.kernel, self.functions = kernel, [kernel]
        self._passed: defaultdict[Value, list[Value]] = defaultdict(list)
        for function in self.functions:
            for call in calls_in(function):
                if callee := callback_of(call):
                    self._bind(callee, Fork.FIRST_PARAMETER, call.arguments()[Fork.FIRST_ARGUMENT :])
                elif callee := body_called_by(call):
                    self._bind(callee, 0, call.arguments())

    def roots_of(self, pointer: Value, *, through_loads: bool = False) -> Roots:
        roots, pending, seen = Roots(set(), [], [], []), [pointer], set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            if value.kind == Kind.ARGUMENT and parent_of(value) == self.kernel:
                roots.parameters.add(self.kernel.parameters().index(value))
            elif value.kind in Kind.GLOBALS and value.type.address_space != _SHARED_ADDRESS_SPACE:
                roots.variables.append(value)
            elif through_loads and operation_of(value) == Op.LOAD:
                pending.append(value.operand(0))
            elif (sources := self._sources_of(value)) is None:
                roots.unknown.append(Instruction(value))
            else:
                pending += sources
                if operation_of(value) == Op.ELEMENT_POINTER or Instruction(value).callee_name.startswith(
                    "llvm.ptrmask"
                ):
                    roots.steps.append(value)
        return roots

    def passed_as(self, parameter: Value) -> list[Value]:
        return self._passed[parameter]

    def _bind(self, callee: Function, first: int, arguments: list[Value]) -> None:
        if callee not in self.functions:
            self.functions.append(callee)
        for index, (parameter, argument) in enumerate(zip(callee.parameters()[first:], arguments, strict=True), first):
            if not passed_type(callee, index):
                self._passed[parameter].append(argument)

    def _sources_of(self, value: Value) -> list[Value] | None:
        """The values that a pointer is directly made from. None if they are unknown."""
        operation, call = operation_of(value), Instruction(value)
        if value.kind == Kind.ARGUMENT:
            return self._passed[value]
        if operation in (0, Op.ALLOCA) or call.callee_name in _DISPATCH_DATA:
            return []
        if operation in _SAME_OBJECT or call.callee_name.startswith(_SAME_OBJECT_CALLS):
            return [value.operand(0)]
        if operation in (Op.PHI, Op.SELECT):
            return alternatives_of(value)
        if operation == Op.INTEGER_TO_POINTER and operation_of(value.operand(0)) == Op.POINTER_TO_INTEGER:
            return [value.operand(0).operand(0)]
        if operation in Op.CALLS and (callee := body_called_by(call)):
            return returned_by(callee)
        return _stored_in_local(value.operand(0)) if operation == Op.LOAD else None


def _stored_in_local(address: Value) -> list[Value] | None:
    """All pointers that are stored in this array or variable. None unless it is a local that holds nothing else."""
    for _ in range(_DEEPEST_LOCAL):
        address = address.operand(0) if Instruction(address).opcode in _SAME_OBJECT else address
    if Instruction(address).opcode != Op.ALLOCA:
        return None
    uses = list(uses_of_memory(address))
    stored = [user.operand(0) for user, _ in uses if Instruction(user).opcode == Op.STORE]
    is_closed = all(is_plain_access(*use) for use in uses)
    return stored if is_closed and all(each.type.kind == TypeKind.POINTER for each in stored) else None
