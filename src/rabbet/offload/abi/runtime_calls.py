"""The functions of the CUDA, HIP and OpenMP runtimes that mean something to us, as clang calls them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.values import Value
from rabbet.system.demangling import printable

STUB = "__device_stub__"
"""In the name of the host function that stands for a CUDA or HIP kernel."""
OPENMP_KERNEL = "__omp_offloading_"

GRID_LAUNCHES = ("cudaLaunchKernel", "cudaLaunchKernel_ptsz", "hipLaunchKernel", "hipLaunchKernel_spt")
OPENMP_LAUNCH = "__tgt_target_kernel"
LAUNCHES = (*GRID_LAUNCHES, OPENMP_LAUNCH)
PUSHES = ("__cudaPushCallConfiguration", "__hipPushCallConfiguration")
POPS = ("__cudaPopCallConfiguration", "__hipPopCallConfiguration")
OPENMP_TRANSFERS = ("__tgt_target_data_begin_mapper", "__tgt_target_data_end_mapper", "__tgt_target_data_update_mapper")
FORKS = ("__kmpc_fork_call", "__kmpc_fork_teams")

DEVICE_ALLOCATORS = tuple(
    runtime + name
    for runtime in ("cuda", "hip")
    for name in ("Malloc", "MallocManaged", "MallocPitch", "MallocAsync", "MallocAsync_ptsz")
)
WRITING_ALLOCATORS = (*DEVICE_ALLOCATORS, "posix_memalign")
"""They write the new pointer through their first argument."""
HOST_ALLOCATORS = (
    *("malloc", "calloc", "aligned_alloc", "memalign"),
    *("_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"),
)
OPENMP_ALLOCATOR = "omp_target_alloc"
RELEASES = ("cudaFree", "cudaFreeAsync", "hipFree", "hipFreeAsync", "omp_target_free")
DEVICE_CALLS = (*LAUNCHES, *PUSHES, *OPENMP_TRANSFERS, *RELEASES, *DEVICE_ALLOCATORS, OPENMP_ALLOCATOR)
"""All that launch a kernel or handle a device's memory."""
DEVICE_MARK, HOST_MARK = "rabbet.allocated.on.device", "rabbet.allocated.on.host"
"""Our own, while we optimize: they return their argument, and mark it as a new allocation."""


class Grid(NamedTuple):
    """The operands of a CUDA or HIP launch, or of the push of its configuration.

    Each has two `dim3`, which the host's ABI passes as an i64 and an i32, or as one `[2 x i64]`.
    """

    call: Instruction
    first: int
    width: int
    """The index of the first `dim3`, and the number of operands that each takes."""

    @classmethod
    def of(cls, call: Instruction) -> Self | None:
        """None if they are passed in another way."""
        first, behind = (0, 2) if call.callee_name in PUSHES else (1, 3)
        types = [operand.type.spelling for operand in call.arguments()[first:-behind]]
        return cls(call, first, len(types) // 2) if types in (["i64", "i32"] * 2, ["[2 x i64]"] * 2) else None

    @property
    def shared_bytes(self) -> Value:
        return self.call.operand(self.call.argument_count - 2)

    def dimensions(self, builder: Builder) -> Iterator[tuple[Value, Value]]:
        """Of the grid and then the block: x and y in an i64, and z in an i32."""
        for at in (self.first, self.first + self.width):
            if self.width == 2:
                yield self.call.operand(at), self.call.operand(at + 1)
            else:
                xy, z = (builder.member(self.call.operand(at), index) for index in range(2))
                yield xy, builder.truncate(z, "i32")


def arguments_operand(launch: Instruction) -> int:
    """Which operand of a launch leads to its arguments. For CUDA and HIP, it is a list of their addresses."""
    return OmpCall.ARGUMENTS if launch.callee_name == OPENMP_LAUNCH else launch.argument_count - 3


class Fork:
    """The operands of OpenMP's forks, and the first of the callback's parameters that they fill."""

    CALLBACK, FIRST_ARGUMENT, FIRST_PARAMETER = 2, 3, 2


class OmpCall:
    """Where things are in the calls that launch an OpenMP kernel or transfer its data."""

    DEVICE, HANDLE, ARGUMENTS = 1, 4, 5
    """Operands of a launch."""
    BASES_AT, POINTERS_AT, MAP_TYPES_AT = 8, 16, 32
    """Offsets in its arguments."""
    TRANSFER_BASES, TRANSFER_MAP_TYPES = 3, 6
    """Operands of a transfer."""
    POINTER_AND_OBJECT, PARAMETER, LITERAL, ATTACH = 0x10, 0x20, 0x100, 0x4000
    """Bits of a map type."""
    PLAIN_MAPPING = 0x222F
    """Those of a mapping of one section: to, from, always, delete, parameter, implicit and hold."""


def calls_of(module: Module, names: Iterable[str]) -> list[Instruction]:
    """The calls of these runtime functions. One that the program defines itself does not count."""
    return [Instruction(call) for callee in module.find_all(names) if callee.is_declaration for call in callee.calls()]


def handle_operand(launch: Instruction) -> int:
    """Which operand of a launch says what kernel it launches."""
    return OmpCall.HANDLE if launch.callee_name == OPENMP_LAUNCH else 0


def readable(name: str) -> str:
    """A symbol's name as a person would write it."""
    if region := re.fullmatch(rf"{OPENMP_KERNEL}[0-9a-f]+_[0-9a-f]+_(.+)_l(\d+)(_\d+)?", name):
        return f"target region of {printable(region[1])} at line {region[2]}"
    return printable(name)
