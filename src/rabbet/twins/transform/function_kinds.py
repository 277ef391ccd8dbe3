"""Which functions are marked as pure or opaque, and which of the others compiled code can take the place of."""

import re
from collections.abc import Collection

from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in, with_opcodes
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, holders_of

PURE, OPAQUE = "rabbet-pure", "rabbet-opaque"

_OF_ITS_FRAME = re.compile(
    r"llvm\.(va_start|stacksave|returnaddress|addressofreturnaddress|frameaddress|sponentry|eh\.(?!typeid)|read_register)"
)
IN_THE_FRAME = ("byval", "inalloca", "preallocated", "swifterror")


def marked_as(mark: str, module: Module) -> list[Function]:
    """By a string attribute or, from C, by `annotate`."""
    table = module.variable("llvm.global.annotations")
    rows = [row.elements() for row in table.initializer.elements()] if table else []
    annotated = {row[0] for row in rows if Global(row[1]).initializer.data == f"{mark}\0".encode()}
    return [each for each in module.defined_functions() if each in annotated or mark in each.string_attribute_names()]


def using_unlinkable_symbols(module: Module) -> set[Global]:
    """Another unit can link to neither a thread-local nor a local ifunc."""
    ifuncs = (each for each in module.aliases_and_ifuncs() if each.kind == Kind.IFUNC and each.linkage in Linkage.LOCAL)
    return holders_of([*ifuncs, *(variable for variable in module.variables() if variable.is_thread_local)])


def obstacle_to_moving(function: Function, unlinkable: Collection[Global]) -> str:
    """Why some of it cannot run in another function's frame, in another unit. Empty if it can."""
    calls, blocks = calls_in(function), blocks_of(function)
    if function in unlinkable:
        return "it uses a thread-local variable, or a static function that is chosen at load time"
    if any(map(_returns_twice, calls)):
        return "it calls setjmp or the like"
    if any(call.must_be_last for call in calls if call.opcode == Op.CALL):
        return "it has a `musttail` call"
    if named := next((call.callee_name for call in calls if _OF_ITS_FRAME.match(call.callee_name)), ""):
        return f"it calls {named}"
    if any(not slot.is_static_alloca or slot.block != blocks[0] for slot in with_opcodes(blocks, [Op.ALLOCA])):
        return "it has an array of variable length, or calls alloca"
    if "vscale" in "".join(type_.spelling for type_ in {call.type for call in calls}):
        return "it has scalable vectors"
    return "it is `strictfp`" if function.has_attribute("strictfp") else ""


def can_be_inlined(function: Function, unlinkable: Collection[Global]) -> bool:
    return not (
        function.linkage in Linkage.INTERPOSABLE
        or function.value_type.is_variadic
        or function.has_collector
        or function.block_addresses()
        or any(map(function.has_parameter_attribute, IN_THE_FRAME))
        or obstacle_to_moving(function, unlinkable)
    )


def _returns_twice(call: Instruction) -> bool:
    callee = Function(call.callee)
    return call.has_attribute("returns_twice") or (
        callee.kind == Kind.FUNCTION and callee.has_attribute("returns_twice")
    )
