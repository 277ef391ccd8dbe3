"""The two jobs of clang's that Rabbet takes on: a large file, and a link with `-flto`."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from rabbet.adapters.cc import flags
from rabbet.adapters.cc.flags import Route
from rabbet.builder.lto.compiling import compile_apart
from rabbet.builder.modules import finish_objects
from rabbet.builder.options import PartOptions
from rabbet.builder.parts import compile_module
from rabbet.codegen.clang import ClangBackend
from rabbet.codegen.levels import LEVELS
from rabbet.codegen.split_debug import stand_in_name
from rabbet.cutter import promoted_names
from rabbet.cutter.giants.limits import DEFAULT_LIMITS
from rabbet.cutter.giants.step import divide_giant_functions
from rabbet.inputs.sources import NamedModule
from rabbet.linker.line import LinkLine, Object
from rabbet.linker.lto.choosing import ChosenBitcode, choose_bitcode
from rabbet.linker.lto.joining import join_bitcode
from rabbet.linker.lto.resolution import first_error
from rabbet.linker.lto.second_link import SecondLink
from rabbet.linker.object_merger import UniqueSections
from rabbet.linker.objects import link_object
from rabbet.linker.options import Product
from rabbet.system.errors import HandOver
from rabbet.tasks.session import Session, SessionOptions
from rabbet.toolchain.jobs import Job, split_output
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain, ToolRun

if TYPE_CHECKING:
    from rabbet.layout.builds import LayoutSteps


def new_session(toolchain: Toolchain) -> Session:
    return Session(SessionOptions.of_command(toolchain))


def compile_in_parts(job: Job, route: Route, bitcode: bytes, session: Session) -> bytes:
    """Do what the back end does in a job of clang's."""
    options = PartOptions(_backend_of(job, bitcode), Product.OBJECT, route is Route.PARTS, flags.include_dirs(job))
    if route is Route.PARTS and flags.wants_division() and not flags.fuses_freely(job, bitcode):
        bitcode = session.wait(divide_giant_functions(job[-1], bitcode, session))
    objects = _compile(NamedModule(job[-1], bitcode), options, session)
    unique = ({"-fno-unique-section-names", flag}.issubset(job) for flag in ("-ffunction-sections", "-fdata-sections"))
    return link_object(LinkLine(objects), UniqueSections(*unique), session.toolchain)


def link_in_parts(job: Job, scratch: str, session: Session, layout: "LayoutSteps | None" = None) -> ToolRun | None:
    """Do what a job of lld's does. None if it has no bitcode."""
    arguments, output = split_output(job)
    chosen = session.wait(choose_bitcode(arguments, scratch, LEVELS["2"], session))
    if chosen is None:
        return None
    if layout:
        from rabbet.adapters.cc.with_profile import link_with_layout

        return link_with_layout(chosen, layout, partial(_link_objects, job, chosen), output, session)
    options = PartOptions(chosen.backend, Product.EXECUTABLE, optimize=chosen.backend.level.name != "0")
    giants = DEFAULT_LIMITS if options.optimize and flags.wants_division() else None
    codes: Sequence[bytes | bytearray] | None = session.wait(compile_apart(chosen.inputs, options, giants, session))
    if codes is None:
        name, bitcode = session.wait(join_bitcode(chosen, session))
        if giants:
            bitcode = session.wait(divide_giant_functions(name, bitcode, session))
        codes = [each.code for each in _compile(NamedModule(name, bitcode), options, session)]
    return _link_objects(job, chosen, codes)


def _link_objects(
    job: Job, chosen: ChosenBitcode, codes: Sequence[bytes | bytearray], last: Sequence[str] = ()
) -> ToolRun:
    link, output = SecondLink(chosen, codes), split_output(job)[1]
    with Started([job[0], *link.arguments, *last, "-o", output]) as started:
        status, printed, messages = started.finish()
    run = link.finish(ToolRun(status, printed, os.fsdecode(messages)), output)
    if status:
        raise HandOver(f"the link of the compiled parts has failed: {first_error(run.messages)}")
    promoted_names.restore_names_in_file(output)
    return run


def _compile(module: NamedModule, options: PartOptions, session: Session) -> list[Object]:
    return finish_objects([session.wait(compile_module(module, options, session))], options, session)[0]


def _backend_of(job: Job, bitcode: bytes) -> ClangBackend:
    named, written = flags.dwo_files(job)
    if named != written:
        raise HandOver("each part needs a `.dwo` file of its own, under the name that its object gives")
    language = job[-2] if flags.fuses_freely(job, bitcode) else ""
    return ClangBackend(flags.backend_flags(job), "".join(map(stand_in_name, written[-1:])), language)
