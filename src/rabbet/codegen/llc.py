"""What llc does with its flags: in this process where that is known to give the same bytes, and else by running it."""

from collections.abc import Sequence

from rabbet import arch
from rabbet.codegen.llvm_flags import works_in_worker
from rabbet.codegen.messages import withheld_warnings
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.llc_setup import FlagsRefused
from rabbet.llvm.module import Module
from rabbet.llvm.target import code_model_flags, effective_triple, machine_from_flags
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.task import explain_exit
from rabbet.toolchain.tools import Toolchain

OBJECT = "-filetype=obj"

_PATCHPOINT = "llvm.experimental.patchpoint.void"
_LARGE_DATA = "Large Data Threshold"
_SHARED_SECTIONS = ("-data-sections=0", "-function-sections=0")


def flags_for(module: Module) -> list[str]:
    """Those that the module itself calls for."""
    # llc crashes on listing some of the registers that are live behind a patchpoint.
    flags = ["-enable-patchpoint-liveness=false"] if module.find_all([_PATCHPOINT]) else []
    # llc reads the code model from the module, but not this.
    if threshold := module.flag(_LARGE_DATA):
        flags.append(f"-large-data-threshold={threshold.integer}")
    return flags


def compile_module(module: Module, level: int, flags: Sequence[str], toolchain: Toolchain) -> bytes:
    """An object if `OBJECT` is among the flags, and else assembly text. The module is of no use afterwards."""
    flags = [*flags, *flags_for(module)]
    untouched = module.to_bitcode() if "-data-sections" in flags else b""
    try:
        return _compile(module, level, flags, toolchain)
    except ModuleError as error:
        if not untouched or "difference across sections" not in str(error):
            raise
    # Data holds the distance between two symbols, which the whole program's optimizer may fold away.
    with Context() as context:
        return _compile(context.read_bitcode(untouched), level, [*flags, *_SHARED_SECTIONS], toolchain)


def compile_bitcode(
    bitcode: bytes, level: int, flags: Sequence[str], toolchain: Toolchain, *, is_repeat: bool = False
) -> bytes:
    """A repeat's warnings have been given already."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        if not is_repeat:
            return compile_module(module, level, flags, toolchain)
        with withheld_warnings():
            return compile_module(module, level, flags, toolchain)


def _compile(module: Module, level: int, flags: Sequence[str], toolchain: Toolchain) -> bytes:
    # LLVM keeps the first address size that it sees (`AddressPool::emitHeader`), and other backends may keep more.
    may_share_a_process = arch.of(triple := effective_triple(module)) and not triple.endswith("32")
    if may_share_a_process and all(map(works_in_worker, flags)):
        try:
            with machine_from_flags(module, level, [*code_model_flags(module), *flags]) as machine:
                machine.adopt_module()
                return machine.emit_object() if OBJECT in flags else machine.emit_listing()
        except FlagsRefused:
            pass
    return run_llc(module.to_bitcode(), level, flags, toolchain)


def run_llc(bitcode: bytes, level: int, flags: Sequence[str], toolchain: Toolchain) -> bytes:
    if not toolchain.has("llc"):
        from rabbet.codegen import without_llc

        return without_llc.generate(bitcode, level, flags, toolchain)
    run = toolchain.run("llc", [f"-O{level}", *flags, "-disable-verify", "-o", "-"], bitcode)
    if run.status == 1 and "LLVM ERROR: " not in run.messages:
        raise ModuleError(run.messages.replace("error: ", ""))
    if run.status:
        raise explain_exit(run.status, run.messages)
    if run.messages:
        warn(run.messages)
    return run.output
