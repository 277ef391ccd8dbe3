"""The optimizer and the code generator, as libLLVM offers them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, Self

from rabbet.codegen.levels import Level
from rabbet.codegen.split_debug import with_dwo
from rabbet.llvm.context import Context
from rabbet.llvm.module import STRUCTOR_LISTS, Module
from rabbet.llvm.target import Target, TargetMachine
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.task import explain_exit
from rabbet.toolchain.tools import Toolchain

_PATCHPOINT = "llvm.experimental.patchpoint.void"
_LARGE_DATA = "Large Data Threshold"
# For other targets, llc may choose what the C API cannot: emulated TLS, TLS descriptors, a section for each variable.
_SAME_AS_LLC = {Target(name, "linux", libc) for name in ("x86_64", "aarch64") for libc in ("", "gnu", "musl")}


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
    """Does what `opt` and `llc` do. It starts llc only for what the C API has no switch for."""

    level: Level
    is_pic: bool = True
    processor: str = ""
    """For the functions that name none."""
    llc_flags: tuple[str, ...] = ()
    dwo_file: str = ""

    @property
    def smallest_part(self) -> int:
        return 8 << 10 if self.llc_flags else 0

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self._replace(llc_flags=(*self.llc_flags, *(f"-I={directory}" for directory in include_dirs)))

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        with self._machine_for(module) as machine:
            machine.adopt_module()
            run_pipeline(module, machine, self.level)
        return module

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        with self._machine_for(module) as machine:
            machine.adopt_module()
            if not (self.llc_flags or self.dwo_file or _needs_llc(module)):
                return machine.emit_object()
        bitcode, flags = module.to_bitcode(), ["-filetype=obj", f"-target-abi={machine.abi}"]
        if not self.dwo_file:
            return self.run_llc(toolchain, bitcode, flags)
        flags.append(f"-split-dwarf-file={self.dwo_file}")
        return with_dwo(lambda path: self.run_llc(toolchain, bitcode, [*flags, f"-split-dwarf-output={path}"]))

    def run_llc(self, toolchain: Toolchain, bitcode: bytes, flags: Sequence[str], is_repeat: bool = False) -> bytes:
        """A repeat's warnings have been given already."""
        own = [f"-O{self.level.code_generation}", f"-relocation-model={'pic' if self.is_pic else 'static'}"]
        own += [f"-mcpu={self.processor}", *self.llc_flags, *_flags_for(bitcode)]
        command = [*own, *flags, "-disable-verify", "-o", "-"]
        run = toolchain.run("llc", command, bitcode)
        if run.status and "-data-sections" in command and "difference across sections" in run.messages:
            # Data holds the distance between two symbols, which the whole program's optimizer may fold away.
            run = toolchain.run("llc", [*command, "-data-sections=0", "-function-sections=0"], bitcode)
        if run.status == 1 and "LLVM ERROR: " not in run.messages:
            raise ModuleError(run.messages.replace("error: ", ""))
        if run.status:
            raise explain_exit(run.status, run.messages)
        if run.messages and not is_repeat:
            warn(run.messages)
        return run.output

    def _machine_for(self, module: Module) -> TargetMachine:
        return TargetMachine(module, self.level.code_generation, self.processor, is_pic=self.is_pic)


def _flags_for(bitcode: bytes) -> list[str]:
    # llc crashes on listing some of the registers that are live behind a patchpoint.
    flags = ["-enable-patchpoint-liveness=false"] if _PATCHPOINT.encode() in bitcode else []
    if _LARGE_DATA.encode() in bitcode:
        # llc reads the code model from the module, but not this.
        with Context() as context:
            if threshold := context.read_bitcode(bitcode, lazily=True).flag(_LARGE_DATA):
                flags.append(f"-large-data-threshold={threshold.integer}")
    return flags


def _needs_llc(module: Module) -> bool:
    # The C API would put constructors in `.ctors`, which nothing runs.
    has_structors = any(map(module.variable, STRUCTOR_LISTS))
    is_unusual = module.find_all([_PATCHPOINT]) or module.flag(_LARGE_DATA)
    return has_structors or bool(is_unusual) or Target.of(module.triple) not in _SAME_AS_LLC


def run_pipeline(module: Module, machine: TargetMachine, level: Level) -> None:
    if level.name == "s":
        _mark_for_size(module)
    module.run_passes(f"default<O{level.name}>", machine=machine.handle, loop_transforms=level.loop_transforms)


def _mark_for_size(module: Module) -> None:
    """The pipeline alone does little for size: passes and code generation go by this attribute."""
    for function in module.defined_functions():
        if not function.has_attribute("optnone") and not function.has_attribute("optdebug"):
            function.add_attribute("optsize")
