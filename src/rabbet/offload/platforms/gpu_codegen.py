"""Code generation for GPUs. It runs in a worker."""

import re

from rabbet.codegen.levels import Level
from rabbet.codegen.llc import run_llc
from rabbet.llvm.context import Context
from rabbet.offload.abi.kernels import processor_of
from rabbet.offload.transform.dead_symbols import internalize_functions
from rabbet.offload.transform.pipeline import optimize_side
from rabbet.toolchain.tools import Toolchain

_CONTRACTED = re.compile(r"(?m)^  %\S+ = [a-z ]* (contract|fast) ")


def describe_device(bitcode: bytes) -> tuple[str, str]:
    """Its triple and its processor."""
    with Context() as context:
        module = context.read_bitcode(bitcode, lazily=True)
        return module.triple, processor_of(module)[0]


def compile_for_gpu(
    bitcode: bytes, level: Level, processor: str, toolchain: Toolchain, *, as_text: bool = False, may_fuse: bool = True
) -> bytes:
    """Optimize, and generate PTX, or an AMDGPU object or its assembly."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        (_, features), is_ptx = processor_of(module), module.triple.startswith("nvptx")
        # For CUDA, clang fuses even the operations that have no `contract` flag, unless fusing is off altogether.
        fuses = is_ptx and may_fuse and _CONTRACTED.search(module.to_text())
        if not is_ptx:
            # A code object exports only kernels and variables. As in clang, an unused function's calls need not link.
            internalize_functions([module], ())
            module.run_passes("globaldce")
            bitcode = module.to_bitcode()
    flags = [f"-mattr={features}"] if is_ptx else [f"-filetype={'asm' if as_text else 'obj'}"]
    flags += ["-relocation-model=pic", f"-mcpu={processor}", *(["-fp-contract=fast"] if fuses else [])]
    code = run_llc(optimize_side(bitcode, level), level.code_generation, flags, toolchain)
    # With `debug` in the `.target` directive, ptxas refuses to optimize.
    return re.sub(rb"(?m)^(\.target \w+), debug$", rb"\1", code) if is_ptx and level.code_generation else code
