"""The scratch directory of one link. lld reads files, and much of a link line is only in memory."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from rabbet.cutter import promoted_names
from rabbet.linker.line import LinkerFlag, LinkLine, Object
from rabbet.system import elf
from rabbet.system.errors import RabbetError, cannot, warn
from rabbet.system.files import without_percent_signs
from rabbet.toolchain.tools import ToolRun, as_operand

_NOISE = r"(?m)^ld\.lld: error: too many errors.*\n?"
# IR text that names no source file has a stand-in, which would only confuse.
_NAMELESS_SOURCE = r"(>>> (?:referenced by|defined at) )module\n>>> +"
_CURES = {
    "undefined symbol": "add the file or the library (-l) that defines it",
    "duplicate symbol: _start": "a program with its own `_start` needs -nostartfiles",
    "duplicate symbol": "keep one definition, or make the others static or weak",
}


class LinkScratch:
    """Turns a line into lld's arguments, and what lld has said back into the user's terms."""

    def __init__(self, directory: str) -> None:
        self.directory = directory
        self.printed = os.path.join(directory, "printed")
        """The file for the linker's standard output."""
        self.report = ""
        """What that file held: the user has asked for it, with a flag such as `-Wl,--print-map`."""
        self._names: dict[str, str] = {}

    def arguments_for(self, line: LinkLine) -> list[str]:
        arguments = []
        for item in line.items:
            if isinstance(item, LinkerFlag):
                arguments.append(item.text)
            elif isinstance(item, Object):
                arguments.append(self._write(item.name, elf.with_relocatable_stack_maps(item.code)))
            else:
                arguments.append(as_operand(item.path) if item.path else self._write(item.name, item.content))
        return arguments

    def output_of(self, run: ToolRun) -> bytes:
        """What the linker has made. Passes its warnings on, and raises its errors."""
        with open(self.printed, errors="replace") as file:
            self.report = file.read()
        messages = self.readable(run.messages)
        if run.status:
            cures = [cure for symptom, cure in _CURES.items() if symptom in messages]
            raise RabbetError("\n".join([messages or f"the linker ended with status {run.status}", *cures]))
        if not run.output:
            raise RabbetError("the linker wrote no output; remove flags such as -o or --version from -Wl")
        if messages:
            warn(messages)
        return run.output

    def readable(self, messages: str) -> str:
        """The linker's messages with the inputs' own names, as one report."""
        for path, name in self._names.items():
            messages = messages.replace(path, name)
        messages = re.sub(_NOISE, "", re.sub(promoted_names.SUFFIX_PATTERN, "", messages))
        messages = re.sub(_NAMELESS_SOURCE, r"\1", messages)
        return re.sub(r"(?m)^ld\.lld: (error|warning): ", "", messages).strip()

    def _write(self, name: str, content: bytes | bytearray) -> str:
        path = os.path.join(self.directory, f"{len(self._names)}.o")
        with open(path, "wb") as file:
            file.write(content)
        self._names[path] = name
        return path


@contextmanager
def link_scratch() -> Iterator[LinkScratch]:
    scratch = None
    try:
        with tempfile.TemporaryDirectory(prefix="rabbet-") as made, without_percent_signs(made) as directory:
            yield (scratch := LinkScratch(directory))
    except OSError as error:
        raise cannot("write objects to the temporary directory (set TMPDIR to use another)", error) from None
    finally:
        # Out here, a closed pipe is not blamed on the temporary directory.
        if scratch and scratch.report:
            print(scratch.report, end="")
