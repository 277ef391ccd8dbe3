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
from typing import NoReturn

from rabbet.adapters.cargo.linker_line import LinkerLine
from rabbet.adapters.cargo.lto import backend_for, compile_crates
from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.adapters.cargo.rustc_process import RustcProcess
from rabbet.cutter import promoted_names
from rabbet.system.errors import HandOver, RabbetError, warn
from rabbet.system.files import write_file
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.statistics import Fallback, Statistics
from rabbet.tasks.timeline import Timeline
from rabbet.toolchain.rust import ask_rustc


def run_last_step(wrappers: Sequence[str], rustc: str, arguments: Sequence[str], line: RustcLine) -> NoReturn:
    """`wrappers` go before rustc on its command line. Ends as rustc has ended."""
    said: set[bytes] = set()
    try:
        process, statistics = _in_parts([*wrappers, rustc], line, said)
    except (RabbetError, OSError) as reason:
        statistics = Statistics(Timeline())
        statistics.fallbacks.append(Fallback(line.name, str(reason)))
        with RustcProcess([*wrappers, rustc, *arguments], said) as process:
            process.finish()
        # If it has failed too, its own message tells the cause.
        if not process.status:
            warn(f"rustc has done the LTO of `{line.name}` itself, without parts or cache: {reason}".replace("\n", " "))
    if (path := os.environ.get("RABBET_STATS")) and not process.status:
        write_file(path, statistics.report(kind="link", output=line.name))
    sys.stderr.flush()
    process.end_alike()


def _in_parts(command: list[str], line: RustcLine, said: set[bytes]) -> tuple[RustcProcess, Statistics]:
    host, toolchain = ask_rustc(command[-1])
    line.check(host)
    linker, output = line.codegen.get("linker", "cc"), ""
    with (
        Session(SessionOptions.of_command(toolchain)) as session,
        tempfile.TemporaryDirectory(prefix="rabbet-") as scratch,
        _standing_in_for(linker, scratch) as (stand_in, listener),
        RustcProcess([*command, *line.without_lto(stand_in)], said) as process,
    ):
        backend = backend_for(line, command[-1])
        while process.is_running:
            ready = session.pool.step_or_read([process.messages, listener.fileno()])
            if process.messages in ready:
                process.read_messages()
            elif ready:
                # From here on a failure may be ours, and rustc's next run is to report it.
                process.withhold_messages()
                with listener.accept()[0] as connection, connection.makefile("rb") as request:
                    link = LinkerLine([os.fsdecode(word) for word in request.read().split(b"\0")[:-1]])
                    compiling = compile_crates(
                        link.own_modules, link.library_modules, link.exports, line, backend, session
                    )
                    words, output = [linker, *link.after_lto(session.wait(compiling), scratch)], link.output
                    connection.sendall(b"".join(os.fsencode(word) + b"\0" for word in words))
        if output and process.status:
            raise HandOver("the link of the compiled parts has failed")
        if not output and not process.status:
            raise HandOver("rustc has not called its linker")
        process.finish()
    if output:
        promoted_names.restore_names_in_file(output)
    return process, session.statistics


@contextmanager
def _standing_in_for(linker: str, scratch: str) -> Iterator[tuple[str, socket.socket]]:
    """The stand-in has the linker's name, by which rustc chooses its flags."""
    os.symlink(os.environ["RUSTC_WRAPPER"], stand_in := os.path.join(scratch, os.path.basename(linker)))
    directory = os.open(scratch, os.O_PATH)
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(f"/proc/self/fd/{directory}/.socket")
            listener.listen()
            yield stand_in, listener
    finally:
        os.close(directory)
