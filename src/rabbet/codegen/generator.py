"""Generating an object file from a module."""

from rabbet import elf
from rabbet.codegen.levels import Level
from rabbet.errors import ModuleError, warn
from rabbet.llvm.context import Context
from rabbet.llvm.module import STRUCTOR_LISTS
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import TargetMachine
from rabbet.toolchain.tools import Toolchain
from rabbet.workers.task import explain_exit


def generate_object(toolchain: Toolchain, bitcode: bytes, level: Level) -> bytes:
    with Context(keep_value_names=False) as context:
        module = read_module(context, bitcode)
        with TargetMachine(module, level.code_generation) as machine:
            machine.adopt_module()
            if any(map(module.variable, STRUCTOR_LISTS)):
                # The C API would put them in `.ctors`, which nothing runs, and has no switch for `.init_array`.
                code = _run_llc(toolchain, module.to_bitcode(), machine.abi, level)
            else:
                code = machine.emit_object()
        if not code.startswith(elf.MAGIC):
            raise ModuleError(f"its target '{machine.triple}' does not use ELF; `split` it, and compile the parts")
        return code


def _run_llc(toolchain: Toolchain, bitcode: bytes, abi: str, level: Level) -> bytes:
    flags = [f"-O{level.code_generation}", "-relocation-model=pic", "-filetype=obj", "-disable-verify"]
    run = toolchain.run("llc", [*flags, f"-target-abi={abi}", "-o", "-"], bitcode)
    if run.status == 1 and "LLVM ERROR: " not in run.messages:
        raise ModuleError(run.messages.replace("error: ", ""))
    if run.status:
        raise explain_exit(run.status, run.messages)
    if run.messages:
        warn(run.messages)
    return run.output
