"""Running LLVM's optimization pipeline."""

from rabbet.codegen.levels import Level
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import TargetMachine


def optimize(bitcode: bytes, level: Level) -> bytes:
    with Context(keep_value_names=False) as context:
        module = read_module(context, bitcode)
        if level.name == "s":
            _mark_for_size(module)
        with TargetMachine(module, level.code_generation) as machine:
            machine.adopt_module()
            module.run_passes(f"default<O{level.name}>", machine=machine.handle, loop_transforms=level.loop_transforms)
        return module.to_bitcode()


def _mark_for_size(module: Module) -> None:
    """The pipeline alone does little for size: passes and code generation go by this attribute."""
    for function in module.defined_functions():
        if not function.has_attribute("optnone") and not function.has_attribute("optdebug"):
            function.add_attribute("optsize")
