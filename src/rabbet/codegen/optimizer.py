"""Running LLVM's optimization pipeline."""

from collections.abc import Sequence

from rabbet.codegen.levels import Level
from rabbet.errors import RabbetError
from rabbet.inputs.joining import join
from rabbet.inputs.sources import NamedModule
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import TargetMachine


def optimize(bitcode: bytes, level: Level) -> bytes:
    with Context(keep_value_names=False) as context:
        return _optimized(read_module(context, bitcode), level)


def optimize_together(bitcodes: Sequence[bytes], level: Level) -> bytes:
    """Empty if the modules cannot become one. Apart they may well link, and if not, the linker says why."""
    with Context(keep_value_names=False) as context:
        try:
            module = join(context, [NamedModule("", bitcode) for bitcode in bitcodes])
        except RabbetError:
            return b""
        return _optimized(module, level)


def _optimized(module: Module, level: Level) -> bytes:
    if level.name == "s":
        # The pipeline alone does little for size: passes and code generation go by this attribute.
        for function in module.defined_functions():
            if not function.has_attribute("optnone") and not function.has_attribute("optdebug"):
                function.add_attribute("optsize")
    with TargetMachine(module, level.code_generation) as machine:
        machine.adopt_module()
        module.run_passes(f"default<O{level.name}>", machine=machine.handle, loop_transforms=level.loop_transforms)
    return module.to_bitcode()
