"""What llc would do, for a toolchain that has none."""

import pickle
import sys
from collections.abc import Sequence
from functools import partial

from rabbet import arch
from rabbet.codegen.clang_flags import as_clang_flag
from rabbet.llvm.context import Context, load_library
from rabbet.llvm.hacks.llc_setup import FlagsRefused
from rabbet.llvm.target import code_model_flags, effective_triple, machine_from_flags
from rabbet.system.errors import ModuleError, warn
from rabbet.tasks.task import Outcome, attempt, explain_exit
from rabbet.tasks.workers.process import python_command
from rabbet.toolchain.tools import Toolchain, run_command

_OBJECT = "-filetype=obj"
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


def generate(bitcode: bytes, level: int, flags: Sequence[str], toolchain: Toolchain) -> bytes:
    with Context() as context:
        module = context.read_bitcode(bitcode, lazily=True)
        triple, flags = effective_triple(module), [*code_model_flags(module), *flags]
    if special := next((flag for flag in flags if flag.partition("=")[0] in _FOR_CLANG), None):
        # Elsewhere clang's defaults are not llc's.
        if not arch.of_linux(triple):
            raise ModuleError(toolchain.lack_of("llc", f"{special} for {triple}"))
        return _through_clang(bitcode, triple, level, flags, toolchain)

    # A new process, as llc's would be: a fork would inherit what LLVM has kept from earlier targets.
    statement = f"import {__name__} as module; module.serve()"
    run = run_command(python_command(statement), pickle.dumps((toolchain.own_library, bitcode, level, flags)))
    if run.status:
        raise explain_exit(run.status, run.messages)
    outcome: Outcome = pickle.loads(run.output)
    for message in outcome.warnings:
        warn(message)
    code: bytes = outcome.result()
    return code


def serve() -> None:
    sys.stdout.buffer.write(pickle.dumps(attempt(partial(_in_library, *pickle.load(sys.stdin.buffer)))))


def _in_library(library: str, bitcode: bytes, level: int, flags: Sequence[str]) -> bytes:
    load_library(library)
    try:
        with Context() as context, machine_from_flags(context.read_bitcode(bitcode), level, flags) as machine:
            machine.adopt_module()
            return machine.emit_object() if _OBJECT in flags else machine.emit_listing()
    except FlagsRefused:
        raise ModuleError(f"LLVM does not understand all of the flags {' '.join(flags)}") from None


def _through_clang(bitcode: bytes, triple: str, level: int, flags: Sequence[str], toolchain: Toolchain) -> bytes:
    command = ["-cc1", "-triple", triple, f"-O{level}", "-emit-obj" if _OBJECT in flags else "-S"]
    for flag in flags:
        name, equals, value = flag.partition("=")
        if spelled := _FOR_CLANG.get(name) or _OF_PROFILES.get(name):
            command += [spelled + value] if spelled.endswith("=") or not equals else [spelled, value]
        elif name != "-filetype" and (value or not equals):
            command += as_clang_flag(flag)
    run = toolchain.run("clang", [*command, "-disable-llvm-passes", "-o", "-", "-xir", "-"], bitcode)
    if run.status:
        raise ModuleError(run.messages.replace("error: ", ""))
    if run.messages:
        warn(run.messages)
    return run.output
