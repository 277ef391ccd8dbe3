"""What a kernel does with memory, as far as that decides where `noalias` is true.

That two arguments are distinct allocations is not enough. `noalias` promises that nothing else touches the same bytes
while the function runs, and that includes:

- a pointer that the kernel loads or makes from an integer, which may be to any allocation;
- another thread. Threads that share an array take turns at a barrier, and LLVM would move an access through a
  `noalias` pointer across it. So in such a kernel only pointers that are never written through qualify;
- another kernel or the host, which signal through volatile accesses, fences and ordered atomics.
"""

from rabbet.llvm.attributes import effects_of, passed_type
from rabbet.llvm.instructions import MONOTONIC, Instruction, Op, blocks_of, with_opcodes
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Kind, Value
from rabbet.offload.abi.call_tree import CallTree, body_called_by, callback_of, pointer_of
from rabbet.toolchain.version import MemoryEffects

_ACCESSES = (Op.LOAD, Op.STORE, Op.READ_MODIFY_WRITE, Op.COMPARE_EXCHANGE)
_BARRIERS = (
    *("llvm.nvvm.bar", "llvm.amdgcn.s.barrier", "llvm.amdgcn.wave.barrier"),
    *("__kmpc_barrier", "__kmpc_reduce", "__kmpc_end_reduce", "__kmpc_critical", "__kmpc_end_critical"),
    *("__kmpc_single", "__kmpc_end_single", "__kmpc_master", "__kmpc_end_master", "__kmpc_dispatch_"),
)
_HARMLESS = (
    *("__kmpc_for_static_", "__kmpc_global_thread_num", "__kmpc_push_num_", "__kmpc_push_proc_bind"),
    *("__kmpc_serialized_parallel", "__kmpc_end_serialized_parallel", "omp_get_", "omp_is_initial_device"),
    *("llvm.lifetime.", "llvm.trap", "llvm.stacksave", "llvm.stackrestore"),
    *("__assertfail", "__assert_fail", "__nvvm_reflect", "abort"),
)
_SCOPES_WITHIN_A_BLOCK = ("workgroup", "wavefront", "block", "singlethread")


class Accesses:
    """Which of its parameters, by number, a kernel reads or writes through, and whether its threads synchronize."""

    def __init__(self, tree: CallTree) -> None:
        self.touched: set[int] = set()
        self.written: set[int] = set()
        self.synchronizes = False
        self.obstacle = ""
        """Why no parameter can be `noalias`."""
        self._tree = tree
        for function in tree.functions:
            for instruction in with_opcodes(blocks_of(function), {*_ACCESSES, *Op.CALLS, Op.FENCE}):
                if instruction.opcode in _ACCESSES:
                    self._access(instruction)
                elif instruction.opcode in Op.CALLS:
                    self._call(instruction)
                elif any(map(instruction.has_scope, _SCOPES_WITHIN_A_BLOCK)):
                    self.synchronizes = True
                else:
                    self._refuse("has a fence, and so may share memory with other kernels or the host")

    def obstacle_for(self, parameter: int) -> str:
        """Why this parameter cannot be `noalias`, whatever is passed. Empty if it can."""
        if self.synchronizes and parameter in self.written:
            return self.obstacle or "the kernel writes through it, and its threads synchronize"
        return self.obstacle

    def _access(self, access: Instruction) -> None:
        pointer = pointer_of(access)
        self._touch(pointer, writes=access.opcode != Op.LOAD)
        self.synchronizes |= bool(access.is_volatile or access.ordering)
        orders = access.ordering > MONOTONIC and (access.is_used or access.opcode == Op.STORE)
        polls = access.ordering and access.opcode == Op.LOAD
        if (access.is_volatile or orders or polls) and any(self._tree.roots_of(pointer)):
            self._refuse("has a volatile or atomic access that may signal between it and other kernels or the host")

    def _call(self, call: Instruction) -> None:
        name = call.callee_name
        pointers = [argument for argument in call.arguments() if argument.type.kind == TypeKind.POINTER]
        if callee := body_called_by(call):
            for index, argument in enumerate(call.arguments()):
                if passed_type(callee, index):
                    self._touch(argument, writes=False)
        elif name.startswith(_BARRIERS):
            self.synchronizes = True
        elif name.startswith(("llvm.memcpy", "llvm.memmove")) and call.operand(3).is_null:
            self._touch(pointers[0], writes=True)
            self._touch(pointers[1], writes=False)
        elif not name.startswith(_HARMLESS) and not callback_of(call):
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
        if call.callee.kind == Kind.FUNCTION and Function(call.callee).has_attribute("convergent"):
            self.synchronizes |= bool(effects & MemoryEffects.INACCESSIBLE)
        if effects & (MemoryEffects.READS_ARGUMENTS | MemoryEffects.WRITES_ARGUMENTS):
            if any(argument.type.spelling.endswith("x ptr>") for argument in call.arguments()):
                self._refuse("uses a vector of pointers")
            for pointer in pointers:
                self._touch(pointer, writes=bool(effects & MemoryEffects.WRITES_ARGUMENTS))
            # Many of a GPU's own intrinsics that write are atomic operations.
            if effects & MemoryEffects.WRITES_ARGUMENTS and call.callee_name.startswith(("llvm.nvvm.", "llvm.amdgcn.")):
                self._refuse(f"calls {call.callee_name}, which may synchronize")

    def _touch(self, pointer: Value, *, writes: bool) -> None:
        parameters, unknown, _ = self._tree.roots_of(pointer)
        parameters = {number for number in parameters if not passed_type(self._tree.kernel, number)}
        self.touched |= parameters
        if writes:
            self.written |= parameters
        if unknown:
            made = "loads from memory" if unknown[0].opcode == Op.LOAD else "computes"
            self._refuse(f"uses a pointer that it {made}, which may be to any allocation")

    def _refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or f"the kernel {reason}"
