"""`rabbet run`, step by step. It ends with this process becoming the program."""

import os
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from rabbet.builder.options import BuildOptions, Optimize
from rabbet.builder.runtimes import trace_runtime
from rabbet.inputs.sources import Input, needs_rewriting
from rabbet.jit.files import ImageFile, is_being_debugged, is_shared_library
from rabbet.jit.program.launcher import launch_server
from rabbet.jit.protocol.settings import JitSettings
from rabbet.linker.line import LinkLine
from rabbet.system.files import write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.toolchain.spawning import become, original_environment


class Run(NamedTuple):
    """The options of `rabbet run`."""

    options: BuildOptions
    optimizes_ir: bool
    """Whether `options.optimize` applies to IR too, and not only to sources."""
    eager: bool
    stats: str | None
    arguments: Sequence[str]


def run_program(line: LinkLine, run: Run, settings: JitSettings) -> NoReturn:
    """Each session ends here, so that its workers are gone before this process becomes the program."""
    name = line.inputs[0].name
    line = line.rewritten(_flag_without_links, _input_without_links)
    with Session(settings.session) as session:
        line = session.wait(_prepare(line + _library_paths(line), run, session))
    settings = settings._replace(session=session.options_for_next)
    launched = None if run.eager else launch_server(name, line, settings, run.stats)
    if isinstance(launched, str):
        path = launched
    else:
        image = _build(line, name, run, settings, launched)
        path = ImageFile(name, image, on_disk=settings.perf_map or is_being_debugged()).path
    become([name, *run.arguments], path, original_environment())


def _flag_without_links(flag: str) -> str:
    """lld drops `..` from the paths that it reports, which is wrong after a symbolic link to a directory."""
    return f"-L{os.path.realpath(flag[2:])}" if flag.startswith("-L") else flag


def _input_without_links(item: Input) -> Input:
    if not item.path:
        return item
    directory, name = os.path.split(item.path)
    return item._replace(path=os.path.join(os.path.realpath(directory), name))


def _prepare(line: LinkLine, run: Run, session: Session) -> Flow[LinkLine]:
    """The same line, with each source and file of IR as the bitcode that code generation is to get."""
    is_optimized = run.optimizes_ir and run.options.optimize is not Optimize.NONE
    is_raw = any(needs_rewriting(item, session.toolchain.major) for item in line.code_inputs)
    if is_optimized or run.options.march or is_raw:
        # A warm run of bitcode has no time for this import.
        from rabbet.jit.program.optimizer import prepare_to_run

        line = yield from prepare_to_run(line, run.options, session, optimizes_ir=run.optimizes_ir)
    return line + (yield from trace_runtime(line, run.options.target, session))


def _build(line: LinkLine, name: str, run: Run, settings: JitSettings, fallback: Fallback | None) -> bytes:
    """Compile the whole program, for `--eager` or after a fallback."""
    from rabbet.builder.program import build_program

    with Session(settings.session) as session:
        if fallback:
            session.statistics.fallbacks.append(fallback)
        image = session.wait(build_program(line, name, run.options.after_optimizer(), session))
    if run.stats:
        write_file(run.stats, session.statistics.report(output=name))
    return image


def _library_paths(line: LinkLine) -> LinkLine:
    """`-rpath` flags, so that the loader finds the libraries where the linker did."""
    libraries = (item.path for item in line.native_inputs if item.path and is_shared_library(item.path))
    directories = [*line.library_dirs, *map(os.path.dirname, libraries)]
    return LinkLine.of_flags(f"-rpath={directory}" for directory in dict.fromkeys(directories))
