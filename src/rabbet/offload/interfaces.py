"""The functions of the CUDA, HIP and OpenMP runtimes that mean something to us, as clang calls them."""

from collections.abc import Iterable

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.module import Module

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

KERNEL_REGISTRATIONS = ("__cudaRegisterFunction", "__hipRegisterFunction")
VARIABLE_REGISTRATIONS = ("__cudaRegisterVar", "__hipRegisterVar")
BINARY_REGISTRATIONS = ("__cudaRegisterFatBinary", "__hipRegisterFatBinary")
ENTRY_SECTION = "llvm_offload_entries"

DEVICE_ALLOCATORS = tuple(
    runtime + name
    for runtime in ("cuda", "hip")
    for name in ("Malloc", "MallocManaged", "MallocPitch", "MallocAsync", "MallocAsync_ptsz")
)
"""They write the pointer through their first argument, as `posix_memalign` does."""
WRITING_ALLOCATORS = (*DEVICE_ALLOCATORS, "posix_memalign")
HOST_ALLOCATORS = (
    *("malloc", "calloc", "aligned_alloc", "memalign"),
    *("_Znwm", "_Znam", "_ZnwmSt11align_val_t", "_ZnamSt11align_val_t"),
)
OPENMP_ALLOCATOR = "omp_target_alloc"
RELEASES = ("cudaFree", "cudaFreeAsync", "hipFree", "hipFreeAsync", "omp_target_free")


class Grid:
    """The operands of a CUDA or HIP launch on x86-64, where a `dim3` is an i64 and an i32."""

    HANDLE, GRID, BLOCK, ARGUMENTS, SHARED_BYTES, COUNT = 0, 1, 3, 5, 6, 8


class Fork:
    """The operands of OpenMP's forks, and the first of the callback's parameters that they fill."""

    CALLBACK, FIRST_ARGUMENT, FIRST_PARAMETER = 2, 3, 2


class OpenMP:
    HANDLE, ARGUMENTS = 4, 5
    """Operands of a launch."""
    BASES_AT, POINTERS_AT, MAP_TYPES_AT = 8, 16, 32
    """Offsets in its arguments."""
    TRANSFER_BASES, TRANSFER_MAP_TYPES = 3, 6
    """Operands of a transfer."""
    POINTER_AND_OBJECT, PARAMETER, LITERAL, ATTACH = 0x10, 0x20, 0x100, 0x4000
    """Bits of a map type."""


class Entry:
    """The members of an offload entry."""

    FLAGS, ADDRESS, NAME, SIZE, COUNT = 3, 4, 5, 6, 9


def calls_of(module: Module, names: Iterable[str]) -> list[Instruction]:
    """A function that the program defines itself is not the runtime's, whatever it is called."""
    return [Instruction(call) for callee in module.find_all(names) if callee.is_declaration for call in callee.calls()]


def handle_operand(launch: Instruction) -> int:
    return OpenMP.HANDLE if launch.callee_name == OPENMP_LAUNCH else Grid.HANDLE
