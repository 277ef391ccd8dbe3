"""Dividing a module's giant functions, in a worker: `divide_function` lists the steps.

Several of LLVM's passes take quadratic time in the size of a function, and no plan can share one function out among
cores or cache half of it. So a function that is a long chain of statements becomes a caller of *pieces*, which are
ordinary local functions of a thousand statements or two. All steps here take linear time.
"""

from contextlib import closing, suppress
from itertools import compress, pairwise, starmap
from typing import NamedTuple, Self

from rabbet.cutter.giants.boundaries import choose_boundaries, count_operations
from rabbet.cutter.giants.chain import Chain, find_chain
from rabbet.cutter.giants.code import SHARED, Code
from rabbet.cutter.giants.constants import Constants, find_constants
from rabbet.cutter.giants.debugging import DebugInfo
from rabbet.cutter.giants.exceptions import Selectors
from rabbet.cutter.giants.frame import lay_out
from rabbet.cutter.giants.hoisting import hoist_delicate_operations
from rabbet.cutter.giants.limits import GiantLimits
from rabbet.cutter.giants.objects import place_objects
from rabbet.cutter.giants.obstacles import KeptWhole, check_movable
from rabbet.cutter.giants.outcome import Divided
from rabbet.cutter.giants.pieces import Assembler, Division
from rabbet.cutter.giants.traffic import Traffic
from rabbet.cutter.giants.unpacking import unpack_bulk_accesses
from rabbet.cutter.giants.variables import Variables
from rabbet.cutter.giants.vectorizing import scalar_stretches
from rabbet.llvm.context import Context
from rabbet.llvm.debug_moving import DebugBuilder, subprogram_of
from rabbet.llvm.hacks.bitstream import skim_bodies
from rabbet.llvm.instructions import Instruction, Op, with_opcodes
from rabbet.llvm.listing import FlowGraph, flow_graph
from rabbet.llvm.module import Module
from rabbet.llvm.reading import bounded_reading
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Function, Linkage
from rabbet.system.errors import ModuleError


class Listing(NamedTuple):
    """A function as it was when it was read."""

    code: Code
    variables: Variables
    operations: list[int]
    """How many stand before each position."""

    @classmethod
    def of(cls, code: Code) -> Self:
        return cls(code, variables := Variables(code), count_operations(code, variables))


def divide_module(bitcode: bytes, limits: GiantLimits, will_optimize: bool) -> bytes:
    """A packed `Divided`. Unless a large body is giant, no other is read."""
    pieces, kept_whole = {}, {}
    with Context(keep_value_names=False) as context:
        with bounded_reading(len(bitcode)):
            module = context.read_bitcode(bitcode, lazily=True)
            functions = module.defined_functions()
            bodies = zip(functions, skim_bodies(bitcode, len(functions)) or (), strict=False)
            large = [function for function, body in bodies if limits.is_worth_reading(body.size, body.blocks)]
            module.materialize(large)
        giants = {function: listing for function in large if (listing := _list_if_giant(module, function, limits))}
        if not giants:
            return Divided(False, {}, {}, b"").pack()
        with bounded_reading(len(bitcode)):
            module.materialize(functions)
            _verify(module, "invalid IR")
        for function in list(giants):
            if function.linkage == Linkage.AVAILABLE_EXTERNALLY or function.has_attribute("optnone"):
                continue
            try:
                if count := _divide_fully(giants.pop(function), limits, will_optimize):
                    pieces[function.name] = count
            except KeptWhole as obstacle:
                kept_whole[function.name] = str(obstacle)
        if pieces:
            _verify(module, "internal error; please report it with this input")
        return Divided(True, pieces, kept_whole, module.to_bitcode() if pieces else b"").pack()


def _verify(module: Module, meaning: str) -> None:
    if problems := module.problems():
        raise ModuleError(f"{meaning}: {problems.splitlines()[0]}")


def _divide_fully(listing: Listing, limits: GiantLimits, will_optimize: bool) -> int:
    """Gives the number of pieces. What is left of a function may hold another chain, such as an `else`."""
    with Rebuilder(module := listing.code.module) as builder:
        count, pending = divide_function(listing, limits, builder, will_optimize)
        for rest in pending:
            if found := _list_if_giant(module, rest, limits):
                with suppress(KeptWhole):
                    more, large = divide_function(found, limits, builder, will_optimize)
                    count += more
                    pending += large
    return count


def divide_function(
    listing: Listing, limits: GiantLimits, builder: Rebuilder, will_optimize: bool
) -> tuple[int, list[Function]]:
    """The number of new pieces, and the functions that are still giant. Raises `KeptWhole`."""
    code, variables, operations = listing
    check_movable(code)
    if unpack_bulk_accesses(code, variables, builder):
        code, variables, operations = _list_again(code, limits)
    if _simplify_joins(code, limits, builder):
        code, variables, operations = _list_again(code, limits)
    constants = find_constants(code, variables, builder) if will_optimize else Constants({}, [], [], {}, {}, set())
    if hoist_delicate_operations(code, constants, limits.smallest_piece, builder):
        code, variables, operations = _list_again(code, limits)
        constants = find_constants(code, variables, builder)

    inseparable = constants.inseparable + constants.tables + variables.short_scopes(limits.largest_piece)
    boundaries = choose_boundaries(code, variables, operations, inseparable, limits)
    starts = [*(boundary.position for boundary in boundaries), len(code.values)]
    sizes = [operations[stop] - operations[start] for start, stop in pairwise(starts)]
    if len(sizes) < 2 or sum(size for size in sizes if size < limits.giant) < limits.shortest_chain:
        if constants.inseparable:
            raise KeptWhole("its results may depend on constants that the optimizer finds from one end to the other")
        return 0, []

    selectors = Selectors(code, builder)
    traffic = Traffic(code, variables, boundaries, constants.substitutes | selectors.substitutes)
    objects = place_objects(code, variables, traffic)
    frame = lay_out(list(traffic.cargoes.values()), len(boundaries))
    cells = dict(zip(traffic.cargoes, frame.cells, strict=True))
    are_scalar = scalar_stretches(code, variables, starmap(range, pairwise(starts)), operations)
    functions = _assemble(Division(code, variables, boundaries, traffic, objects, frame, cells), selectors, builder)
    for piece in compress(functions, are_scalar):
        piece.add_attribute("noimplicitfloat")
    sizes.append(code.places.count(SHARED))
    return len(boundaries), [function for function, size in zip(functions, sizes, strict=True) if size >= limits.giant]


def _assemble(division: Division, selectors: Selectors, builder: Rebuilder) -> list[Function]:
    assembler = Assembler(division, builder)
    with closing(DebugBuilder(division.code.module)) as debug_builder:
        debug = (
            DebugInfo(division, assembler, builder, debug_builder) if subprogram_of(division.code.function) else None
        )
        assembler.declare_pieces()
        assembler.move_instructions()
        if debug:
            debug.move_locations()
        assembler.connect_blocks()
        assembler.connect_values()
        assembler.connect_variables()
        if debug:
            debug.describe_values()
            debug.describe_slots()
        assembler.finish_exits(selectors)
        assembler.call_pieces()
        if debug:
            debug.describe_caller()
    assembler.drop_remains()
    return [piece.function for piece in assembler.pieces]


def _list_if_giant(module: Module, function: Function, limits: GiantLimits) -> Listing | None:
    graph, chain = _read(function, limits)
    if chain.length < limits.shortest_chain or sum(map(len, graph.instructions)) < limits.giant:
        return None
    listing = Listing.of(Code(module, function, graph, chain))
    return listing if listing.operations[-1] + listing.code.places.count(SHARED) >= limits.giant else None


def _list_again(code: Code, limits: GiantLimits) -> Listing:
    return Listing.of(Code(code.module, code.function, *_read(code.function, limits)))


def _read(function: Function, limits: GiantLimits) -> tuple[FlowGraph, Chain]:
    graph = flow_graph(function)
    return graph, find_chain(graph.successors, list(map(len, graph.instructions)), limits)


def _simplify_joins(code: Code, limits: GiantLimits, builder: Rebuilder) -> bool:
    """Leave no phi with a source that is unreachable or in another piece. False if there was none."""
    function, graph, chain = code.function, code.graph, code.chain
    if has_changed := len(chain.order) < len(graph.blocks) and Op.PHI in code.opcodes:
        code.module.run_passes_on(function, "unreachableblockelim")
        graph, chain = _read(function, limits)
    # The new stores make blocks larger, which may put others at a distance.
    while phis := with_opcodes((graph.blocks[block] for block in sorted(chain.shared | chain.restarts)), [Op.PHI]):
        # An invoke's result can be stored only behind it, in a block of its own.
        ends = [block.terminator for phi in phis for value, block in phi.incoming() if value == block.terminator]
        for invoke in dict.fromkeys(ends):
            builder.after(invoke)
        for phi in () if ends else phis:
            _demote(phi, builder)
        (graph, chain), has_changed = _read(function, limits), True
    return has_changed


def _demote(phi: Instruction, builder: Rebuilder) -> None:
    variable = builder.local(phi.function, phi.type)
    for value, block in dict.fromkeys(phi.incoming()):
        builder.before(block.terminator).store(value, variable)
    phi.replace_uses_with(builder.before(phi.block.start).load(phi.type, variable))
    phi.erase()
