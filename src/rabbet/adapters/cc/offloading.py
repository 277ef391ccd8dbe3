"""CUDA and HIP through `rabbet-cc`: objects that carry their IR, and the link that optimizes those together."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rabbet.adapters.cc.offload_flags import (
    Compilation,
    languages_in,
    read_compilation,
    toolkit_in,
    treats_warnings_as_errors,
    without_device_link,
)
from rabbet.adapters.cc.statistics import CommandStatistics
from rabbet.builder.options import BuildOptions
from rabbet.codegen.levels import LEVELS
from rabbet.inputs.bitcode_files import files_on_line
from rabbet.inputs.sources import Format, Input
from rabbet.linker.lto.resolution import first_error
from rabbet.offload.analysis.plan import DEFAULT_BUDGET
from rabbet.offload.analysis.report import Report
from rabbet.offload.objects import units_in_file
from rabbet.offload.platforms.choosing import PLATFORMS, TARGETS, checked_targets
from rabbet.offload.platforms.interface import Setting
from rabbet.offload.program import Built, build_object, join_selection
from rabbet.offload.selection import Selection
from rabbet.offload.sides import LaunchOptions
from rabbet.offload.units import with_toolkit_of
from rabbet.system.errors import HandOver, RabbetError, RabbetWarning
from rabbet.system.files import write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session, SessionOptions
from rabbet.toolchain.dependency_files import flags_for_host
from rabbet.toolchain.jobs import Job, read_jobs, split_output
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain

_LLD = "-fuse-ld=lld"
_HIP_RUNTIME = re.compile(r"-L.*|-lamdhip64|.*/libamdhip64\.so")


def run_offloading(
    toolchain: Toolchain, clang: list[str], arguments: list[str], scratch: str, statistics: CommandStatistics
) -> None:
    """Raises HandOver, with a reason unless there is nothing to gain."""
    compilation = read_compilation(arguments) if languages_in(arguments) else None
    if not compilation and not _has_device_ir(arguments):
        raise HandOver
    are_errors = bool(compilation) and treats_warnings_as_errors(arguments)
    with _clangs_messages(are_errors=are_errors), Session(SessionOptions.of_command(toolchain)) as session:
        if compilation:
            objects = {}
            for number, source in enumerate(compilation.sources):
                objects[source] = compilation.output or os.path.join(scratch, f"{number}.o")
                built = session.wait(_compile(source, compilation, scratch, session))
                write_file(objects[source], built.content)
                statistics.more = built.report.as_json()
            arguments = [objects.get(word, word) for word in compilation.link_arguments]
            arguments += ["--hip-link"] if compilation.platform == "hip" else []
        if not compilation or not compilation.output:
            statistics.more = _link(clang, arguments, scratch, session).as_json()
    statistics.add(session.statistics)


def _has_device_ir(arguments: list[str]) -> bool:
    return any(unit.devices for path in files_on_line(arguments) for unit in units_in_file(path))


def _compile(source: str, command: Compilation, scratch: str, session: Session) -> Flow[Built]:
    if not os.path.isfile(source) or command.output == "-":
        raise HandOver
    if not all(map(TARGETS[command.platform].fullmatch, ",".join(command.targets).split(","))):
        raise HandOver("Rabbet's offloading takes architectures by their names, like sm_80 and gfx90a")
    # Clang's default is -fPIE, and that of our objects -fPIC.
    flags = command.flags if {"-fPIC", "-fpic"}.intersection(command.flags) else ["-fPIE", *command.flags]
    options = BuildOptions.from_keywords(opt_level=command.level, compile_only=True)
    options = options._replace(sources=options.sources._replace(other_flags=tuple(flags)))
    setting = Setting(
        checked_targets(command.targets),
        options,
        session,
        scratch,
        command.is_relocatable,
        command.toolkit,
        takes_any_source=True,
        with_ptx=command.with_ptx,
        output=command.output,
    )
    opened, host_flags = (
        Input(source, Format.SOURCE, b"", source),
        flags_for_host(command.dependency_flags, command.output),
    )
    return build_object(opened, PLATFORMS[command.platform](setting), _launch_options(options), host_flags)


def _launch_options(options: BuildOptions) -> LaunchOptions:
    return LaunchOptions(options.level, whole_program=False, clone_budget=DEFAULT_BUDGET)


def _link(clang: list[str], arguments: list[str], scratch: str, session: Session) -> Report:
    if other := next((word for word in arguments if word.startswith(("-fuse-ld=", "--ld-path=")) and word != _LLD), ""):
        raise HandOver(f"objects are optimized together only with lld, and the command has {other}")
    plain = [*without_device_link(arguments), _LLD, f"--ld-path={session.toolchain.tool('ld.lld')}"]
    if "--hip-link" in arguments:
        # It also brings HIP's runtime, from wherever clang has found ROCm.
        last = [word for job in _jobs_of(clang, arguments, session)[-1:] for word in job]
        plain += [word for word in last if _HIP_RUNTIME.fullmatch(word) and word not in arguments]
    jobs = _jobs_of(clang, plain, session)
    if len(jobs) != 1:
        raise HandOver("the command compiles other sources too" if jobs[1:] else "")
    linker_arguments, output = split_output(jobs[0])
    selection = Selection(linker_arguments, {}, scratch, session)
    if not (first := next((unit for unit in selection.chosen if unit.devices), None)) or first.platform == "openmp":
        raise HandOver
    level = max((LEVELS[unit.level] for unit in selection.chosen), key=lambda level: level.code_generation)
    options = BuildOptions.from_keywords(opt_level=level.name, compile_only=True)
    setting = with_toolkit_of(first, Setting([], options, session, scratch, toolkit=toolkit_in(arguments)))
    built = session.wait(join_selection(selection, PLATFORMS[first.platform](setting), _launch_options(options)))
    run = session.toolchain.run("ld.lld", [*selection.arguments_with(built.content), "-o", output])
    if run.status:
        raise HandOver(f"the link of the joined objects has failed: {first_error(run.messages)}")
    selection.write_dependencies(output)
    sys.stdout.buffer.write(run.output)
    if run.messages:
        print(run.messages, file=sys.stderr)
    return built.report


def _jobs_of(clang: list[str], arguments: list[str], session: Session) -> list[Job]:
    """Empty if the driver finds fault with the command."""
    with Started([*clang, "-###", "-Qunused-arguments", *arguments], path=session.toolchain.tool("clang")) as driver:
        jobs, said = read_jobs(driver.finish()[2])
    return [] if "error:" in said else jobs


@contextmanager
def _clangs_messages(*, are_errors: bool) -> Iterator[None]:
    """A source's warnings are printed as clang has worded them. For its errors, clang runs the command again."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RabbetWarning)
        try:
            yield
        except RabbetError as error:
            if isinstance(error, HandOver) or not str(error).startswith("cannot compile "):
                raise
            raise HandOver from None
    if caught and are_errors:
        raise HandOver  # Only clang knows which of the optimizer's warnings count.
    for message in (str(warning.message) for warning in caught):
        print(message if "warning: " in message else f"rabbet: warning: {message}", file=sys.stderr)
