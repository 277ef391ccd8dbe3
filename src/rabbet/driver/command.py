"""One command of clang's, carried out job by job.

There is one way to fail. At the first error, or the first word from a back end, all that was said is dropped and
clang itself runs the command from the start. Its messages and its exit status are thus its own.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rabbet.driver import flags
from rabbet.driver.flags import Route
from rabbet.errors import HandOver, RabbetError, cannot, warn
from rabbet.files import write_file
from rabbet.toolchain.jobs import Job, read_jobs, split_output
from rabbet.toolchain.spawning import Started, become
from rabbet.toolchain.tools import Toolchain

# In bytes of bitcode: about a second's work. Below that, cutting costs as much as it saves.
_LARGE, _DEBUG_INFO_INFLATION = 128 << 10, 3
_COLOR_FLAGS = ("-fcolor-diagnostics", "-fno-color-diagnostics", "-fdiagnostics-color", "-fno-diagnostics-color")


def run_as_clang(toolchain: Toolchain, driver: str, arguments: list[str]) -> None:
    """Returns if the command has succeeded. Otherwise clang takes this process over."""
    seen = _with_response_files(arguments)
    clang = toolchain.command(driver)
    joins_bitcode = flags.uses_lto(seen) and "-c" not in seen
    if joins_bitcode and not any(argument.startswith(("-fuse-ld=", "--ld-path=")) for argument in seen):
        clang += ["--start-no-unused-arguments", "-fuse-ld=lld", "--end-no-unused-arguments"]
    if flags.may_have_work(seen):
        try:
            with _scratch_directory() as scratch:
                output, messages = _Command(toolchain, scratch, joins_bitcode).run(clang + _colors(seen), arguments)
            for stream, said in ((sys.stdout, output), (sys.stderr, messages)):
                if said and stream:
                    stream.buffer.write(said)
                    stream.flush()
            return
        except HandOver:
            pass
        except RabbetError as error:
            warn(f"{error}\nclang does this on its own instead")
    become([*clang, *arguments])


class _Command:
    def __init__(self, toolchain: Toolchain, scratch: str, joins_bitcode: bool) -> None:
        self._toolchain, self._scratch, self._joins_bitcode = toolchain, scratch, joins_bitcode
        self._output = self._messages = b""

    def run(self, clang: list[str], arguments: list[str]) -> tuple[bytes, bytes]:
        # The jobs name their temporary files, which had better be in a directory that no one else can write to.
        with Started([*clang, "-###", *arguments], {**os.environ, "TMPDIR": self._scratch}) as driver:
            status, output, printed = driver.finish()
        jobs, said = read_jobs(printed)
        routes = list(map(flags.route_of, jobs))
        has_work = any(map(self._is_our_link, jobs)) or any(route is not Route.CLANG for route in routes)
        if status or output or "error:" in said or not has_work:
            raise HandOver
        self._messages = os.fsencode(said)
        for job, route in zip(jobs, routes, strict=True):
            if route is not Route.CLANG:
                self._compile(job, route)
            elif self._is_our_link(job):
                self._link(job)
            else:
                self._output += self._run_job(job)
        return self._output, self._messages

    def _is_our_link(self, job: Job) -> bool:
        return self._joins_bitcode and os.path.basename(job[0]).startswith("ld.lld") and flags.wants_parts()

    def _compile(self, job: Job, route: Route) -> None:
        # Most files are small. The back end starts up while the front end works.
        with Started(flags.back_end(job, route)) as back_end:
            bitcode = self._run_job(flags.front_end(job, route))
            has_debug_info = any(flag.startswith("-debug-info-kind=") for flag in job)
            if is_small := len(bitcode) < _LARGE * (_DEBUG_INFO_INFLATION if has_debug_info else 1):
                status, code, messages = back_end.finish(bitcode)
                if status or messages:
                    raise HandOver
        if not is_small:
            from rabbet.driver.builds import compile_in_parts

            code = compile_in_parts(self._toolchain, job, route, bitcode)
        try:
            write_file(split_output(job)[1], code)
        except RabbetError:
            raise HandOver from None

    def _link(self, job: Job) -> None:
        from rabbet.driver.builds import native_link

        self._output += self._run_job(native_link(self._toolchain, job, self._scratch))

    def _run_job(self, job: Job) -> bytes:
        with Started(job) as started:
            status, output, messages = started.finish()
        if status:
            raise HandOver
        self._messages += messages
        return output


def _with_response_files(arguments: list[str]) -> list[str]:
    if not any(argument.startswith("@") for argument in arguments):
        return arguments
    from rabbet.arguments import expand_response_files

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
        yield path
    except OSError as error:
        raise cannot(f"work in '{path}'", error) from None
    finally:
        for directory, _, names in os.walk(path, topdown=False):
            for name in names:
                os.unlink(os.path.join(directory, name))
            os.rmdir(directory)
