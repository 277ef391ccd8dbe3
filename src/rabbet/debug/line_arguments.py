"""Lines that the code itself holds, as `assert` and every other use of `__LINE__` in a call does.

An argument that equals the line of its call moves along with that line. So the part loads it from a constant that the
optimizer may not look into, which holds a stand-in until the object gets its real lines:

    call void @fail(i32 212)     =>     @0 = private externally_initialized constant i32 16777216, section "..."
                                        %line = load i32, ptr @0
                                        call void @fail(i32 %line)

The value is the same even if the two were equal by chance. An argument is left alone if any code in the part does more
with it than pass it on, since the optimizer could make use of it there.
"""

import struct
from collections.abc import Iterator, Mapping

from rabbet.debug.stand_ins import FIRST_STAND_IN, Normalized, RealValues, normalize, number_at
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Instruction, Op, calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind, Value
from rabbet.system.relocatable import Relocatable

_SECTION = ".rodata.rabbet.lines"
_WORD = struct.Struct("<I")


def normalize_with_arguments(bitcode: bytes, helper: bytes, held: Mapping[int, int]) -> Normalized:
    """Like `normalize`. `held` has the lines that functions also have as constants, by their tokens."""
    cutout = normalize(bitcode, helper)
    if not held or held.keys().isdisjoint(memoryview(cutout.tokens).cast("I")):
        return cutout
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode)
        tokens = _load_arguments(module, held)
        return normalize(module.to_bitcode(), helper, tokens) if tokens else cutout


def restore_arguments(file: Relocatable, tokens: bytes, real: RealValues) -> None:
    """`tokens` are those of the part's own cutout."""
    for _, section in file.sections_named((_SECTION.encode() + b"\0",)):
        words = (word for (word,) in _WORD.iter_unpack(file.content(section)))
        lines = (real.line_of(number_at(tokens, word - FIRST_STAND_IN)) if word else 0 for word in words)
        file.set_content(section, b"".join(map(_WORD.pack, lines)))


def _load_arguments(module: Module, held: Mapping[int, int]) -> list[int]:
    """Returns the token of each constant that it has made."""
    with Builder(module) as builder:
        found = [(call, at) for call, at in _line_arguments(module, held, builder) if _only_passes_on(call, at, set())]
        for index, (call, position) in enumerate(found):
            line = builder.constant("", builder.integer(FIRST_STAND_IN + index))
            line.section, line.alignment, line.is_externally_initialized = _SECTION, _WORD.size, True
            call.set_operand(position, builder.before(call).load(line.value_type, line))
    return [call.line for call, _ in found]


def _line_arguments(module: Module, held: Mapping[int, int], builder: Builder) -> Iterator[tuple[Instruction, int]]:
    # Code in a section of its own may run where constants cannot be read.
    for function in (function for function in module.defined_functions() if not function.section):
        for call in (call for call in calls_in(function) if call.line in held):
            line = builder.integer(held[call.line])
            yield from ((call, position) for position, argument in enumerate(call.arguments()) if argument == line)


def _only_passes_on(call: Instruction, position: int, seen: set[Value]) -> bool:
    if not call.is_real_call or call.callee.kind != Kind.FUNCTION:
        return False
    callee = Function(call.callee)
    # These let the optimizer make use of an argument without seeing the callee.
    if callee.has_attribute("allocsize") or any(map(callee.has_parameter_attribute, ("allocalign", "returned"))):
        return False
    if callee.is_declaration or callee.value_type.is_variadic:
        return True
    parameters = callee.parameters()
    return position < len(parameters) and _is_only_passed_on(parameters[position], seen)


def _is_only_passed_on(value: Value, seen: set[Value]) -> bool:
    """Unoptimized code first puts a parameter into a slot on the stack, and `value` may be that slot."""
    if value in seen:
        return True
    seen.add(value)
    is_slot = Instruction(value).opcode == Op.ALLOCA

    def passes_on(user: Instruction) -> bool:
        if user.opcode == Op.STORE:
            stored, slot = user.operands()
            if is_slot:
                return stored != value
            return Instruction(slot).opcode == Op.ALLOCA and _is_only_passed_on(slot, seen)
        if is_slot:
            return user.opcode == Op.LOAD and _is_only_passed_on(user, seen)
        if user.opcode not in Op.CALLS:
            return False
        return all(_only_passes_on(user, at, seen) for at, argument in enumerate(user.arguments()) if argument == value)

    return all(passes_on(Instruction(user)) for user in value.users())
