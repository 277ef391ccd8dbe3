"""The LTO of a program that gets counters or a profile. All crates are first joined into one module, as by rustc."""

import os
from collections.abc import Collection, Sequence
from functools import partial

from rabbet.adapters.cargo.linker_line import LinkerLine
from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.builder.options import BuildOptions
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.rustc import RustcBackend
from rabbet.inputs.joining import link_members
from rabbet.inputs.origins import other_machine_of
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.layout.link_requests import NOT_TRAINED, LinkRequest
from rabbet.linker.line import LinkLine
from rabbet.linker.lto.crates import is_for_c
from rabbet.linker.scratch import LinkScratch
from rabbet.llvm.context import Context
from rabbet.llvm.values import Linkage
from rabbet.system.errors import HandOver
from rabbet.system.files import read_file
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.tasks.task import Task
from rabbet.toolchain.discovery import Origin, find_toolchain
from rabbet.toolchain.tools import Toolchain

_JOINED = "the joined crates"
# Of rustc's settings, those that a function's attributes do not carry.
_AS_BY_RUSTC = ("-data-sections", "-trap-unreachable", "-no-trap-after-noreturn", "-generate-arange-section")


class ProfiledLink:
    """The link of one crate, while the environment names a profile or a step of `tune`."""

    def __init__(self, line: RustcLine, rusts: Toolchain) -> None:
        self._request = LinkRequest.from_environment()
        self.steps = None if line.values("--test") else self._request.steps_for(_output_name(line))
        """None for a plain link."""
        # Profiles take clang and llvm-profdata, which Rust does not come with.
        self.toolchain = find_toolchain([Origin(rusts.major, line.name)]) if self.steps else rusts

    def arguments_for(
        self, link: LinkerLine, line: RustcLine, like: RustcBackend, scratch: str, session: Session
    ) -> list[str]:
        """The linker's arguments."""
        steps = self.steps
        assert steps
        if not link.is_for_lld:
            raise HandOver("a profile needs lld for the linker; add `-Clink-arg=-fuse-ld=lld` to RUSTFLAGS")
        own, libraries, exports, redefined = link.crates()
        joining = partial(_join, [*own, *sorted(libraries)], sorted(exports | redefined), line.drops_debug_info)
        bitcode = session.wait(session.cached_call(Task(joining, "read", _JOINED)))
        options = BuildOptions.from_keywords(
            opt_level=line.level.replace("z", "s"),
            shared=line.kinds != {"bin"},
            target=other_machine_of([Input(_JOINED, Format.BITCODE, bitcode)]) or None,
        )
        flags = (*_AS_BY_RUSTC, *([f"-mattr={like.features}"] if like.features else []))
        backend = LibraryBackend(options.level, like.is_pic, like.processor, flags)
        session.wait(steps.prepare(options.target, session))
        modules = LinkLine.of_modules([NamedModule(_JOINED, bitcode)])
        compiled = session.wait(steps.compile_line(modules, options, backend, session, 0))
        os.makedirs(directory := os.path.join(scratch, "layout"), exist_ok=True)
        last = [
            word for each in LinkScratch(directory).arguments_for(steps.last_flags()) for word in ("-Xlinker", each)
        ]
        return link.after_lto([each.code for each in compiled.objects], scratch, folds=False, last=last)

    def finish(self, output: str, session: Session) -> None:
        if self.steps:
            self.steps.check(read_file(output))
        elif not self._request.is_within_tune:
            session.statistics.fallbacks.append(Fallback(output, NOT_TRAINED))
        self._request.finish(output, self.steps)


def _output_name(line: RustcLine) -> str:
    return line.name if line.kinds == {"bin"} else f"lib{line.name}.so"


def _join(modules: Sequence[NamedModule], listed: Collection[str], drops_debug_info: bool) -> bytes:
    """All becomes local but what has a name for C, or is listed."""
    with Context(keep_value_names=False) as context:
        module, kept = context.read_bitcode(link_members(modules, as_text=False)), set(listed)
        if drops_debug_info:
            module.strip_debug_info()
        for symbol in module.globals():
            is_defined = not symbol.is_declaration and symbol.linkage != Linkage.AVAILABLE_EXTERNALLY
            if is_defined and symbol.name not in kept and not is_for_c(symbol.name):
                symbol.make_internal()
        return module.to_bitcode()
