"""`rabbet twin`: `twin_module` lists the steps."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.arch.interface import Architecture
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.target import effective_triple
from rabbet.llvm.values import Function, Kind
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.workers.forking import in_background
from rabbet.toolchain.tools import Toolchain
from rabbet.twins.marks.calls import LOCATED_MARKER, MARKER, PROMOTIONS
from rabbet.twins.table import PREFIX, Table
from rabbet.twins.transform.block_table import describe_module
from rabbet.twins.transform.clones import clone_functions
from rabbet.twins.transform.control_points import Mode, find_points
from rabbet.twins.transform.eligibility import GUARDS, STACK_MAPS, assembly_in, obstacle_to_twinning
from rabbet.twins.transform.fused_bodies import FusedFunction
from rabbet.twins.transform.hooks import CALLBACKS, Hooks
from rabbet.twins.transform.hot_points import lower_points
from rabbet.twins.transform.link_names import add_link_names, name_all, needing_link_names, prefix_for
from rabbet.twins.transform.module_marks import Marks
from rabbet.twins.transform.stack_maps import StackMaps
from rabbet.twins.transform.tail_calls import return_after_tail_calls
from rabbet.twins.transform.traced_copies import can_be_paired, pair_with_copy, traced_copies

_START = "rabbet_trace_start"
# No longer true of a function that may call the tracer. Trusting them, a later optimizer would drop or move calls.
_PURITY_ATTRIBUTES = ("memory", "speculatable", "willreturn", "nosync", "nofree", "norecurse", "nocallback")


class TwinOptions(NamedTuple):
    """Where control points go, the function whose calls mark one, and whether they get stack maps."""

    mode: Mode
    marker: str
    stackmaps: bool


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


def twin_module(bitcode: bytes, options: TwinOptions, *, as_text: bool) -> tuple[bytes, bytes]:
    """Returns the twinned module, and its packed table."""
    mode = options.mode
    with Context() as context, Rebuilder(module := read_module(context, bitcode)) as builder:
        architecture = _architecture_of(module)
        _check_input(module, options)
        marks = _marks_of(builder, options)
        indices, skipped = prepare(builder, {*marks.pure, *marks.opaque})
        marks.prepare(indices)
        name_all(module)
        linked, prefix = needing_link_names(module) if marks.are_there or options.stackmaps else [], prefix_for(bitcode)
        block_counts = [len(blocks_of(function)) for function in indices]
        outline = Table(mode.value, [], skipped, [], link_prefix=prefix, link_names=[symbol.name for symbol in linked])
        table = in_background(lambda: describe_module(module, indices, marks, outline).pack())
        markers, hooks = _marker_calls(module, options), Hooks(builder, architecture)
        maps = StackMaps(builder, architecture) if options.stackmaps else None
        plain = (
            f for f in indices if f not in marks.points and not find_points(blocks_of(f), markers.get(f, []), mode)
        )
        copies = traced_copies(module, filter(can_be_paired, plain))
        points = 0
        for function, index in indices.items():
            notes = marks.add_records(function, copies.get(function, function), hooks)
            if function in copies:
                pair_with_copy(function, copies[function], index, builder, hooks, maps)
            else:
                fused, marked = FusedFunction(function, builder, hooks, maps), markers.get(function, [])
                if located := marks.points.get(function):
                    marked, points = marked + lower_points(located, points, builder, hooks), points + len(located)
                fused.fuse(index, marked, mode, notes)
        add_link_names(linked, prefix, module)
        marks.remove()
        remove_scaffolding(module)
        packed = Table.unpack(table())._replace(sites=maps.sites).pack() if maps else table()
        constructor_end = hooks.describe_module(packed, block_counts)
        if maps and maps.sites:
            maps.hand_to_runtime(constructor_end, packed)
            # Keep one function with stack maps, so that the runtime finds their section whatever the optimizer drops.
            module.extend_used_list(COMPILER_USED, [list(indices)[maps.sites[0].function]])
        return _checked(module, as_text=as_text), packed


def prepare(builder: Builder, opaque: Container[Function] = ()) -> tuple[dict[Function, int], dict[str, str]]:
    """Choose the functions to twin, and bring them into the form that the table describes.

    Returns the index of each, and the reason for each that is skipped.
    """
    indices, skipped = dict[Function, int](), dict[str, str]()
    all_calls = {function: calls_in(function) for function in builder.module.defined_functions()}
    assembly = assembly_in(builder.module, all_calls)
    for function, calls in all_calls.items():
        for call in filter(_may_be_twinned, calls):
            call.remove_attributes(_PURITY_ATTRIBUTES)
        function.remove_attributes(_PURITY_ATTRIBUTES)
        if function.name in CALLBACKS:
            skipped[function.name] = "the runtime calls it"
        elif function in opaque:
            skipped[function.name] = "it is marked as pure or opaque"
        elif reason := obstacle_to_twinning(function, calls, assembly):
            skipped[function.name] = reason
            warn(f"'{function.name}' is not traced: {reason}")
        else:
            indices[function] = len(indices)
            _forget_dynamic_lifetimes(function, calls)
            return_after_tail_calls(function, builder)
            _fold_phis_behind_calls(function)
    return indices, skipped


def _may_be_twinned(call: Instruction) -> bool:
    """Calls of declarations keep their attributes: the code generator needs them to make `sqrt` an instruction."""
    callee = Function(call.callee)
    return not callee.is_declaration if callee.kind == Kind.FUNCTION else callee.kind != Kind.ASSEMBLY


def _architecture_of(module: Module) -> Architecture:
    if found := arch.of_linux(effective_triple(module)):
        return found
    raise ModuleError(f"it is for {module.triple}, and twins are only for Linux on {arch.titles()}")


def _check_input(module: Module, options: TwinOptions) -> None:
    for name in (symbol.name for symbol in module.globals()):
        if name.startswith(PREFIX):
            raise ModuleError(f"it has been twinned already (it has '{name}'); twin the original")
        if options.stackmaps and name.startswith(STACK_MAPS):
            raise ModuleError("it has stack maps of its own, whose IDs ours could repeat; twin it without --stackmaps")


def _marks_of(builder: Rebuilder, options: TwinOptions) -> Marks:
    if options.stackmaps and any(marker.calls() for marker in builder.module.find_all([LOCATED_MARKER])):
        raise ModuleError(
            f"it calls {LOCATED_MARKER}, which takes the place of stack maps; twin it without --stackmaps"
        )
    return Marks(builder)


def _marker_calls(module: Module, options: TwinOptions) -> dict[Function, list[Instruction]]:
    """Each function's calls of the marker and of `rabbet_trace_start`."""
    has_located = any(marker.calls() for marker in module.find_all([LOCATED_MARKER]))
    is_expected = (options.mode is Mode.MARKED and not has_located) or options.marker != MARKER
    if is_expected and not any(marker.calls() for marker in module.find_all([options.marker])):
        cure = "give its symbol, mangled if it is C++, and if it was inlined, make it noinline"
        warn(f"nothing calls '{options.marker}', so no control point is marked; {cure}")
    calls: dict[Function, list[Instruction]] = {}
    for marker in module.find_all(dict.fromkeys([options.marker, _START])):
        for call in marker.calls():
            calls.setdefault(call.function, []).append(Instruction(call))
    return calls


def _forget_dynamic_lifetimes(function: Function, calls: Sequence[Instruction]) -> None:
    """Remove their lifetime markers. A marker must name its alloca directly, and each body has its own dynamic ones."""
    for call in calls:
        if call.callee_name.startswith("llvm.lifetime."):
            slot = Instruction(call.operand(0))
            if not slot.is_static_alloca or slot.block != function.entry:
                call.erase()


def _fold_phis_behind_calls(function: Function) -> None:
    """For a phi whose one value is that of an `invoke` or a `callbr`, `reg2mem` would load it ahead of the call."""
    for block in blocks_of(function):
        for target in block.successors() if block.terminator.opcode in Op.CALLS else ():
            while (phi := target.first).opcode == Op.PHI and len(phi.incoming()) == 1 and phi.operand(0) != phi:
                phi.replace_uses_with(phi.operand(0))
                phi.erase()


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
