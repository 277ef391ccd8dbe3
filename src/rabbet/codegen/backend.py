"""The optimizer and the code generator, as libLLVM offers them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

from rabbet import arch
from rabbet.codegen import llc
from rabbet.codegen.levels import Level
from rabbet.codegen.llvm_flags import works_in_worker
from rabbet.codegen.split_debug import with_dwo
from rabbet.llvm.module import STRUCTOR_LISTS, Module, PassTuning
from rabbet.llvm.target import TargetMachine, abi_of, effective_triple
from rabbet.toolchain.tools import Toolchain


class Backend(Protocol):
    """Plain data: it travels to workers, and its fields stand for it in cache keys."""

    @property
    def smallest_part(self) -> int:
        """The cost below which a part is not worth its overhead, in the survey's unit."""

    @property
    def is_pic(self) -> bool: ...

    @property
    def dwo_file(self) -> str:
        """If debug info is split, the name of its file. Its content then follows the object: see `with_dwo`."""

    def searching(self, include_dirs: Sequence[str]) -> Self:
        """For a part whose assembly text reads files. No key holds the directories, since it is never cached."""

    def optimize(self, module: Module, toolchain: Toolchain) -> Module: ...

    def generate(self, module: Module, toolchain: Toolchain) -> bytes: ...


class LibraryBackend(NamedTuple):
    """Does what `opt` and `llc` do. It starts llc only for the few flags that libLLVM cannot act on alone."""

    level: Level
    is_pic: bool = True
    processor: str = ""
    """For the functions that name none."""
    llc_flags: tuple[str, ...] = ()
    dwo_file: str = ""
    pipeline: str = "default"
    """LLVM's name for it, without the level."""

    @property
    def smallest_part(self) -> int:
        return 8 << 10 if self.dwo_file or not all(map(works_in_worker, self.llc_flags)) else 0

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self._replace(llc_flags=(*self.llc_flags, *(f"-I={directory}" for directory in include_dirs)))

    def in_pipeline(self, pipeline: str) -> Self:
        return self._replace(pipeline=pipeline)

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        with self._machine_for(module) as machine:
            machine.adopt_module()
            run_pipeline(module, machine, self.level, self.pipeline)
        return module

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        if not (self.llc_flags or self.dwo_file or _needs_flags(module)):
            with self._machine_for(module) as machine:
                machine.adopt_module()
                return machine.emit_object()
        module.triple = effective_triple(module)
        level, flags = self.level.code_generation, [*self.flags, llc.OBJECT, f"-target-abi={abi_of(module)}"]
        if not self.dwo_file:
            return llc.compile_module(module, level, flags, toolchain)
        flags.append(f"-split-dwarf-file={self.dwo_file}")
        return with_dwo(
            lambda path: llc.compile_module(module, level, [*flags, f"-split-dwarf-output={path}"], toolchain)
        )

    @property
    def flags(self) -> list[str]:
        """All of llc's that do not depend on the module, but for the level."""
        return [f"-relocation-model={'pic' if self.is_pic else 'static'}", f"-mcpu={self.processor}", *self.llc_flags]

    def _machine_for(self, module: Module) -> TargetMachine:
        return TargetMachine(module, self.level.code_generation, self.processor, is_pic=self.is_pic)


def _needs_flags(module: Module) -> bool:
    # The C API would put constructors in `.ctors`, which nothing runs.
    has_structors = any(map(module.variable, STRUCTOR_LISTS))
    # Elsewhere, llc may choose what the C API cannot: emulated TLS, TLS descriptors, a section for each variable.
    return has_structors or bool(llc.flags_for(module)) or not arch.of_usual_linux(effective_triple(module))


def run_pipeline(module: Module, machine: TargetMachine, level: Level, pipeline: str = "default") -> None:
    if level.name == "s":
        _mark_for_size(module)
    tuning = PassTuning(level.loop_transforms, level.loop_transforms, level.loop_transforms)
    module.run_passes(f"{pipeline}<O{level.name}>", machine=machine.handle, tuning=tuning)


def _mark_for_size(module: Module) -> None:
    """The pipeline alone does little for size: passes and code generation go by this attribute."""
    for function in module.defined_functions():
        if not function.has_attribute("optnone") and not function.has_attribute("optdebug"):
            function.add_attribute("optsize")
