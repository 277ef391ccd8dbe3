"""What a kernel does with memory, as far as that decides where `noalias` is true.

That two arguments are distinct allocations is not enough. `noalias` promises that nothing else touches the same bytes
while the function runs, and that includes:

- a pointer that the kernel loads or makes from an integer, which may be to any allocation;
- another thread. Threads that share an array take turns at a barrier, and LLVM would move an access through a
  `noalias` pointer across it. `synchronization.py` finds those pointers;
- another kernel or the host, which signal through volatile accesses, fences and ordered atomics.
"""

import re
from collections import defaultdict

from rabbet.llvm.attributes import effects_of, passed_type
from rabbet.llvm.instructions import MONOTONIC, SEQUENTIALLY_CONSISTENT, Instruction, Op, blocks_of, with_opcodes
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Global, Kind, Value
from rabbet.offload.abi.call_tree import CallTree, body_called_by, callback_of, pointer_of
from rabbet.offload.abi.gpu_assembly import AssemblyEffect, effect_of_assembly
from rabbet.offload.analysis.index_signs import signs_that_decide
from rabbet.offload.analysis.synchronization import Step, shared_among_threads
from rabbet.toolchain.version import MemoryEffects

_ACCESSES = (Op.LOAD, Op.STORE, Op.READ_MODIFY_WRITE, Op.COMPARE_EXCHANGE)
_BARRIERS = re.compile(
    r"llvm\.(nvvm\.(bar.*|membar\.cta)|amdgcn\.(s|wave)\.barrier.*)"
    r"|__kmpc_(barrier.*|dispatch_fini_.*|(end_)?(reduce.*|critical.*|single|master|masked|ordered))"
)
# They touch no array of the program's. OpenMP's own are passed only the bounds of a loop.
_HARMLESS = re.compile(
    r"__kmpc_(for_static_.*|dispatch_(init|next|deinit).*|global_thread_num|push_(num_.*|proc_bind))"
    r"|__kmpc_(end_)?serialized_parallel|llvm\.(lifetime\.|trap|stacksave|stackrestore).*"
    r"|__assertfail|__assert_fail|__nvvm_reflect|abort"
)
_HARMLESS_ON_NUMBERS = re.compile(r"omp_get_\w+|omp_is_initial_device|__(mul|div)[sdx]c3|erfc[fl]?")
_FOLLOWS_A_POINTER = re.compile(rb"%[^a-zA-Z%]*[hlLjzt]*[snS]")
_SCOPES_WITHIN_A_BLOCK = ("workgroup", "wavefront", "block", "singlethread")


class Accesses:
    """Which of its parameters, by number, a kernel reads or writes through, and what else it does with memory."""

    def __init__(self, tree: CallTree) -> None:
        self.touched: set[int] = set()
        self.written: set[int] = set()
        self.uses_variables = False
        """Whether it names a variable that can change, to which a parameter may point too."""
        self.obstacle = ""
        """Why no parameter can be `noalias`."""
        self._tree, self._step, self._publishes = tree, Step(), False
        self._moves: defaultdict[int, set[Value]] = defaultdict(set)
        steps = {}
        for function in tree.functions:
            for instruction in with_opcodes(blocks_of(function), {*_ACCESSES, *Op.CALLS, Op.FENCE}):
                self._step = Step()
                if instruction.opcode in _ACCESSES:
                    self._access(instruction)
                elif instruction.opcode in Op.CALLS:
                    self._call(instruction)
                elif any(map(instruction.has_scope, _SCOPES_WITHIN_A_BLOCK)):
                    self._synchronize()
                else:
                    self._refuse("has a fence, and so may share memory with other kernels or the host")
                steps[instruction] = self._step
        self._shared = self.written & shared_among_threads(tree, steps, publishes=self._publishes)

    def obstacle_for(self, parameter: int) -> str:
        """Why this parameter cannot be `noalias`, whatever is passed. Empty if it can."""
        if parameter in self._shared:
            return self.obstacle or "the kernel writes through it, and its threads synchronize, or update it atomically"
        return self.obstacle

    def signs_for(self, parameter: int) -> set[int] | None:
        """The kernel goes only forward from this pointer, unless one of these parameters is negative."""
        return signs_that_decide(self._tree, self._moves[parameter])

    def _synchronize(self, *, across_teams: bool = False) -> None:
        self._step |= Step(synchronizes=True, reaches_other_teams=across_teams)

    def _access(self, access: Instruction) -> None:
        pointer = pointer_of(access)
        self._touch(pointer, writes=access.opcode != Op.LOAD)
        if access.is_volatile or access.ordering:
            self._synchronize(across_teams=access.ordering > MONOTONIC)
        # Clang makes CUDA's `atomicAdd` sequentially consistent, although it orders nothing. If its result is unused,
        # the most that it can do is to tell another party that what was written before it is there.
        is_like_cudas = access.ordering == SEQUENTIALLY_CONSISTENT and not (access.is_used or access.opcode == Op.STORE)
        self._publishes |= is_like_cudas and self._tree.roots_of(pointer).may_leave_block
        orders = access.ordering > MONOTONIC and not is_like_cudas
        polls = access.ordering and access.opcode == Op.LOAD and not _starts_exchanging(access)
        if (access.is_volatile or orders or polls) and self._tree.roots_of(pointer).may_leave_block:
            self._refuse("has a volatile or atomic access that may signal between it and other kernels or the host")

    def _call(self, call: Instruction) -> None:
        name = call.callee_name
        effect = effect_of_assembly(call, self._tree.kernel) if call.callee.kind == Kind.ASSEMBLY else None
        pointers = [argument for argument in call.arguments() if argument.type.kind == TypeKind.POINTER]
        if callee := body_called_by(call):
            for index, argument in enumerate(call.arguments()):
                if passed_type(callee, index):
                    self._touch(argument, writes=False)
        elif _BARRIERS.fullmatch(name):
            # A reduction has a lock of its own, which guards only its result.
            self._synchronize(across_teams="critical" in name and "reduction" not in call.operand(2).name)
        elif name.startswith(("llvm.memcpy", "llvm.memmove")) and call.operand(3).is_null:
            self._touch(pointers[0], writes=True)
            self._touch(pointers[1], writes=False)
        elif effect is AssemblyEffect.SYNCHRONIZES:
            self._synchronize()
        elif effect is not AssemblyEffect.NONE and not _is_harmless(call, pointers) and not callback_of(call):
            self._call_without_body(call, pointers)

    def _call_without_body(self, call: Instruction, pointers: list[Value]) -> None:
        effects = effects_of(call)
        # Assembly need not declare what it reads, and may take an address as an integer.
        is_assembly = call.callee.kind == Kind.ASSEMBLY
        may_hide_access = is_assembly and any(each.type.spelling in ("i64", "ptr") for each in call.arguments())
        if effects & MemoryEffects.OTHER or may_hide_access:
            what = call.callee_name or ("inline assembly" if is_assembly else "a pointer")
            self._refuse(f"calls {what}, which may touch any memory")
            return
        is_convergent = call.callee.kind == Kind.FUNCTION and Function(call.callee).has_attribute("convergent")
        if is_convergent and effects & MemoryEffects.INACCESSIBLE:
            self._synchronize()
        if effects & (MemoryEffects.READS_ARGUMENTS | MemoryEffects.WRITES_ARGUMENTS):
            if any(argument.type.spelling.endswith("x ptr>") for argument in call.arguments()):
                self._refuse("uses a vector of pointers")
            for pointer in pointers:
                self._touch(pointer, writes=bool(effects & MemoryEffects.WRITES_ARGUMENTS))
            # Many of a GPU's own intrinsics that write are atomic operations.
            if effects & MemoryEffects.WRITES_ARGUMENTS and call.callee_name.startswith(("llvm.nvvm.", "llvm.amdgcn.")):
                self._refuse(f"calls {call.callee_name}, which may synchronize")

    def _touch(self, pointer: Value, *, writes: bool) -> None:
        parameters, unknown, variables, moves = self._tree.roots_of(pointer)
        parameters = {number for number in parameters if not passed_type(self._tree.kernel, number)}
        self.touched |= parameters
        self._step |= Step(frozenset(parameters))
        self.uses_variables |= not all(Global(each).is_constant_variable for each in variables)
        for number in parameters:
            self._moves[number].update(moves)
        if writes:
            self.written |= parameters
        if unknown:
            made = "loads from memory" if unknown[0].opcode == Op.LOAD else "computes"
            self._refuse(f"uses a pointer that it {made}, which may be to any allocation")

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or f"the kernel {reason}"


def _is_harmless(call: Instruction, pointers: list[Value]) -> bool:
    name = call.callee_name
    if name in ("printf", "vprintf") and pointers:
        named = pointers[0].globals_within() if pointers[0].is_constant else []
        texts = [each for each in named if each.is_constant_variable and not each.is_declaration]
        is_known = len(texts) == 1 and texts[0].initializer.kind == Kind.DATA_ARRAY
        return is_known and not _FOLLOWS_A_POINTER.search(texts[0].initializer.data)
    return bool(_HARMLESS.fullmatch(name) or (not pointers and _HARMLESS_ON_NUMBERS.fullmatch(name)))


def _starts_exchanging(load: Instruction) -> bool:
    """Whether it only gives a loop of `cmpxchg` its first guess. That is how clang updates a maximum, for one."""
    phis = [Instruction(user) for user in load.users()]
    if len(phis) != 1 or phis[0].opcode != Op.PHI:
        return False
    exchanges = (user for user in map(Instruction, phis[0].users()) if user.opcode == Op.COMPARE_EXCHANGE)
    return any((each.operand(0), each.operand(1)) == (load.operand(0), phis[0]) for each in exchanges)
