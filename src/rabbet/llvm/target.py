"""Target triples, and the target machine that generates code for one."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import ClassVar, NamedTuple, Self

from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import is_unspecified, processor_of
from rabbet.llvm import enums
from rabbet.llvm.hacks import llc_setup
from rabbet.llvm.library import decode, enable_backend, encode, ffi, find_target, lib, owned_buffer, owned_string
from rabbet.llvm.module import Module
from rabbet.system.errors import ModuleError

_CODE_MODELS = ("tiny", "small", "kernel", "medium", "large")


class Target(NamedTuple):
    """What a triple says about the machine, without the vendor and version numbers."""

    architecture: str
    system: str
    environment: str

    @classmethod
    def of(cls, triple: str) -> Self:
        architecture, _, system, environment, *_ = [*normalized(triple).split("-"), "", "", ""]
        system = re.sub(r"[\d.]+$", "", system).replace("macosx", "darwin").replace("macos", "darwin")
        environment = re.sub(r"^(msvc|android)[\d.]+$|^unknown$", r"\1", environment)
        return cls(processor_of(architecture), system, environment)

    def agrees_with(self, other: Self) -> bool:
        environments = {self.environment, other.environment} - {""}
        return self[:2] == other[:2] and len(environments) <= 1


def normalized(triple: str) -> str:
    return owned_string(lib.LLVMNormalizeTargetTriple(encode(triple)))


def effective_triple(module: Module) -> str:
    return HOST_TRIPLE if is_unspecified(module.triple) else module.triple


def abi_of(module: Module) -> str:
    return flag.string if (flag := module.flag("target-abi")) else ""


def code_model_flags(module: Module) -> list[str]:
    return [f"-code-model={_CODE_MODELS[flag.integer]}"] if (flag := module.flag("Code Model")) else []


class TargetMachine:
    """Generates code for one module, set up as `llc` would be."""

    _shared: ClassVar[dict[object, "TargetMachine"]] = {}

    def __init__(
        self, module: Module, level: int = 2, processor: str = "", features: str = "", *, is_pic: bool = True
    ) -> None:
        """On most targets, a function's own attributes override `processor` and `features`."""
        target = self._find_target(module)
        options = lib.LLVMCreateTargetMachineOptions()
        lib.LLVMTargetMachineOptionsSetCodeGenOptLevel(options, level)
        lib.LLVMTargetMachineOptionsSetRelocMode(options, enums.RELOC_PIC if is_pic else enums.RELOC_STATIC)
        lib.LLVMTargetMachineOptionsSetABI(options, encode(self.abi))
        lib.LLVMTargetMachineOptionsSetCPU(options, encode(processor))
        lib.LLVMTargetMachineOptionsSetFeatures(options, encode(features))
        if code_model := module.flag("Code Model"):
            # The module flag counts from "tiny". The C API has two defaults before that.
            lib.LLVMTargetMachineOptionsSetCodeModel(options, enums.CODE_MODEL_TINY + code_model.integer)
        self.handle: int = lib.LLVMCreateTargetMachineWithOptions(target, encode(self.triple), options)
        lib.LLVMDisposeTargetMachineOptions(options)

    def _find_target(self, module: Module) -> int:
        self._module = module
        self.triple = effective_triple(module)
        self.abi = abi_of(module)
        enable_backend(self.triple)
        if not (target := find_target(self.triple)):
            raise ModuleError(f"this LLVM cannot generate code for the target '{self.triple}'")
        return target

    @classmethod
    def shared(cls, module: Module, level: int) -> "TargetMachine":
        """A machine that is reused from module to module: setting one up costs as much as a small function."""
        # It caches its subtargets. Only these flags of the module go into them.
        flags = (module.flag(name) for name in ("Code Model", "override-stack-alignment"))
        key = (module.triple, level, *(flag and flag.integer for flag in flags))
        if key not in cls._shared:
            cls._shared[key] = cls(module, level)
        cls._shared[key]._module = module
        return cls._shared[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lib.LLVMDisposeTargetMachine(self.handle)

    @cached_property
    def data_layout(self) -> str:
        layout = lib.LLVMCreateTargetDataLayout(self.handle)
        text = owned_string(lib.LLVMCopyStringRepOfTargetData(layout))
        lib.LLVMDisposeTargetData(layout)
        return text

    def adopt_module(self) -> None:
        """Give the module this machine's triple and data layout."""
        self._module.triple = self.triple
        self._module.data_layout = self.data_layout

    def emit_object(self) -> bytes:
        return self._emit(enums.OBJECT_FILE)

    def emit_assembly(self) -> str:
        return decode(self._emit(enums.ASSEMBLY_FILE))

    def emit_listing(self) -> bytes:
        """Assembly with the comments that llc adds."""
        lib.LLVMSetTargetMachineAsmVerbosity(self.handle, True)
        return self._emit(enums.ASSEMBLY_FILE)

    def _emit(self, kind: int) -> bytes:
        buffer, message = ffi.new("uintptr_t *"), ffi.new("char **")
        if lib.LLVMTargetMachineEmitToMemoryBuffer(self.handle, self._module.handle, kind, message, buffer):
            raise ModuleError(owned_string(message[0]))
        code = owned_buffer(buffer[0])
        self._module.context.raise_errors()
        return code


class _MachineFromFlags(TargetMachine):
    """Takes all but its triple and its level from the flags that are in force."""

    def __init__(self, module: Module, level: int) -> None:
        self._find_target(module)
        self.handle = llc_setup.create_machine(self.triple, level)


@contextmanager
def machine_from_flags(module: Module, level: int, flags: Sequence[str]) -> Iterator[TargetMachine]:
    """A machine that is set up by llc's flags, which also hold for any pass until the end. Raises `FlagsRefused`."""
    with llc_setup.flags_in_force(flags), _MachineFromFlags(module, level) as machine:
        yield machine
