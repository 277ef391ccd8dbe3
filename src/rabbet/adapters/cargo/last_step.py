"""The one call of rustc that would do LTO: for a program, a test, or a library for C.

rustc compiles the last crate to bitcode, and calls our stand-in for its linker. That waits while we compile all crates
in parts, and then becomes the real linker, with our objects on its line. So the link and its messages stay rustc's.

There is one way to fail: rustc runs again, as cargo has called it.
"""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NoReturn

from rabbet.adapters.cargo.freshness import watch_profile
from rabbet.adapters.cargo.linker_line import LinkerLine
from rabbet.adapters.cargo.lto import backend_for, compile_crates
from rabbet.adapters.cargo.notices import CargoCommand
from rabbet.adapters.cargo.rlibs import Crates
from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.adapters.cargo.rustc_process import RustcProcess
from rabbet.adapters.cargo.static_library import finish_static_library
from rabbet.adapters.cargo.symbols import tidy_symbols
from rabbet.adapters.profiles import wants_profile
from rabbet.builder.debug_values import bitcode_helper
from rabbet.system.errors import HandOver, RabbetError, warn
from rabbet.system.files import write_file
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.statistics import Fallback, Statistics
from rabbet.tasks.timeline import Timeline
from rabbet.toolchain.rust import ask_rustc
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from rabbet.adapters.cargo.with_profile import ProfiledLink


def run_last_step(
    wrappers: Sequence[str], rustc: str, arguments: Sequence[str], line: RustcLine, cargo: CargoCommand
) -> NoReturn:
    """`wrappers` go before rustc on its command line. Ends as rustc has ended."""
    said: set[bytes] = set()
    try:
        process, statistics = _in_parts([*wrappers, rustc], line, cargo, said)
    except Exception as error:  # Not even a bug of ours is to cost the build.
        reason = str(error) if isinstance(error, RabbetError | OSError) else f"internal error ({error!r})"
        statistics = Statistics(Timeline())
        statistics.fallbacks.append(Fallback(line.name, reason))
        with RustcProcess([*wrappers, rustc, *arguments], said) as process:
            process.finish()
        # If it has failed too, its own message tells the cause.
        if not process.status:
            warn(f"rustc has done the LTO of `{line.name}` itself, without parts or cache: {reason}".replace("\n", " "))
    if wants_profile() and not process.status:
        watch_profile(line)
    if (path := os.environ.get("RABBET_STATS")) and not process.status:
        try:
            write_file(path, statistics.report(kind="link", output=line.name))
        except RabbetError as error:
            warn(f"RABBET_STATS: {error}")
    sys.stderr.flush()
    process.end_alike()


def _in_parts(
    command: list[str], line: RustcLine, cargo: CargoCommand, said: set[bytes]
) -> tuple[RustcProcess, Statistics]:
    rustc = ask_rustc(command[-1])
    line.check(rustc.host)
    linker, output = line.codegen.get("linker", "cc"), ""
    profiled = _profiled_link(line, rustc.toolchain)
    with (
        Session(
            cargo.adapted(SessionOptions.of_command(profiled.toolchain if profiled else rustc.toolchain))
        ) as session,
        # rustc takes only UTF-8 for an argument, which TMPDIR need not be.
        tempfile.TemporaryDirectory(prefix="rabbet-", dir=os.path.abspath(line.values("--out-dir")[-1])) as scratch,
        _standing_in_for(linker, cargo.shim, scratch) as (stand_in, listener),
        RustcProcess([*command, *line.without_lto(stand_in)], said) as process,
    ):
        # While rustc's front end runs.
        session.pool.start_workers(1)
        if not line.drops_debug_info:
            bitcode_helper(session)
        backend = backend_for(line, command[-1], scratch)

        def compile_(crates: Crates) -> list[bytearray]:
            return session.wait(compile_crates(crates, line, backend, session))

        # rustc calls its linker again after some failures.
        while connection := _next_call(listener, process, session):
            with connection, connection.makefile("rb") as request:
                link = LinkerLine([os.fsdecode(word) for word in request.read().split(b"\0")[:-1]])
                if profiled and profiled.steps:
                    arguments = profiled.arguments_for(link, line, backend, scratch, session)
                else:
                    arguments = link.after_lto(compile_(link.crates()), scratch, folds=backend.merges_functions)
                connection.sendall(b"".join(os.fsencode(word) + b"\0" for word in (linker, *arguments)))
            output = link.output
        if output and process.status:
            raise HandOver("the link of the compiled parts has failed")
        if output:
            tidy_symbols(output)
            if profiled:
                profiled.finish(output, session)
        elif not process.status:
            # Without a call of the linker, only a static library is as it should be.
            finish_static_library(line, compile_, rustc, scratch)
        process.finish()
    return process, session.statistics


def _profiled_link(line: RustcLine, rusts: Toolchain) -> "ProfiledLink | None":
    if not wants_profile() or line.kinds == {"staticlib"}:
        return None
    from rabbet.adapters.cargo.with_profile import ProfiledLink

    return ProfiledLink(line, rusts)


def _next_call(listener: socket.socket, process: RustcProcess, session: Session) -> socket.socket | None:
    """From the stand-in for the linker. None once rustc has ended."""
    while process.is_running:
        ready = session.pool.step_or_read([process.messages, listener.fileno()])
        if process.messages in ready:
            process.read_messages()
        elif ready:
            # From here on a failure may be ours, and then rustc's next run is to have the last word.
            process.withhold_messages()
            return listener.accept()[0]
    return None


@contextmanager
def _standing_in_for(linker: str, shim: str, scratch: str) -> Iterator[tuple[str, socket.socket]]:
    """The stand-in has the linker's name, by which rustc chooses its flags."""
    os.symlink(shim, stand_in := os.path.join(scratch, os.path.basename(linker)))
    directory = os.open(scratch, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{directory}/.socket")
            listener.listen()
            yield stand_in, listener
    finally:
        os.close(directory)
