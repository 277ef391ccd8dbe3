"""The optimizer and the code generator, as libLLVM offers them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from rabbet.codegen.levels import Level
from rabbet.errors import ModuleError, warn
from rabbet.llvm.module import STRUCTOR_LISTS, Module
from rabbet.llvm.target import TargetMachine
from rabbet.toolchain.tools import Toolchain
from rabbet.workers.task import explain_exit

_PATCHPOINT = "llvm.experimental.patchpoint.void"


class Backend(Protocol):
    """Plain data: it travels to workers, and its `repr` stands for it in cache keys."""

    @property
    def smallest_part(self) -> int:
        """The cost below which a part is not worth its overhead, in the survey's unit."""

    def optimize(self, module: Module, toolchain: Toolchain) -> Module: ...

    def generate(self, module: Module, toolchain: Toolchain) -> bytes: ...


class LibraryBackend(NamedTuple):
    """Does what `opt` and `llc` do, without starting them."""

    level: Level

    @property
    def smallest_part(self) -> int:
        return 0

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        with TargetMachine(module, self.level.code_generation) as machine:
            machine.adopt_module()
            run_pipeline(module, machine, self.level)
        return module

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        with TargetMachine(module, self.level.code_generation) as machine:
            machine.adopt_module()
            # The C API would put constructors in `.ctors`, which nothing runs, and has no switch for `.init_array`.
            if any(map(module.variable, STRUCTOR_LISTS)) or module.find_all([_PATCHPOINT]):
                return run_llc(
                    toolchain, module.to_bitcode(), self.level, ["-filetype=obj", f"-target-abi={machine.abi}"]
                )
            return machine.emit_object()


def run_pipeline(module: Module, machine: TargetMachine, level: Level) -> None:
    if level.name == "s":
        _mark_for_size(module)
    module.run_passes(f"default<O{level.name}>", machine=machine.handle, loop_transforms=level.loop_transforms)


def _mark_for_size(module: Module) -> None:
    """The pipeline alone does little for size: passes and code generation go by this attribute."""
    for function in module.defined_functions():
        if not function.has_attribute("optnone") and not function.has_attribute("optdebug"):
            function.add_attribute("optsize")


def run_llc(toolchain: Toolchain, bitcode: bytes, level: Level, flags: Sequence[str], is_repeat: bool = False) -> bytes:
    """A repeat's warnings have been given already."""
    common = [f"-O{level.code_generation}", "-relocation-model=pic", "-disable-verify"]
    # llc crashes on listing some of the registers that are live behind a patchpoint.
    common += ["-enable-patchpoint-liveness=false"] * (_PATCHPOINT.encode() in bitcode)
    run = toolchain.run("llc", [*common, *flags, "-o", "-"], bitcode)
    if run.status == 1 and "LLVM ERROR: " not in run.messages:
        raise ModuleError(run.messages.replace("error: ", ""))
    if run.status:
        raise explain_exit(run.status, run.messages)
    if run.messages and not is_repeat:
        warn(run.messages)
    return run.output
