"""Adding the prefetches to a part. This runs in workers."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.emit.tasks import architecture_of
from rabbet.layout.prefetch.accesses import accesses_at
from rabbet.layout.prefetch.addresses import Lookahead, Loops
from rabbet.layout.profile.misses import LINE_BYTES, Miss
from rabbet.layout.reports import with_report
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Block, Instruction, Op
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.metadata import attached_to
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind, Value
from rabbet.toolchain.tools import Toolchain

_PAGE_BYTES = 4096
# A loop keeps about this many lines on their way, shared between its accesses.
_LINES_AHEAD, _FEWEST_TURNS = 64, 8
# In instructions for each access that misses, and in turns for each time that the loop is entered.
_SHORT_LOOP, _MANY_TURNS = 16, 32
# A callee's code is asked for this many instructions ahead, where a call counts for several.
_FURTHEST, _NEAREST, _FOR_A_CALL, _MOST_BLOCKS = 64, 16, 16, 3
_INTO_LEVEL_1, _INTO_LEVEL_2 = 3, 2


def prefetch_part(backend: LibraryBackend, bitcode: bytes, misses: Sequence[Miss], toolchain: Toolchain) -> bytes:
    """The new bitcode, with a report that says for each miss whether it has got a prefetch."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        found = accesses_at(misses, module, backend, bitcode, toolchain)
        missing = {instruction: miss for miss, each in zip(misses, found, strict=True) for instruction in each}
        accesses = [access for access, miss in missing.items() if not miss.is_of_code]
        calls = {call: miss.code_lines for call, miss in missing.items() if miss.is_of_code}
        may_read_ahead = architecture_of(bitcode).load_profiling().PROTECTS_ONLY_PAGES
        served = add_prefetches(accesses, module, may_read_ahead=may_read_ahead) | add_code_prefetches(calls, module)
        module.verify()
        return with_report([not served.isdisjoint(each) for each in found], module.to_bitcode())


def add_prefetches(accesses: Sequence[Instruction], module: Module, *, may_read_ahead: bool) -> set[Instruction]:
    """Returns the accesses that have got one."""
    loops = {function: Loops(function, module) for function in {access.function for access in accesses}}
    plans: dict[Value, tuple[Instruction, Lookahead]] = {}
    for access in accesses:
        address = _address_of(access)
        is_plain = not access.is_volatile and not address.type.address_space
        plan = loops[access.function].lookahead_for(address) if is_plain else None
        if plan and (may_read_ahead or not plan.loads):
            plans.setdefault(address, (access, plan))
    in_loop = Counter(plan.header for _, plan in plans.values())
    plans = {
        address: (access, plan)
        for address, (access, plan) in plans.items()
        if not (plan.loads and _overlaps_by_itself(plan.header, in_loop[plan.header]))
    }
    with Builder(module) as builder:
        prefetch = _declare_prefetch(builder)
        for access, plan in plans.values():
            turns = max(_LINES_AHEAD // in_loop[plan.header], _FEWEST_TURNS)
            later = _address_after(turns, plan, loops[access.function], builder)
            _prefetch(builder.before(access).freeze(later), _INTO_LEVEL_1, builder, prefetch)
    return {access for access in accesses if _address_of(access) in plans}


def _overlaps_by_itself(loop: Block, accesses: int) -> bool:
    """In a short loop with no branch to mispredict, the processor runs far enough ahead, and a prefetch only costs."""
    if loop not in (ways := loop.successors()) or len(loop.instructions()) > _SHORT_LOOP * accesses:
        return False
    weights = [each.integer for each in attached_to(loop.terminator, "prof").members() if each.kind == Kind.INTEGER]
    return len(weights) != len(ways) or weights[ways.index(loop)] >= (1 - 1 / _MANY_TURNS) * sum(weights)


def add_code_prefetches(calls: Mapping[Instruction, int], module: Module) -> set[Instruction]:
    """Each call comes with the number of its callee's lines to fetch. Returns those that have got a prefetch.

    It is a prefetch of data, into the level that holds code too. Few processors have an instruction for code, and in
    a measurement that gained half as much.
    """
    places = {call: place for call in calls if call.callee.kind == Kind.FUNCTION and (place := _well_before(call))}
    with Builder(module) as builder:
        prefetch = _declare_prefetch(builder)
        for call, place in places.items():
            for line in range(calls[call]):
                _prefetch(
                    builder.before(place).offset(call.callee, line * LINE_BYTES), _INTO_LEVEL_2, builder, prefetch
                )
    return set(places)


def _well_before(call: Instruction) -> Instruction | None:
    """On the only way to the call."""
    place, distance, blocks = call, 0, 1
    while distance < _FURTHEST:
        if place != place.block.start:
            place = place.preceding
        elif blocks < _MOST_BLOCKS and len(sources := place.block.predecessors()) == 1:
            place, blocks = sources[0].terminator, blocks + 1
        else:
            break
        distance += _FOR_A_CALL if place.is_real_call else 1
    return place if distance >= _NEAREST else None


def _declare_prefetch(builder: Builder) -> Function:
    return builder.declare("llvm.prefetch.p0", "void", "ptr", "i32", "i32", "i32")


def _prefetch(address: Value, locality: int, builder: Builder, intrinsic: Function) -> None:
    builder.call(intrinsic, address, builder.integer(0), builder.integer(locality), builder.integer(1))


def _address_of(access: Instruction) -> Value:
    return access.operand(1 if access.opcode == Op.STORE else 0)


def _address_after(turns: int, plan: Lookahead, loops: Loops, builder: Builder) -> Value:
    """Beyond the loop's end the copies may overflow, and so be poison. Each address is frozen before its use."""
    later: dict[Value, Value] = {}
    for original in plan.steps:
        # Each copy stands right behind its original. Further on, a call may have unmapped what a load has read.
        builder.before(original.block.start if original.opcode == Op.PHI else original.following)
        if step := plan.counters.get(original):
            by = step.operand(at := int(step.operand(0) == original))
            distance = builder.multiply(by, by.with_integer(turns))
            later[original] = builder.copy(step)
            later[original].set_operand(at, distance)
        elif original.opcode == Op.PHI:
            later[original] = later[loops.entering_value(original) or original]
        elif original.opcode == Op.LOAD:
            later[original] = _load_within_page(original, builder.freeze(later[original.operand(0)]), builder)
        else:
            later[original] = builder.copy(original)
            for at, operand in enumerate(original.operands()):
                later[original].set_operand(at, later.get(operand, operand))
    return later[plan.steps[-1]]


def _load_within_page(load: Instruction, address: Value, builder: Builder) -> Value:
    """From the new address, wrapped round into the page that the original has just read.

    So it cannot fault, wherever the array ends, and the loop's bound need not be known.
    """
    known, wanted = map(builder.as_integer, (load.operand(0), address))
    size = 1 << (builder.module.size_of(load.type) - 1).bit_length()
    page = builder.bitwise_and(known, builder.integer(-_PAGE_BYTES, 64))
    offset = builder.bitwise_and(wanted, builder.integer(_PAGE_BYTES - size, 64))
    ahead = builder.load(load.type, builder.as_pointer(builder.bitwise_or(page, offset), 0), alignment=1)
    ahead.is_volatile = True  # It may be outside the array, and LLVM must conclude nothing from that.
    return builder.freeze(ahead)
