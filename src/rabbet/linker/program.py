"""A build's link, in three steps, so that its caller can compile the bitcode that lld chooses.

with start_link(line, name, driver, session) as link:
    if chosen := (yield from link.choose_bitcode(level)):
        yield from link.replace_bitcode(chosen, objects_of(chosen))
    program = link.finish(last_flags)
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rabbet.codegen.levels import Level
from rabbet.cutter import promoted_names
from rabbet.inputs.sources import Format
from rabbet.linker.driver import Driver, LinkCommand
from rabbet.linker.line import LinkLine
from rabbet.linker.scratch import LinkScratch, link_scratch
from rabbet.system import archives
from rabbet.system.errors import HandOver
from rabbet.system.files import write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import Fallback
from rabbet.toolchain.tools import ToolRun

if TYPE_CHECKING:  # Most links have no bitcode, and no time for these imports.
    from rabbet.linker.lto.choosing import ChosenBitcode
    from rabbet.linker.lto.second_link import SecondLink


class ProgramLink:
    """The link of an executable or a shared library. Where a step cannot be sure, lld compiles the bitcode itself."""

    def __init__(self, line: LinkLine, name: str, driver: Driver, scratch: LinkScratch, session: Session) -> None:
        self._line, self._name, self._scratch, self._session = line, name, scratch, session
        self._command = LinkCommand(line, driver, scratch)
        self._arguments: list[str] = []
        self._second_link: SecondLink | None = None
        self._fallback_reason = ""

    def choose_bitcode(self, level: Level) -> Flow["ChosenBitcode | None"]:
        """All the bitcode that lld takes from the line. None if there is none for us."""
        if _may_bring_bitcode(self._line):
            from rabbet.linker.lto.choosing import choose_bitcode

            self._arguments = self._command.arguments()
            try:
                chosen = yield from choose_bitcode(self._arguments, self._scratch.directory, level, self._session)
                return chosen._replace(names=list(map(self._scratch.readable, chosen.names))) if chosen else None
            except HandOver as handed_over:
                if self._command.drop_missing_runtime(str(handed_over)):
                    return (yield from self.choose_bitcode(level))
                self._fallback_reason = str(handed_over)
        return None

    def replace_bitcode(self, chosen: "ChosenBitcode", compiling: Flow[Sequence[bytes | bytearray]]) -> Flow[None]:
        """`compiling` gives the objects that take its place, or raises HandOver."""
        from rabbet.linker.lto.second_link import SecondLink

        try:
            self._second_link = SecondLink(chosen, (yield from compiling))
        except HandOver as handed_over:
            self._fallback_reason = str(handed_over)

    def finish(self, last: LinkLine) -> bytes:
        """`last` has flags that depend on all that was compiled."""
        last_arguments = self._scratch.arguments_for(last)
        if self._second_link:
            run = self._run_second_link(self._second_link, last_arguments)
        else:
            run = self._command.run(last_arguments)
            if self._fallback_reason and not run.status:
                _fall_back(self._scratch.readable(self._fallback_reason), self._arguments, self._session)
        return promoted_names.with_original_names(self._scratch.output_of(run))

    def _run_second_link(self, link: "SecondLink", last_arguments: list[str]) -> ToolRun:
        printed = self._scratch.printed
        run = self._session.toolchain.run_for_output("ld.lld", [*link.arguments, *last_arguments], printed)
        with open(printed, "rb") as file:
            said = link.finish(run._replace(output=file.read()), self._name)
        write_file(printed, said.output)
        return run._replace(messages=said.messages)


@contextmanager
def start_link(line: LinkLine, name: str, driver: Driver, session: Session) -> Iterator[ProgramLink]:
    """`name` is the output's, for reports."""
    with session.statistics.timeline.span("link", name), link_scratch() as scratch:
        yield ProgramLink(line, name, driver, scratch, session)


def link_into_object(line: LinkLine, name: str, session: Session) -> bytes:
    """The link of `-c`."""
    from rabbet.linker.object_merger import UniqueSections
    from rabbet.linker.objects import link_object

    with session.statistics.timeline.span("link", name):
        linked = link_object(line, UniqueSections(), session.toolchain)
    if _may_bring_bitcode(line):
        _fall_back("the output is an object", [*line.flags, *line.paths], session)
    return linked


def _may_bring_bitcode(line: LinkLine) -> bool:
    """Asking lld costs a further link. Bitcode that this misses, lld compiles itself."""
    return bool(line.library_dirs) or any(
        item.format is Format.BITCODE
        or (archives.is_archive(item.path) if item.path else item.content.startswith(archives.MAGIC))
        for item in line.inputs
    )


def _fall_back(reason: str, linker_arguments: list[str], session: Session) -> None:
    from rabbet.linker.lto.fallback import give_notice
    from rabbet.linker.lto.joining import JOINED

    if give_notice(reason, linker_arguments):
        session.statistics.fallbacks.append(Fallback(JOINED, reason))
