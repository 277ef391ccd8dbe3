"""Simplifying the host until each launch shows what it passes.

Clang's IR hides a launch's arguments. They come through the stub and the user's wrappers, the dimensions go through the
runtime, and `cudaMalloc(&p)` makes `p` a variable that any call may change. Each step here undoes one of these without
changing what the program does, and LLVM's own passes do the rest.
"""

from collections.abc import Callable

from rabbet.llvm.attributes import limit_effects
from rabbet.llvm.instructions import Block, Instruction, Op
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.memory import is_plain_access, is_private_memory, place_of, uses_of_memory
from rabbet.llvm.module import USED_LISTS, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of
from rabbet.offload.abi import runtime_calls
from rabbet.offload.abi.kernels import machine_for
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.abi.runtime_calls import DEVICE_MARK, HOST_MARK, OmpCall, calls_of
from rabbet.offload.analysis.probes import ask, declare_marker, integers_in, openmp_list
from rabbet.offload.transform.wrapper_inlining import callers_of, mark_wrappers
from rabbet.toolchain.version import MemoryEffects

# No pass here unrolls loops or threads jumps, which would duplicate launches.
TIDY = "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg"
_INLINE = f"function(sroa,simplifycfg),always-inline,globaldce,cgscc(inline,function-attrs,function({TIDY})),globaldce"
_PROPAGATE = f"function(sroa),globalopt,ipsccp,function({TIDY}),globalopt,ipsccp,function({TIDY}),globaldce"
_MOST_ROUNDS = 4


def internalize(host: Module, is_used_outside: Callable[[str], bool]) -> None:
    """Make the handles, the variables and the functions that lead to a launch internal, where nothing else uses them.

    Other functions stay as they are, because a library may call one that seems unused.
    """
    kernels = kernels_of(host)
    handles: list[Global] = [symbol for kernel in kernels for symbol in (kernel.handle, kernel.stub) if symbol]
    records = {record.function for kernel in kernels for record in kernel.records if record.kind != Kind.VARIABLE}
    launching = callers_of(holders_of(handles) - records)
    variables = [each for each in host.variables() if each.linkage == Linkage.EXTERNAL and not each.section]
    kept = {symbol for name in USED_LISTS for symbol in host.used_list(name)}
    for symbol in {*handles, *launching, *variables} - kept:
        name = symbol.name
        is_ours = not symbol.is_declaration and symbol.linkage != Linkage.AVAILABLE_EXTERNALLY
        if is_ours and name != "main" and not is_used_outside(name):
            symbol.make_internal()


def expose_launches(host: Module) -> None:
    for pop in host.find_all(runtime_calls.POPS):
        limit_effects(Function(pop), MemoryEffects.WRITES_ARGUMENTS | MemoryEffects.INACCESSIBLE)
    with machine_for(host) as machine:
        host.run_passes("inferattrs,function(sroa,early-cse),globaldce", machine=machine.handle)
        # Inlining a wrapper that is given the kernel makes a direct call of the stub, for the next round.
        for round_ in range(_MOST_ROUNDS):
            if not mark_wrappers(host) and round_:
                break
            host.run_passes(_INLINE, machine=machine.handle)
        _forward_dimensions(host)
        _shadow_attached_pointers(host)
        _mark_allocations(host)
        host.run_passes(_PROPAGATE, machine=machine.handle)


def remove_marks(host: Module) -> None:
    """Remove the calls that `expose_launches` has put behind allocations."""
    for mark in host.find_all([DEVICE_MARK, HOST_MARK]):
        for call in mark.calls():
            call.replace_uses_with(call.operand(0))
            Instruction(call).erase()
        Function(mark).delete()


def _forward_dimensions(host: Module) -> None:
    """`<<<...>>>` pushes them on a stack in the runtime, and the stub pops them. Store them behind the pop too."""
    with Builder(host) as builder:
        for pop in calls_of(host, runtime_calls.POPS):
            if push := _push_for(pop):
                builder.after(pop)
                for place, (xy, z) in zip(pop.arguments(), push.dimensions(builder), strict=False):
                    builder.store(xy, place, 4)
                    builder.store(z, builder.offset(place, 8), 4)
                builder.store(push.shared_bytes, pop.operand(2))


def _push_for(pop: Instruction) -> runtime_calls.Grid | None:
    """The last push before this pop, if it is the same on every path. Callees in between pop what they push."""
    pushes, pending, seen = set(), [pop.preceding or pop.block], set[Value]()
    while pending:
        place = pending.pop()
        if isinstance(place, Block):
            if not place.predecessors():
                return None
            pending += [block.terminator for block in set(place.predecessors()) - seen]
            seen.update(place.predecessors())
        elif (call := Instruction(place)).callee_name in runtime_calls.POPS:
            return None
        elif call.callee_name in runtime_calls.PUSHES:
            pushes.add(call)
        else:
            pending.append(call.preceding or call.block)
    return runtime_calls.Grid.of(pushes.pop()) if len(pushes) == 1 else None


def _mark_allocations(host: Module) -> None:
    """`cudaMalloc(&p, n)` becomes `t = p; cudaMalloc(&t, n); p = mark(t)`."""
    with Builder(host) as builder:
        for call in calls_of(host, runtime_calls.WRITING_ALLOCATORS):
            place, pointer = call.operand(0), builder.type("ptr")
            base = place_of(host, place).base
            # Given a null pointer, the runtime would only return an error.
            if base.kind != Kind.VARIABLE and Instruction(base).opcode != Op.ALLOCA:
                continue
            is_on_device = call.callee_name in runtime_calls.DEVICE_ALLOCATORS
            mark = declare_marker(builder, DEVICE_MARK if is_on_device else HOST_MARK, "ptr", "ptr")
            mark.add_attribute("nomerge")
            temporary = builder.local(call.function, pointer)
            builder.before(call).store(builder.load(pointer, place, 1), temporary)
            call.set_operand(0, temporary)
            builder.after(call).store(builder.call(mark, builder.load(pointer, temporary)), place, 1)


def _shadow_attached_pointers(host: Module) -> None:
    """`map(p[0:n])` also gives the runtime `&p`, in case `p` itself is mapped, and so `p` escapes.

    Where it never is mapped, give the runtime the address of a copy.
    """
    launches = calls_of(host, [runtime_calls.OPENMP_LAUNCH])
    lists = list(ask(host, launches, _bases_and_map_types).values())
    for transfer in calls_of(host, runtime_calls.OPENMP_TRANSFERS):
        lists.append([transfer.operand(OmpCall.TRANSFER_BASES), transfer.operand(OmpCall.TRANSFER_MAP_TYPES)])
    attaching: set[Value] = set()
    for bases, map_types in lists:
        attached = {8 * number for number, bits in enumerate(integers_in(map_types)) if bits == OmpCall.ATTACH}
        for user, pointer in uses_of_memory(bases) if Instruction(bases).opcode == Op.ALLOCA else ():
            if Instruction(user).opcode == Op.STORE and place_of(host, pointer).offset in attached:
                attaching.add(user)
    variables = {place_of(host, store.operand(0)).base for store in attaching}
    with Builder(host) as builder:
        for variable in filter(is_private_memory, variables):
            others = [(user, at) for user, at in uses_of_memory(variable) if not is_plain_access(user, at)]
            if all(user in attaching for user, _ in others):
                for store, pointer in others:
                    shadow = builder.local(store.function, builder.type("ptr"))
                    builder.before(Instruction(store)).store(builder.load(builder.type("ptr"), pointer), shadow)
                    store.set_operand(0, shadow)


def _bases_and_map_types(builder: Builder, launch: Instruction) -> list[Value]:
    return [openmp_list(builder, launch, offset) for offset in (OmpCall.BASES_AT, OmpCall.MAP_TYPES_AT)]
