"""`rabbet twin`: the steps that run in workers. `parts.py` shares them out."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Instruction, Op, blocks_of
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Function, Kind
from rabbet.system.errors import ModuleError
from rabbet.tasks.workers.forking import in_background
from rabbet.toolchain.tools import Toolchain
from rabbet.twins.marks.calls import MARKER, PROMOTIONS, located_points
from rabbet.twins.table import Table
from rabbet.twins.transform.block_table import describe_module
from rabbet.twins.transform.clones import clone_functions
from rabbet.twins.transform.control_points import find_points
from rabbet.twins.transform.eligibility import GUARDS
from rabbet.twins.transform.fused_bodies import FusedFunction
from rabbet.twins.transform.hooks import Hooks
from rabbet.twins.transform.hot_points import lower_points
from rabbet.twins.transform.link_names import add_link_names, needing_link_names
from rabbet.twins.transform.module_marks import Marks, add_records, remove_marks
from rabbet.twins.transform.preparation import Chosen, TwinOptions, architecture_of
from rabbet.twins.transform.stack_maps import StackMaps
from rabbet.twins.transform.traced_copies import can_be_paired, pair_with_copy, traced_copies

_START = "rabbet_trace_start"

TwinnedElsewhere = Callable[[Mapping[Function, int], Hooks], set[Function]]
"""Is given each function's index. Puts twinned bodies in their places, and returns the functions that it has done."""


class Twinned(NamedTuple):
    """A twinned module, and its packed table."""

    module: bytes
    table: bytes


def optimize_source(bitcode: bytes, marker: str, toolchain: Toolchain) -> bytes:
    """Run -O2 on a source's IR, without losing the calls of the marker."""
    with Context() as context:
        module = read_module(context, bitcode)
        for function in (Function(found) for found in module.find_all([marker]) if found.kind == Kind.FUNCTION):
            if not function.is_declaration:  # Its calls must survive.
                function.remove_attributes(["alwaysinline", "optsize", "minsize"])
                function.add_attribute("noinline")
                function.add_attribute("optnone")
        for mark in (Function(found) for found in module.find_all(PROMOTIONS) if found.is_declaration):
            mark.touch_only_inaccessible_memory()
        return LibraryBackend(LEVELS["2"]).optimize(module, toolchain).to_bitcode()


def clone_module(bitcode: bytes, prefix: str, *, as_text: bool) -> bytes:
    with Context() as context:
        module = read_module(context, bitcode)
        clone_functions(module, prefix, context.read_bitcode(bitcode, lazily=True).dso_local_exports())
        return _checked(module, as_text=as_text)


def twin_prepared(
    builder: Rebuilder,
    chosen: Chosen,
    options: TwinOptions,
    link_prefix: str,
    elsewhere: TwinnedElsewhere | None = None,
    *,
    as_text: bool,
) -> Twinned:
    module, marks, architecture = builder.module, chosen.marks, architecture_of(builder.module)
    indices = {Function(function): index for index, function in enumerate(module.find_all(chosen.block_counts))}
    linked = needing_link_names(module) if marks.are_there or options.stackmaps else []
    names = [symbol.name for symbol in linked]
    outline = Table(options.mode.value, [], chosen.skipped, [], link_prefix=link_prefix, link_names=names)
    table = in_background(lambda: describe_module(module, indices, marks, outline).pack())
    hooks, maps = Hooks(builder, architecture), StackMaps(builder, architecture) if options.stackmaps else None
    try:
        done = elsewhere(indices, hooks) if elsewhere else set()
        twin_functions(
            {f: index for f, index in indices.items() if f not in done}, options, marks, builder, hooks, maps
        )
        add_link_names(linked, link_prefix, module)
        remove_marks(marks, module)
        remove_scaffolding(module)
    finally:
        packed = table()
    packed = Table.unpack(packed)._replace(sites=maps.sites).pack() if maps else packed
    constructor_end = hooks.describe_module(packed, list(chosen.block_counts.values()))
    if maps and maps.sites:
        maps.hand_to_runtime(constructor_end, packed)
        # Keep one function with stack maps, so that the runtime finds their section whatever the optimizer drops.
        module.extend_used_list(COMPILER_USED, [list(indices)[maps.sites[0].function]])
    return Twinned(_checked(module, as_text=as_text), packed)


def twin_functions(
    indices: Mapping[Function, int],
    options: TwinOptions,
    marks: Marks,
    builder: Rebuilder,
    hooks: Hooks,
    maps: StackMaps | None = None,
) -> None:
    """One with control points gets a second body, and any other a traced copy."""
    module, mode = builder.module, options.mode
    markers = _marker_calls(module, options.marker)
    located = {Function(f): located_points(Function(f)) for f in module.find_all(marks.with_points)}
    plain = (f for f in indices if f not in located and not find_points(blocks_of(f), markers.get(f, []), mode))
    copies, points = traced_copies(module, filter(can_be_paired, plain)), 0
    for function, index in indices.items():
        notes = add_records(function, copies.get(function, function), index, marks, builder, hooks)
        if function in copies:
            pair_with_copy(function, copies[function], index, builder, hooks, maps)
        else:
            fused, marked = FusedFunction(function, builder, hooks, maps), markers.get(function, [])
            if own := located.get(function):
                marked, points = marked + lower_points(own, points, builder, hooks), points + len(own)
            fused.fuse(index, marked, mode, notes)


def _marker_calls(module: Module, marker: str) -> dict[Function, list[Instruction]]:
    """Each function's calls of the marker and of `rabbet_trace_start`."""
    calls: dict[Function, list[Instruction]] = {}
    for callee in module.find_all(dict.fromkeys([marker, _START])):
        for call in callee.calls():
            calls.setdefault(call.function, []).append(Instruction(call))
    return calls


def remove_scaffolding(module: Module) -> None:
    """Remove the calls of the default marker, and the declarations that lowering the guards has left."""
    for function in module.functions():
        if function.name == MARKER and function.is_declaration:
            for call in map(Instruction, function.calls()):
                if call.opcode == Op.CALL and not call.is_used:
                    call.erase()
        if function.name.startswith(GUARDS) and not function.is_used:
            function.delete()


def _checked(module: Module, *, as_text: bool) -> bytes:
    if problems := module.problems():
        raise ModuleError(f"internal error (the result is invalid IR); please report it:\n{problems[:1000]}")
    return module.to_text().encode("utf-8", "surrogateescape") if as_text else module.to_bitcode()
