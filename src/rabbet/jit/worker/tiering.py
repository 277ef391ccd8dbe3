"""The IR of a function's quick tier, and of the optimized code in which one of its running frames goes on.

Quick code calls the runtime at its entry and once in each round of a loop. The runtime counts, and asks the server for
better code. For later calls it aims the stub at that. For a frame that stays in a loop, it hands back a continuation:

    quick:  tick(entry)                          continuation(frame):
            save the values that loops need          load those values
    loop:   if next = tick(loop, frame):             goto body
                return next(frame)               loop:
    body:   ...                                  body:  ...

The quick frame stays below its continuation, so its allocas keep their addresses.
"""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import NamedTuple

from rabbet.arch.triples import may_fuse
from rabbet.jit.protocol.summary import ITSELF
from rabbet.jit.protocol.wire import HOOK
from rabbet.jit.worker.label_tables import table_and_labels
from rabbet.jit.worker.loop_plan import CannotTier, LoopPlan, phis_of, plan_loops
from rabbet.llvm.copying import reshape
from rabbet.llvm.instructions import Block, Instruction, Op, append_block
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.listing import FlowGraph, flow_graph, has_loose_math, opcodes_of
from rabbet.llvm.module import Module
from rabbet.llvm.target import effective_triple
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, Visibility

# The code generator's level decides what these compute.
_INEXACT = ("llvm.minnum.", "llvm.maxnum.", "llvm.powi.", "llvm.vector.reduce.f", "fmin", "fmax")
_FUSED = "llvm.fmuladd."
# These are about the frame that they run in. The entry block always runs in the first.
_OF_THE_FRAME = (
    "llvm.va_start",
    "llvm.returnaddress",
    "llvm.addressofreturnaddress",
    "llvm.frameaddress",
    "llvm.sponentry",
)
_OF_THE_STACK = (
    "llvm.stacksave",
    "llvm.eh.",
    "llvm.read_register",
    "llvm.write_register",
    "llvm.experimental.stackmap",
)
_WORD, _MOST_UNSHARED_BYTES, _MOST_UNSHARED_IN_A_RECURSION = 8, 4 << 10, 256


class _Frame(NamedTuple):
    """What a continuation is given. Its first word is the runtime's."""

    plan: LoopPlan
    offsets: dict[Value, int]
    size: int
    table: Global | None
    labels: set[Value]


def make_quick(module: Module) -> None:
    """For a module that defines one function. Raises CannotTier before it changes anything."""
    function, frame = _study(module)
    with Builder(module) as builder:
        # The runtime fills it in: its own function, and its record of this one.
        hook = module.add_variable(HOOK, builder.array([builder.integer(1, 64)] * 2), Linkage.EXTERNAL)
        hook.mark_constant()
        hook.visibility, hook.alignment, hook.is_externally_initialized = Visibility.HIDDEN, _WORD, True
        pointer, entry = builder.type("ptr"), Block(function.entry)

        def tick(place: Value, number: int) -> Value:
            return builder.call_through(builder.load(pointer, hook), pointer, hook, place, builder.integer(number))

        def tick_at_entry() -> None:
            tick(builder.call(builder.declare("llvm.frameaddress.p0", "ptr", "i32"), builder.integer(0)), 0)

        if not frame.plan.exits:
            builder.before(entry.first)
            tick_at_entry()
            return
        place = builder.local(function, builder.array_type("i64", frame.size // _WORD))
        builder.store(builder.integer(0, 64), place)
        tick_at_entry()
        heads = [_put_block_ahead(builder, block) for block in frame.plan.exits]
        for value, offset in frame.offsets.items():
            _behind_definition(builder, function, value).store(value, builder.offset(place, offset), 1)
        leaving, continuations = append_block(function), []
        for number, (head, body) in enumerate(zip(heads, frame.plan.exits, strict=True), 1):
            head.terminator.erase()
            builder.at_end(head)
            continuations.append((found := tick(place, number), head))
            builder.branch(builder.equal(found, builder.null()), body, leaving)
        continuation = builder.at_end(leaving).phi(pointer, continuations)
        result = builder.call_through(continuation, function.value_type.result, place)
        builder.give_back(None if result.type.kind == TypeKind.VOID else result)


def make_continuation(module: Module, exit_number: int) -> None:
    """Turn the function into the rest of itself from an exit on. Exits count from 1."""
    original, frame = _study(module)
    body, above = frame.plan.exits[exit_number - 1], frame.plan.above[exit_number - 1]
    with Builder(module) as builder:
        above = {*above, _put_block_ahead(builder, body)}
        live = [
            v for v in frame.offsets if v != frame.table and (v.kind == Kind.ARGUMENT or Instruction(v).block in above)
        ]
        function = reshape(module, original, [builder.type("ptr")])
        function.calling_convention = 0
        function.remove_attributes(["memory"])
        # They may name only an alloca, and the quick frame's are plain pointers here.
        for marker in (each for each in module.functions() if each.name.startswith("llvm.lifetime.")):
            for call in marker.calls():
                Instruction(call).erase()
        entry, (place,) = append_block(function), function.parameters()
        entry.move_to_front()
        start = builder.at_end(entry).jump(body)

        def load(value: Value) -> Value:
            return builder.before(start).load(value.type, builder.offset(place, frame.offsets[value]), 1)

        for value in live:
            slot, first = builder.local(function, value.type), load(value)
            if frame.table and value in frame.labels:
                first = _own_label(builder, first, load(frame.table), frame.table)
            builder.before(start).store(first, slot)
            _pass_through_slot(builder, function, value, slot)
        original.delete()
    module.run_passes("function(unreachableblockelim,mem2reg)")
    module.verify()


def _study(module: Module) -> tuple[Function, _Frame]:
    functions = module.functions()
    defined = [each for each in functions if not each.is_declaration]
    if len(defined) != 1 or module.has_debug_info or module.aliases_and_ifuncs():
        raise CannotTier
    (function,), names = defined, {each: each.name for each in functions}
    # A direct recursion could never leave the larger quick frames. `rabbet run` has sent its own through the stub.
    if function.has_attribute("optnone") or function.has_attribute("naked") or function.calls():
        raise CannotTier
    graph = flow_graph(function)
    _check_arithmetic(module, function, graph, list(names.values()))
    _check_comparisons(names)
    _check_locals(module, graph, names.values())
    plan = plan_loops(function, graph)
    table, pointers, labels = table_and_labels(module, function)
    if plan.exits:
        _check_frame(function, graph, names)
    if not pointers.isdisjoint(plan.saved):
        raise CannotTier
    offsets, size = {}, _WORD
    for value in [*plan.saved, *([table] if table and plan.exits else [])]:
        offsets[value] = size
        size += -(-module.size_of(value.type) // _WORD) * _WORD
    return function, _Frame(plan, offsets, size, table, labels)


def _check_arithmetic(module: Module, function: Function, graph: FlowGraph, names: Sequence[str]) -> None:
    """Refuse what optimized code would compute otherwise."""
    if any(name.startswith(_INEXACT) for name in names) or has_loose_math(chain.from_iterable(graph.instructions)):
        raise CannotTier
    processor, features = map(function.string_attribute, ("target-cpu", "target-features"))
    if any(name.startswith(_FUSED) for name in names) and may_fuse(effective_triple(module), processor, features):
        raise CannotTier


def _check_comparisons(names: dict[Function, str]) -> None:
    """Optimized code expands a short `memcmp`, whose result then has only its sign in common with the library's."""
    for call in (call for callee, name in names.items() if name in ("memcmp", "bcmp") for call in callee.calls()):
        users = map(Instruction, call.users()) if call.operand(2).kind == Kind.INTEGER else ()
        if not all(user.opcode == Op.COMPARE and user.operand(1).is_null for user in users):
            raise CannotTier


def _check_locals(module: Module, graph: FlowGraph, names: Collection[str]) -> None:
    """Only optimized code lets locals with separate lifetimes share their place."""
    if any(name.startswith("llvm.lifetime.") for name in names):
        allocas = (each for each in map(Instruction, graph.instructions[0]) if each.is_static_alloca)
        sizes = [module.size_of(each.allocated_type) * each.operand(0).integer for each in allocas]
        may_recurse = any(name.endswith(ITSELF) for name in names)
        if sum(sizes) - max(sizes, default=0) > (
            _MOST_UNSHARED_IN_A_RECURSION if may_recurse else _MOST_UNSHARED_BYTES
        ):
            raise CannotTier


def _check_frame(function: Function, graph: FlowGraph, names: dict[Function, str]) -> None:
    """Refuse what cannot go on in a second frame."""
    for callee, name in names.items():
        is_bound = name.startswith(_OF_THE_FRAME) and set(callee.using_blocks()) != {function.entry}
        if is_bound or (name.startswith(_OF_THE_STACK) and not name.startswith("llvm.eh.typeid")):
            raise CannotTier
    endings = opcodes_of([listed[-1] for listed in graph.instructions])
    returning = (listed for listed, opcode in zip(graph.instructions, endings, strict=True) if opcode == Op.RETURN)
    near_returns = (Instruction(each) for listed in returning for each in listed[-3:-1])
    if Op.CALL_BRANCH in endings or any(each.opcode == Op.CALL and each.must_be_last for each in near_returns):
        raise CannotTier
    if function.has_parameter_attribute("swifterror"):
        raise CannotTier


def _put_block_ahead(builder: Builder, block: Block) -> Block:
    """A new block takes over its predecessors and its phis, and jumps to it."""
    ahead = append_block(block.terminator.function)
    for predecessor in dict.fromkeys(block.predecessors()):
        predecessor.terminator.replace_operand(block, ahead)
    builder.at_end(ahead)
    for phi in phis_of(block):
        builder.move(phi)
    builder.jump(block)
    return ahead


def _behind_definition(builder: Builder, function: Function, value: Value) -> Builder:
    instruction = Instruction(value)
    if not instruction.opcode:
        return builder.before(Block(function.entry).terminator)
    is_invoke = instruction.opcode == Op.INVOKE
    return builder.before(instruction.successors()[0].start if is_invoke else instruction.block.terminator)


def _pass_through_slot(builder: Builder, function: Function, value: Value, slot: Value) -> None:
    """An outer loop may define the value anew, so that a use has two sources. mem2reg then adds the phis."""
    home = Instruction(value).block if value.kind != Kind.ARGUMENT else None
    for user in map(Instruction, dict.fromkeys(value.users())):
        if user.opcode != Op.PHI:
            if user.block != home:
                user.replace_operand(value, builder.before(user).load(value.type, slot))
            continue
        # A block that is listed twice must give one value.
        loads: dict[Block, Value] = {}
        for index, (incoming, block) in enumerate(user.incoming()):
            if incoming == value and block != home:
                loads[block] = loads.get(block) or builder.before(block.terminator).load(value.type, slot)
                user.set_operand(index, loads[block])
    if home:
        _behind_definition(builder, function, value).store(value, slot)


def _own_label(builder: Builder, label: Value, their_table: Value, table: Global) -> Value:
    """The label that stands in our table where the quick code's stands in its own."""
    found = label
    for index, own in enumerate(table.initializer.elements()):
        theirs = builder.load(label.type, builder.offset(their_table, _WORD * index))
        found = builder.select(builder.equal(label, theirs), own, found)
    return found
