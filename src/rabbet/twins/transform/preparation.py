"""The first step of twinning: choosing the functions, and bringing them into the form that the table describes."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.arch.interface import Architecture
from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.target import effective_triple
from rabbet.llvm.values import Function, Kind
from rabbet.system.errors import ModuleError, warn
from rabbet.twins.marks.calls import LOCATED_MARKER, MARKER
from rabbet.twins.table import PREFIX
from rabbet.twins.transform.control_points import Mode
from rabbet.twins.transform.eligibility import STACK_MAPS, assembly_in, obstacle_to_twinning
from rabbet.twins.transform.hooks import CALLBACKS
from rabbet.twins.transform.link_names import name_all
from rabbet.twins.transform.module_marks import Marks, find_marks, prepare_for_compiled_code
from rabbet.twins.transform.tail_calls import return_after_tail_calls

# No longer true of a function that may call the tracer. Trusting them, a later optimizer would drop or move calls.
_PURITY_ATTRIBUTES = ("memory", "speculatable", "willreturn", "nosync", "nofree", "norecurse", "nocallback")


class TwinOptions(NamedTuple):
    """Where control points go, the function whose calls mark one, and whether they get stack maps."""

    mode: Mode
    marker: str
    stackmaps: bool


class Chosen(NamedTuple):
    """What is to be twinned in a prepared module."""

    block_counts: dict[str, int]
    """Of each function, in the order of their indices."""
    skipped: dict[str, str]
    """The reason for each of the others."""
    marks: Marks


def prepare_module(builder: Rebuilder, options: TwinOptions) -> Chosen:
    _check_input(module := builder.module, options)
    name_all(module)
    marks = find_marks(module)
    indices, skipped = prepare(builder, set(module.find_all([*marks.pure, *marks.opaque])))
    marks = prepare_for_compiled_code(marks, indices, builder)
    return Chosen({function.name: len(blocks_of(function)) for function in indices}, skipped, marks)


def prepare(builder: Builder, opaque: Container[int] = ()) -> tuple[dict[Function, int], dict[str, str]]:
    """Returns the index of each function that is to be twinned, and the reason for each that is skipped."""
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


def architecture_of(module: Module) -> Architecture:
    if found := arch.of_linux(effective_triple(module)):
        return found
    raise ModuleError(f"it is for {module.triple}, and twins are only for Linux on {arch.titles()}")


def _check_input(module: Module, options: TwinOptions) -> None:
    def is_called(name: str) -> bool:
        return any(function.calls() for function in module.find_all([name]))

    architecture_of(module)
    for name in (symbol.name for symbol in module.globals()):
        if name.startswith(PREFIX):
            raise ModuleError(f"it has been twinned already (it has '{name}'); twin the original")
        if options.stackmaps and name.startswith(STACK_MAPS):
            raise ModuleError("it has stack maps of its own, whose IDs ours could repeat; twin it without --stackmaps")
    if options.stackmaps and is_called(LOCATED_MARKER):
        raise ModuleError(
            f"it calls {LOCATED_MARKER}, which takes the place of stack maps; twin it without --stackmaps"
        )
    needs_marker = (options.mode is Mode.MARKED and not is_called(LOCATED_MARKER)) or options.marker != MARKER
    if needs_marker and not is_called(options.marker):
        cure = "give its symbol, mangled if it is C++, and if it was inlined, make it noinline"
        warn(f"nothing calls '{options.marker}', so no control point is marked; {cure}")


def _may_be_twinned(call: Instruction) -> bool:
    """Calls of declarations keep their attributes: the code generator needs them to make `sqrt` an instruction."""
    callee = Function(call.callee)
    return not callee.is_declaration if callee.kind == Kind.FUNCTION else callee.kind != Kind.ASSEMBLY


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
