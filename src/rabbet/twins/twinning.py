"""`rabbet twin`, step by step. These run in a worker."""

from collections.abc import Sequence
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import Target, effective_triple
from rabbet.llvm.values import Function, Kind
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.workers.forking import in_background
from rabbet.toolchain.tools import Toolchain
from rabbet.twins.cloning import clone_functions
from rabbet.twins.describing import describe_functions
from rabbet.twins.fusing import Fusion
from rabbet.twins.hooks import CALLBACKS, GUARD, PREFIX, Hooks
from rabbet.twins.obstacles import STACK_MAPS, assembly_in, obstacle_to_twinning
from rabbet.twins.pairing import can_be_paired, pair, traced_copies
from rabbet.twins.points import MARKER, Mode, find_points
from rabbet.twins.returns import return_after_tail_calls
from rabbet.twins.stack_maps import StackMaps
from rabbet.twins.table import Table

_START = "rabbet_trace_start"
# No longer true of a function that may call the tracer. A later optimizer would drop or move calls on their word.
_PROMISES = ("memory", "speculatable", "willreturn", "nosync", "nofree", "norecurse", "nocallback")


class Settings(NamedTuple):
    mode: Mode
    marker: str
    stackmaps: bool


def optimize_source(bitcode: bytes, marker: str, toolchain: Toolchain) -> bytes:
    with Context() as context:
        module = read_module(context, bitcode)
        for function in (Function(found) for found in module.find_all([marker]) if found.kind == Kind.FUNCTION):
            if not function.is_declaration:  # Its calls must survive.
                function.remove_attributes(["alwaysinline", "optsize", "minsize"])
                function.add_attribute("noinline")
                function.add_attribute("optnone")
        return LibraryBackend(LEVELS["2"]).optimize(module, toolchain).to_bitcode()


def clone_module(bitcode: bytes, prefix: str, as_text: bool) -> bytes:
    with Context() as context:
        module = read_module(context, bitcode)
        clone_functions(module, prefix, context.read_bitcode(bitcode, lazily=True).dso_local_exports())
        return _checked(module, as_text)


def twin_module(bitcode: bytes, settings: Settings, as_text: bool) -> tuple[bytes, bytes]:
    """Also gives the table, packed."""
    with Context() as context, Builder(module := read_module(context, bitcode)) as builder:
        _check_input(module, settings)
        indices, skipped = prepare(builder)
        block_counts = [len(blocks_of(function)) for function in indices]
        table = in_background(
            lambda: Table(settings.mode.value, describe_functions(module, indices), skipped, []).pack()
        )
        markers, hooks = _marker_calls(module, settings), Hooks(builder)
        maps = StackMaps(builder) if settings.stackmaps else None
        plain = (f for f in indices if not find_points(blocks_of(f), markers.get(f, []), settings.mode))
        copies = traced_copies(module, filter(can_be_paired, plain))
        for function, index in indices.items():
            if function in copies:
                pair(function, copies[function], index, builder, hooks, maps)
            else:
                Fusion(function, builder, hooks, maps).fuse(index, markers.get(function, []), settings.mode)
        remove_scaffolding(module)
        packed = Table.unpack(table())._replace(sites=maps.sites).pack() if maps else table()
        constructor_end = hooks.describe_module(packed, block_counts)
        if maps and maps.sites:
            maps.keep_mapped_locals()
            maps.hand_to_runtime(constructor_end, packed)
            # The runtime must find a table there, whatever the optimizer drops.
            module.extend_used_list(COMPILER_USED, [list(indices)[maps.sites[0].function]])
        return _checked(module, as_text), packed


def prepare(builder: Builder) -> tuple[dict[Function, int], dict[str, str]]:
    """Choose the functions, and bring them into the form that the table describes. Also says why others are not."""
    indices, skipped = dict[Function, int](), dict[str, str]()
    all_calls = {function: calls_in(function) for function in builder.module.defined_functions()}
    assembly = assembly_in(builder.module, all_calls)
    for function, calls in all_calls.items():
        for call in filter(_may_be_twinned, calls):
            call.remove_attributes(_PROMISES)
        function.remove_attributes(_PROMISES)
        if function.name in CALLBACKS:
            skipped[function.name] = "the runtime calls it"
        elif reason := obstacle_to_twinning(function, calls, assembly):
            skipped[function.name] = reason
            warn(f"'{function.name}' is not traced: {reason}")
        else:
            indices[function] = len(indices)
            _forget_dynamic_lifetimes(function, calls)
            return_after_tail_calls(function, builder)
    return indices, skipped


def _may_be_twinned(call: Instruction) -> bool:
    """The code generator turns `sqrt` into an instruction only if its call keeps its promises."""
    callee = Function(call.callee)
    return not callee.is_declaration if callee.kind == Kind.FUNCTION else callee.kind != Kind.ASSEMBLY


def _check_input(module: Module, settings: Settings) -> None:
    if Target.of(effective_triple(module))[:2] != ("x86_64", "linux"):
        raise ModuleError(f"it is for {module.triple}, and twins are only for x86-64 Linux")
    for name in (symbol.name for symbol in module.globals()):
        if name.startswith(PREFIX):
            raise ModuleError(f"it has been twinned already (it has '{name}'); twin the original")
        if settings.stackmaps and name.startswith(STACK_MAPS):
            raise ModuleError("it has stack maps of its own, whose IDs ours could repeat; twin it without --stackmaps")


def _marker_calls(module: Module, settings: Settings) -> dict[Function, list[Instruction]]:
    calls: dict[Function, list[Instruction]] = {}
    for call in (call for marker in module.find_all([settings.marker]) for call in marker.calls()):
        calls.setdefault(call.function, []).append(Instruction(call))
    if not calls and (settings.mode is Mode.MARKED or settings.marker != MARKER):
        cure = "give its symbol, mangled if it is C++, and if it was inlined, make it noinline"
        warn(f"nothing calls '{settings.marker}', so no control point is marked; {cure}")
    for call in (call for start in module.find_all({_START} - {settings.marker}) for call in start.calls()):
        calls.setdefault(call.function, []).append(Instruction(call))
    return calls


def _forget_dynamic_lifetimes(function: Function, calls: Sequence[Instruction]) -> None:
    """A lifetime must name its very slot, and each version makes a dynamic one anew."""
    for call in calls:
        if call.callee_name.startswith("llvm.lifetime."):
            slot = Instruction(call.operand(0))
            if not slot.is_static_alloca or slot.block != function.entry:
                call.erase()


def remove_scaffolding(module: Module) -> None:
    for function in module.functions():
        if function.name == MARKER and function.is_declaration:
            for call in map(Instruction, function.calls()):
                if call.opcode == Op.CALL and not call.is_used:
                    call.erase()
        if function.name.startswith((GUARD, "llvm.experimental.deoptimize")) and not function.is_used:
            function.delete()


def _checked(module: Module, as_text: bool) -> bytes:
    if problems := module.problems():
        raise ModuleError(f"internal error (the result is invalid IR); please report it:\n{problems[:1000]}")
    return module.to_text().encode("utf-8", "surrogateescape") if as_text else module.to_bitcode()
