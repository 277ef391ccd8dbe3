"""The optimizer and the code generator as clang sets them up, with every effect of its flags."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, Self

from rabbet.codegen.clang_flags import Settings, settings_for
from rabbet.codegen.messages import withheld_warnings
from rabbet.codegen.split_debug import with_dwo
from rabbet.llvm.hacks.llc_setup import FlagsRefused
from rabbet.llvm.module import UNORDERED_SECTIONS, Module, PassTuning
from rabbet.llvm.target import TargetMachine, machine_from_flags
from rabbet.system.errors import HandOver, ModuleError
from rabbet.system.files import write_file
from rabbet.toolchain.tools import Toolchain

_FROM_BITCODE = ("-x", "ir", "-")


class ClangBackend(NamedTuple):
    """Sets libLLVM up as clang would. If a flag is not known to carry over, it runs `clang -cc1` for each step."""

    flags: tuple[str, ...]
    """For `clang -cc1`: no action, and no input or output."""
    dwo_file: str = ""
    language: str = ""
    """The source's, if code generation depends on a language option. clang ignores those when it is given IR."""

    @property
    def smallest_part(self) -> int:
        settings = settings_for(self.flags)
        starts_clang = not settings or not settings.pipeline or self.dwo_file
        return 32 << 10 if starts_clang else 0

    @property
    def is_pic(self) -> bool:
        return self.flags[self.flags.index("-mrelocation-model") + 1] != "static"

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self._replace(flags=(*self.flags, *(f"-I{directory}" for directory in include_dirs)))

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        if (settings := settings_for(self.flags)) and settings.pipeline:
            with suppress(FlagsRefused), self._machine_for(module, settings) as machine:
                module.run_passes(settings.pipeline, machine=machine.handle, tuning=PassTuning(*[settings.unrolls] * 3))
                return module
        return module.context.read_bitcode(self._run(module, toolchain, "-emit-llvm-bc", *_FROM_BITCODE))

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        if (settings := settings_for(self.flags)) and not self.dwo_file:
            with suppress(FlagsRefused), self._machine_for(module, settings) as machine:
                return machine.emit_object()
        with self._input_for(module) as input_:
            action = ["-emit-obj", "-disable-llvm-passes", *input_]
            if not self.dwo_file:
                return self._run(module, toolchain, *action)
            named = "-split-dwarf-file", self.dwo_file
            return with_dwo(lambda path: self._run(module, toolchain, *named, "-split-dwarf-output", path, *action))

    @contextmanager
    def _machine_for(self, module: Module, settings: Settings) -> Iterator[TargetMachine]:
        flags = [*settings.llvm_flags, *(["-fp-contract=fast"] if self.language else [])]
        with _handing_messages_over(), machine_from_flags(module, settings.level, flags) as machine:
            yield machine

    @contextmanager
    def _input_for(self, module: Module) -> Iterator[Sequence[str]]:
        if not self.language:
            yield _FROM_BITCODE
            return
        sections = [f.section for f in module.defined_functions() if f.section and f.section not in UNORDERED_SECTIONS]
        if len(set(sections)) < len(sections):
            raise HandOver("with -ffp-contract=fast, a part would lose the order of the functions in a named section")
        import tempfile

        # The part is linked into an empty source, whose name becomes that of the object's file symbol.
        with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
            write_file(empty := os.path.join(scratch, os.path.basename(module.source_filename)), b"")
            yield "-mlink-bitcode-file", "/dev/stdin", "-x", self.language, empty

    def _run(self, module: Module, toolchain: Toolchain, *action: str) -> bytes:
        run = toolchain.run("clang", ["-cc1", *self.flags, "-o", "-", *action], module.to_bitcode())
        if run.status or run.messages:
            raise _hand_over(run.messages)
        return run.output


@contextmanager
def _handing_messages_over() -> Iterator[None]:
    try:
        with withheld_warnings() as warnings:
            yield
    except ModuleError as error:
        raise _hand_over(str(error)) from None
    if warnings:
        raise _hand_over(warnings[0])


def _hand_over(messages: str) -> HandOver:
    # A part has no source for a message to point into.
    return HandOver("clang's back end has a message: " + messages.partition("\n")[0])
