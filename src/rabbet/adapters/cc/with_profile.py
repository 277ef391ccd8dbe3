"""A link with `-flto` that adds counters or applies a profile. lld first joins the bitcode into one module."""

from collections.abc import Callable, Sequence

from rabbet.builder.options import BuildOptions
from rabbet.inputs.origins import other_machine_of
from rabbet.inputs.sources import Format, Input
from rabbet.layout.builds import LayoutSteps
from rabbet.linker.line import LinkLine
from rabbet.linker.lto.choosing import ChosenBitcode
from rabbet.linker.lto.joining import join_bitcode
from rabbet.linker.scratch import link_scratch
from rabbet.system.files import read_file
from rabbet.tasks.session import Session
from rabbet.toolchain.tools import ToolRun

Link = Callable[[Sequence[bytes | bytearray], Sequence[str]], ToolRun]
"""Links these objects in the place of the bitcode, with these further arguments."""


def link_with_layout(chosen: ChosenBitcode, steps: LayoutSteps, link: Link, output: str, session: Session) -> ToolRun:
    joined = session.wait(join_bitcode(chosen, session))
    options = BuildOptions.from_keywords(
        opt_level=chosen.backend.level.name,
        shared=chosen.resolution.options.makes_library,
        target=other_machine_of([Input(joined.name, Format.BITCODE, joined.bitcode)]) or None,
        sysroot=next(reversed(chosen.resolution.options.values("sysroot")), None),
    )
    session.wait(steps.prepare(options.target, session))
    compiled = session.wait(steps.compile_line(LinkLine.of_modules([joined]), options, chosen.backend, session, 0))
    with link_scratch() as scratch:
        run = link([each.code for each in compiled.objects], scratch.arguments_for(steps.last_flags()))
    steps.check(read_file(output))
    return run
