"""What llc would do, for a toolchain that has none."""

from collections.abc import Sequence

from rabbet import arch
from rabbet.codegen.clang_flags import as_clang_flag
from rabbet.llvm.hacks.llc_setup import FlagsRefused
from rabbet.llvm.module import Module
from rabbet.llvm.target import code_model_flags, effective_triple, machine_from_flags
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.workers.forking import in_fork
from rabbet.toolchain.tools import Toolchain

# llc itself acts on these, and not libLLVM. So does clang's back end.
_FOR_CLANG = {
    "-I": "-I",
    "-split-dwarf-file": "-split-dwarf-file",
    "-split-dwarf-output": "-split-dwarf-output",
    "-large-data-threshold": "-mlarge-data-threshold=",
}
_OF_PROFILES = {
    "-basic-block-address-map": "-fbasic-block-address-map",
    "-basic-block-sections": "-fbasic-block-sections=list=",
}


def generate(module: Module, level: int, flags: Sequence[str], toolchain: Toolchain, *, as_object: bool) -> bytes:
    flags = [*code_model_flags(module), *flags]
    if special := next((flag for flag in flags if flag.partition("=")[0] in _FOR_CLANG), None):
        # Elsewhere clang's defaults are not llc's.
        if not arch.of_linux(effective_triple(module)):
            raise ModuleError(toolchain.lack_of("llc", f"{special} for {effective_triple(module)}"))
        return _through_clang(module, level, flags, toolchain, as_object=as_object)

    def in_library() -> bytes:
        try:
            with machine_from_flags(module, level, flags) as machine:
                machine.adopt_module()
                return machine.emit_object() if as_object else machine.emit_listing()
        except FlagsRefused:
            raise ModuleError(f"LLVM does not understand all of the flags {' '.join(flags)}") from None

    # What such flags and targets leave behind in a process would reach its next task.
    return in_fork(in_library)


def _through_clang(module: Module, level: int, flags: Sequence[str], toolchain: Toolchain, *, as_object: bool) -> bytes:
    command = ["-cc1", "-triple", effective_triple(module), f"-O{level}", "-emit-obj" if as_object else "-S"]
    for flag in flags:
        name, equals, value = flag.partition("=")
        if spelled := _FOR_CLANG.get(name) or _OF_PROFILES.get(name):
            command += [spelled + value] if spelled.endswith("=") or not equals else [spelled, value]
        elif name != "-filetype" and (value or not equals):
            command += as_clang_flag(flag)
    run = toolchain.run("clang", [*command, "-disable-llvm-passes", "-o", "-", "-xir", "-"], module.to_bitcode())
    if run.status:
        raise ModuleError(run.messages.replace("error: ", ""))
    if run.messages:
        warn(run.messages)
    return run.output
