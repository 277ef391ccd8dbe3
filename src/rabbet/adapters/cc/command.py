"""One command of clang's, carried out job by job.

There is one way to fail. At the first error, or the first message from a back end, all output so far is dropped and
clang itself runs the command from the start. Its messages and its exit status are thus its own.
"""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rabbet.adapters.cc import flags
from rabbet.adapters.cc.flags import Route
from rabbet.adapters.cc.statistics import CommandStatistics
from rabbet.adapters.profiles import wants_profile
from rabbet.inputs.bitcode_files import files_on_line, origins_of_files
from rabbet.system.errors import HandOver, RabbetError, cannot, warn
from rabbet.system.files import without_percent_signs, write_file
from rabbet.toolchain.discovery import Origin, TooNew
from rabbet.toolchain.jobs import Job, read_jobs, split_output
from rabbet.toolchain.spawning import Started, become
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from rabbet.layout.link_requests import LinkRequest

LARGE_BITCODE = 128 << 10
"""In bytes: about a second's work. Below that, cutting a file costs as much as it saves."""
_DEBUG_INFO_INFLATION = 3
_LLD = "-fuse-ld=lld"
_HINTS_AT_A_GPU = re.compile(r"(\.cu|\.hip|^(-x)?(cuda|hip)|-link|-fgpu-rdc)$|cudart|amdhip64")
_COLOR_FLAGS = ("-fcolor-diagnostics", "-fno-color-diagnostics", "-fdiagnostics-color", "-fno-diagnostics-color")


def origins_on_line(arguments: list[str]) -> list[Origin]:
    """Of the IR that clang or lld would be given."""
    seen = _with_response_files(arguments)
    reaches_lld = "-c" not in seen and any(word.startswith(("-flto", "-fuse-ld=", "--ld-path=")) for word in seen)
    paths = (path for path in files_on_line(seen) if reaches_lld or not path.endswith((".o", ".a", ".so")))
    return list(origins_of_files(paths, opens_fat_objects=reaches_lld and "-ffat-lto-objects" in seen))


def run_as_clang(toolchain: Toolchain, clang: list[str], arguments: list[str], origins: list[Origin]) -> None:
    """Returns if the command has succeeded. Otherwise clang takes this process over.

    `clang` starts the command, with the name that clang is to take for its own.
    """
    seen = _with_response_files(arguments)
    if any(map(_HINTS_AT_A_GPU.search, seen)):
        from rabbet.adapters.cc.offload_flags import flags_for_toolkit

        before, behind = flags_for_toolkit(seen)
        clang, arguments, seen = [*clang, *before], [*arguments, *behind], [*seen, *behind]
        if _has_offloaded(toolchain, clang, seen):
            return
    joins_bitcode = flags.links_bitcode(seen)
    if joins_bitcode and not any(word.startswith(("-fuse-ld=", "--ld-path=")) and word != _LLD for word in seen):
        clang = [*clang, *_flags_for_our_lld(toolchain, seen, origins)]
    if flags.may_have_work(seen):
        statistics, request = CommandStatistics(seen), _profile_request() if joins_bitcode else None
        try:
            if unseen := flags.hidden_side_effect(seen):
                reason = f"the jobs that clang lists do not show what {unseen} does"
                _give_notice(reason, seen if joins_bitcode else [])
                raise HandOver(reason)
            with _scratch_directory() as scratch:
                _Command(toolchain, scratch, joins_bitcode, statistics, request).run(clang, _colors(seen), arguments)
            statistics.write()
            return
        except HandOver as handed_over:
            if str(handed_over):
                statistics.start_over(str(handed_over))
        except TooNew:
            raise
        except RabbetError as error:
            warn(f"{error}\nclang does this on its own instead")
            statistics.start_over(str(error))
        statistics.write()
    become([*clang, *arguments], toolchain.tool("clang"))


def _has_offloaded(toolchain: Toolchain, clang: list[str], arguments: list[str]) -> bool:
    """False if the command is not for CUDA or HIP, or is to be carried out as any other."""
    from rabbet.adapters.cc.offload_flags import languages_in, may_link_devices

    is_ours = languages_in(arguments) or may_link_devices(arguments)
    if not is_ours or flags.makes_no_object(arguments) or flags.hidden_side_effect(arguments):
        return False
    from rabbet.adapters.cc.offloading import run_offloading

    statistics = CommandStatistics(arguments)
    try:
        with _scratch_directory() as scratch:
            run_offloading(toolchain, clang, arguments, scratch, statistics)
    except RabbetError as error:
        if not str(error):
            return False
        warn(f"clang does this on its own, and nothing is optimized across its launches: {error}")
        statistics.start_over(str(error))
        statistics.write()
        become([*clang, *arguments], toolchain.tool("clang"))
    statistics.write()
    return True


def _profile_request() -> "LinkRequest | None":
    if not wants_profile():
        return None
    from rabbet.layout.link_requests import LinkRequest

    return LinkRequest.from_environment()


def _flags_for_our_lld(toolchain: Toolchain, arguments: list[str], origins: list[Origin]) -> list[str]:
    chosen = [] if _LLD in arguments else [_LLD]
    if not toolchain.is_whole:
        compiled = [Origin(toolchain.major, source) for source in flags.sources_for_lto(arguments)]
        for origin in (*(origin for origin in origins if not origin.name.endswith((".bc", ".ll"))), *compiled):
            origin.check_for_linker(toolchain)
        chosen.append(f"--ld-path={toolchain.tool('ld.lld')}")
    return ["--start-no-unused-arguments", *chosen, "--end-no-unused-arguments"] if chosen else []


class _Command:
    """A HandOver without a reason says that there is no work for Rabbet, and so is no fallback."""

    def __init__(
        self,
        toolchain: Toolchain,
        scratch: str,
        joins_bitcode: bool,
        statistics: CommandStatistics,
        request: "LinkRequest | None",
    ) -> None:
        self._request = request
        self._toolchain, self._scratch, self._joins_bitcode, self._statistics = (
            toolchain,
            scratch,
            joins_bitcode,
            statistics,
        )
        self._output = self._messages = b""

    def run(self, clang: list[str], colors: list[str], arguments: list[str]) -> None:
        # The jobs name their temporary files, which had better be in a directory that no one else can write to.
        environment = {**os.environ, "TMPDIR": self._scratch}
        with Started([*clang, *colors, "-###", *arguments], environment, self._toolchain.tool("clang")) as driver:
            status, output, printed = driver.finish()
        jobs, said = read_jobs(printed)
        if status or output or "error:" in said or not jobs:
            raise HandOver
        jobs = [flags.without_recorded(job, [*colors, "-###"]) for job in jobs]
        routes = list(map(flags.route_of, jobs))
        for job, route in zip(jobs, routes, strict=True):
            if route is Route.CLANG and (reason := flags.obstacle_to_cutting(job)):
                self._statistics.fall_back(job[-1], reason)
        links = self._joins_bitcode and jobs[-1][1:2] != ["-cc1"] and "-o" in jobs[-1]
        if not links and all(route is Route.CLANG for route in routes):
            raise HandOver
        self._messages, reason = os.fsencode(said), ""
        for job, route in zip(jobs, routes, strict=True):
            if route is Route.DIVIDE:
                self._divide(job)
            elif route is not Route.CLANG:
                self._compile(job, route)
            elif links and job is jobs[-1]:
                reason = self._link(job)
            else:
                self._output += self._run_job(job)
        for stream, text in ((sys.stdout, self._output), (sys.stderr, self._messages)):
            if text and stream:
                stream.buffer.write(text)
                stream.flush()
        if reason:
            _give_notice(reason, jobs[-1][1:])

    def _compile(self, job: Job, route: Route) -> None:
        # Most files are small. The back end starts up while the front end works.
        with Started(flags.back_end(job, route)) as back_end:
            said_before, bitcode = self._messages, self._run_job(flags.front_end(job, route))
            has_debug_info = any(flag.startswith("-debug-info-kind=") for flag in job)
            if is_small := len(bitcode) < LARGE_BITCODE * (_DEBUG_INFO_INFLATION if has_debug_info else 1):
                if flags.fuses_freely(job, bitcode):
                    self._messages = said_before
                    self._output += self._run_job(job)
                    return
                status, code, messages = back_end.finish(bitcode)
                if status or messages:
                    raise HandOver
        if not is_small:
            from rabbet.adapters.cc.in_parts import compile_in_parts, new_session

            with new_session(self._toolchain) as session:
                code = compile_in_parts(job, route, bitcode, session)
            self._statistics.add(session.statistics)
        _write_output(job, code)

    def _divide(self, job: Job) -> None:
        from rabbet.adapters.cc.in_parts import new_session
        from rabbet.cutter.giants.step import divide_giant_functions

        said_before, bitcode = self._messages, self._run_job(flags.front_end(job, Route.DIVIDE))
        with new_session(self._toolchain) as session:
            divided = session.wait(divide_giant_functions(job[-1], bitcode, session))
        self._statistics.add(session.statistics)
        if divided is bitcode:
            self._messages = said_before
            self._output += self._run_job(job)
            return
        with Started(flags.back_end(job, Route.DIVIDE)) as optimizer:
            status, optimized, messages = optimizer.finish(divided)
        if status or messages:
            raise HandOver
        _write_output(job, optimized)

    def _link(self, job: Job) -> str:
        """Gives the reason for a fallback that the user has not asked for."""
        from rabbet.adapters.cc.in_parts import link_in_parts, new_session

        self._statistics.output, reason = split_output(job)[1], ""
        output, request = self._statistics.output, self._request
        layout = request.steps_for(output) if request else None
        if request and not layout and not request.is_within_tune:
            from rabbet.layout.link_requests import NOT_TRAINED

            self._statistics.fall_back(output, NOT_TRAINED)
        if not flags.wants_parts() and not layout:
            self._statistics.fall_back(self._statistics.output, "RABBET_OPTIMIZE is `whole`")
        elif not (linker := os.path.basename(job[0])).startswith("ld.lld"):
            reason = f"the linker is {linker}, and not lld"
        else:
            try:
                with new_session(self._toolchain) as session:
                    run = link_in_parts(job, self._scratch, session, layout)
                self._statistics.add(session.statistics)
                if run:
                    if request:
                        request.finish(output, layout)
                    self._output += run.output
                    self._messages += os.fsencode(run.messages and f"{run.messages}\n")
                    return ""
            except HandOver as handed_over:
                reason = str(handed_over)
        if reason:
            self._statistics.fall_back(self._statistics.output, reason)
        self._output += self._run_job(job)
        if request and not layout and not flags.wants_parts():
            request.finish(output, None)
        return reason

    def _run_job(self, job: Job) -> bytes:
        with Started(job) as started:
            status, output, messages = started.finish()
        if status:
            raise HandOver
        self._messages += messages
        return output


def _write_output(job: Job, content: bytes) -> None:
    try:
        write_file(split_output(job)[1], content)
    except RabbetError as error:
        raise HandOver(str(error)) from None


def _give_notice(reason: str, link_arguments: list[str]) -> None:
    if link_arguments:
        from rabbet.linker.lto.fallback import give_notice

        give_notice(reason, link_arguments)


def _with_response_files(arguments: list[str]) -> list[str]:
    if not any(argument.startswith("@") for argument in arguments):
        return arguments
    from rabbet.system.arguments import expand_response_files

    try:
        # A pipe can be read only once, and that must be left to clang.
        are_files = all(os.path.isfile(argument[1:]) for argument in arguments if argument.startswith("@"))
        return expand_response_files(arguments) if are_files else []
    except RabbetError:
        return []


def _colors(arguments: list[str]) -> list[str]:
    """The driver would see for itself that it writes to a terminal."""
    is_chosen = os.environ.get("NO_COLOR") or any(argument.startswith(_COLOR_FLAGS) for argument in arguments)
    return (
        ["-fcolor-diagnostics"] if os.isatty(2) and not is_chosen and os.environ.get("TERM", "dumb") != "dumb" else []
    )


@contextmanager
def _scratch_directory() -> Iterator[str]:
    # Importing `tempfile` would add a tenth to the time of a small file.
    path = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"rabbet-{os.urandom(8).hex()}")
    try:
        os.mkdir(path, 0o700)
    except OSError:
        raise HandOver from None
    try:
        with without_percent_signs(path) as usable:
            yield usable
    except OSError as error:
        raise cannot(f"work in '{path}'", error) from None
    finally:
        for directory, _, names in os.walk(path, topdown=False):
            for name in names:
                os.unlink(os.path.join(directory, name))
            os.rmdir(directory)
