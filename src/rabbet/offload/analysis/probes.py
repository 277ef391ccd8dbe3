"""Asking LLVM what lies in memory at a call.

We load it just before the call, and pass it to a function that LLVM cannot remove. Once its passes have forwarded the
stores to those loads, that function's arguments are the answers. What they could not find out is still a load.
"""

from array import array
from collections.abc import Callable, Sequence

from rabbet.llvm.attributes import limit_effects
from rabbet.llvm.context import set_option
from rabbet.llvm.instructions import Instruction
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Kind, Value
from rabbet.offload.abi.runtime_calls import OmpCall
from rabbet.toolchain.version import MemoryEffects

_FORWARD = "gvn,instcombine<no-verify-fixpoint>,gvn,instcombine<no-verify-fixpoint>"
_SCAN_LIMIT, _USUAL_SCAN_LIMIT = 2000, 100

Question = Callable[[Builder, Instruction], list[Value]]
"""Inserts the loads ahead of a call, and returns the values that it wants to know."""


def ask(module: Module, calls: Sequence[Instruction], question: Question) -> dict[Instruction, list[Value]]:
    """The answers at each call.

    This runs passes on the calls' functions, which may delete the values of earlier answers, and unreachable calls.
    """
    if not calls:
        return {}
    with Builder(module) as builder:
        probe = declare_marker(builder, "rabbet.probe", "void", "...")
        for call in calls:
            builder.call(probe, *question(builder.before(call), call))
    # An OpenMP launch stores three words for each argument.
    set_option(f"-memdep-block-scan-limit={_SCAN_LIMIT}")
    for function in {call.function for call in calls}:
        if not function.has_attribute("optnone"):
            module.run_passes_on(function, _FORWARD)
    set_option(f"-memdep-block-scan-limit={_USUAL_SCAN_LIMIT}")
    answers = {}
    for asked in map(Instruction, reversed(probe.calls())):
        call = asked.following
        while call and not call.is_real_call:
            call = call.following
        if call:
            answers[call] = asked.arguments()
        asked.erase()
    probe.delete()
    return answers


def declare_marker(builder: Builder, name: str, result: str, parameter: str) -> Function:
    """A function whose calls LLVM must keep, although they touch none of the program's memory."""
    marker = builder.declare(name, result, parameter)
    limit_effects(marker, MemoryEffects.INACCESSIBLE)
    marker.add_attribute("nounwind")
    marker.add_attribute("willreturn")
    return marker


def openmp_list(builder: Builder, launch: Instruction, offset: int) -> Value:
    """The address of one of the lists in an OpenMP launch's arguments."""
    return builder.load(builder.type("ptr"), builder.offset(launch.operand(OmpCall.ARGUMENTS), offset))


def integers_in(pointer: Value) -> list[int]:
    """The i64s of the constant array at this address. Empty if it is anything else."""
    table = Global(pointer)
    if not table.is_constant_variable or table.is_declaration or table.initializer.kind != Kind.DATA_ARRAY:
        return []
    return array("Q", table.initializer.data).tolist() if table.value_type.element.spelling == "i64" else []
