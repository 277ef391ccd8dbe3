"""The optimizer and the code generator, set up as rustc sets up its own.

The settings are those of `ModuleConfig::new` and `LLVMRustCreateTargetMachine` in rustc's source, for Linux. A test
compares our objects with rustc's.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Self

from rabbet.llvm.module import Module, PassTuning
from rabbet.llvm.target import TargetMachine, code_model_flags, machine_from_flags
from rabbet.toolchain.tools import Toolchain

_ALWAYS = (
    "-function-sections", "-data-sections", "-trap-unreachable", "-no-trap-after-noreturn", "-x86-relax-relocations=0",
    "-generate-arange-section", "-mergefunc-use-aliases", "-preserve-alignment-assumptions-during-inlining=false",
)  # fmt: skip
# Not rustc's. It lets the linker fold the equal functions and constants that rustc's LTO would have merged.
_OURS = "-addrsig"
_CODE_GENERATION = {"1": 1, "2": 2, "3": 3, "s": 2, "z": 2}
_LARGE_PIE = 2


class RustcBackend(NamedTuple):
    """It needs only libLLVM, which is all that a Rust toolchain has."""

    level: str
    """The `opt-level`, which is not 0."""
    processor: str
    features: str
    is_pic: bool = True
    is_pie: bool = False
    pipeline: str = "lto"

    @property
    def smallest_part(self) -> int:
        return 0

    @property
    def dwo_file(self) -> str:
        return ""

    @property
    def merges_functions(self) -> bool:
        return self.level != "1"

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self

    def in_pipeline(self, pipeline: str) -> Self:
        return self._replace(pipeline=pipeline)

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        # The one module of rustc's LTO has this from the last crate.
        if self.is_pie and not module.flag("PIE Level"):
            module.add_flag("PIE Level", _LARGE_PIE)
        # It has no debug info, so what is inlined into it drops out of backtraces. rustc's second pipeline inlines it.
        for function in module.defined_functions() if self.pipeline == "default" else ():
            if function.name.partition(".")[0] == "__rust_try":
                function.add_attribute("alwaysinline")
        tuning = PassTuning(
            vectorizes_loops=self.level in "23",
            unrolls=self.level in "123",
            vectorizes_blocks=self.level == "3",
            merges_functions=self.merges_functions,
        )
        with self._machine_for(module) as machine:
            module.run_passes(f"{self.pipeline}<O{self.level}>", machine=machine.handle, tuning=tuning)
        return module

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        with self._machine_for(module) as machine:
            return machine.emit_object()

    def _machine_for(self, module: Module) -> AbstractContextManager[TargetMachine]:
        flags = [*_ALWAYS, _OURS, f"-relocation-model={'pic' if self.is_pic else 'static'}", f"-mcpu={self.processor}"]
        flags += [f"-mattr={self.features}"] if self.features else []
        # Where `Oz` is spelled `O2`, the pipeline's name would turn these on.
        flags += ["-vectorize-loops=0", "-vectorize-slp=0"] if self.level == "z" else []
        return machine_from_flags(module, _CODE_GENERATION[self.level], [*flags, *code_model_flags(module)])
