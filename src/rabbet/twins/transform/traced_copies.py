"""A function without control points gets its traced version as a second function, which its entry jumps to.

Fused, a small function would pay for the registers and the frame that only its traced body needs.
"""

from collections.abc import Iterable

from rabbet.llvm.copying import copy_symbols
from rabbet.llvm.enums import LLVMCallConv
from rabbet.llvm.instructions import append_block, blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import UNORDERED_SECTIONS, Module
from rabbet.llvm.values import Function, Global, Linkage, Visibility
from rabbet.twins.transform.fused_bodies import hoist_slots
from rabbet.twins.transform.hooks import Hooks, ways_from
from rabbet.twins.transform.stack_maps import FunctionMaps, StackMaps

# Arguments with these attributes live in the frame, so a jump to another function would have to copy them.
_IN_THE_FRAME = ("byval", "inalloca", "preallocated", "swifterror")
_PLAIN_CONVENTIONS = (LLVMCallConv.C, LLVMCallConv.FAST, LLVMCallConv.COLD)
_INSTRUMENTING = {"patchable-function-entry", "fentry-call", "instrument-function-entry-inlined", "split-stack"}


def can_be_paired(function: Function) -> bool:
    """Whether its entry can jump to a copy of it, which then behaves the same."""
    return not (
        function.value_type.is_variadic
        or function.calling_convention not in _PLAIN_CONVENTIONS
        or function.linkage == Linkage.AVAILABLE_EXTERNALLY
        or function.has_prologue_data
        or function.has_attribute("optnone")  # Its frame is set up first, and the debugger expects one.
        or (function.section and function.section not in UNORDERED_SECTIONS)
        or not _INSTRUMENTING.isdisjoint(function.string_attribute_names())
        or any(map(function.has_parameter_attribute, _IN_THE_FRAME))
        or function.block_addresses()
    )


def traced_copies(module: Module, functions: Iterable[Function]) -> dict[Function, Function]:
    names: dict[Global, str] = {function: function.name.removeprefix("\1") + ".traced" for function in functions}
    copies = copy_symbols(module, names, use_each_other=False) if names else {}
    for original, copy in copies.items():
        copy.visibility, copy.linkage, copy.comdat = Visibility.DEFAULT, Linkage.INTERNAL, original.comdat
        Function(copy).remove_attributes(["alwaysinline", "inlinehint"])
        Function(copy).add_attribute("noinline")
    return {Function(original): Function(copy) for original, copy in copies.items()}


def pair_with_copy(
    untraced: Function, traced: Function, index: int, builder: Builder, hooks: Hooks, maps: StackMaps | None
) -> None:
    """Have `traced` record each block, and `untraced` jump to it while the thread is tracing."""
    if maps:
        maps.name_values(traced, index)
    sites = FunctionMaps(maps, traced, ()) if maps else None
    starts = [hoist_slots(traced, builder)[1], *(block.start for block in blocks_of(traced)[1:])]
    for number, start in enumerate(starts):
        builder.before(start)
        hooks.record(index, number)
    if sites:
        sites.add_maps()

    poll = hooks.poll(hoist_slots(untraced, builder)[1])
    builder.module.run_passes_on(untraced, "lower-guard-intrinsic")
    (onward, ask), leave = ways_from(poll), append_block(untraced)
    builder.at_end(ask)
    builder.branch(hooks.is_on(), leave, onward)
    builder.at_end(leave).forward(untraced, traced)
