"""The first half of LTO: lld chooses the files, and resolves their symbols."""

import os
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import Level
from rabbet.inputs.bitcode_files import origin_of_bitcode
from rabbet.linker.lto.backend import lto_backend
from rabbet.linker.lto.inputs import LtoInputs, Verdicts
from rabbet.linker.lto.options import read_options
from rabbet.linker.lto.resolution import Loaded, Resolution
from rabbet.llvm import reading
from rabbet.llvm.hacks.linker_symbols import LinkerSymbols, read_linker_symbols
from rabbet.system.arguments import expand_response_files
from rabbet.system.errors import HandOver, RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


class ChosenBitcode(NamedTuple):
    """What is to be compiled, and what the second link must know of the first."""

    files: list[Loaded]
    names: list[str]
    """For messages."""
    verdicts: list[Verdicts]
    symbols: list[LinkerSymbols]
    """These three are for each of the files."""
    backend: LibraryBackend
    """Set up as lld's own compiler would be."""
    resolution: Resolution

    @property
    def inputs(self) -> LtoInputs:
        contents, options = [file.content for file in self.files], self.resolution.options
        library, collects = options.makes_library, options.is_on("gc-sections")
        return LtoInputs(self.names, contents, self.verdicts, self.symbols, self.backend, library, collects)


def choose_bitcode(
    arguments: Sequence[str], scratch: str, level: Level, session: Session
) -> Flow[ChosenBitcode | None]:
    """None if the link has no bitcode. Raises HandOver if it is lld's to compile.

    `arguments` are lld's, without an output. `level` holds unless they name another.
    """
    options = read_options(_expanded(arguments))
    backend = lto_backend(options, level)
    resolution = Resolution(session.toolchain, options, scratch)
    files = [item for item in resolution.loaded if item.is_bitcode]
    if not files:
        return None
    # The choice of the toolchain has seen all but what only lld finds, as through a script.
    for origin in (found for file in files for found in origin_of_bitcode(file.name, file.content)):
        origin.check(session.toolchain)
        origin.check_for_linker(session.toolchain)
    verdicts = resolution.verdicts()
    symbols = yield from session.gather(linker_symbols(file.name, file.content, session) for file in files)
    return ChosenBitcode(files, [file.name for file in files], verdicts, symbols, backend, resolution)


def _expanded(arguments: Sequence[str]) -> list[str]:
    for path in (argument[1:] for argument in arguments if argument.startswith("@")):
        if not os.path.isfile(path):
            raise HandOver(f"the response file '{path}' is not a regular file, and so cannot be read twice")
    try:
        return expand_response_files(arguments)
    except RabbetError as error:
        raise HandOver(str(error)) from None


def linker_symbols(name: str, bitcode: bytes, session: Session) -> Flow[LinkerSymbols]:
    rewriting = Task(partial(reading.rewrite, bitcode), "read", name, len(bitcode))
    table = read_linker_symbols(bitcode) or read_linker_symbols((yield from session.cached_call(rewriting)))
    if table is None:
        raise HandOver(f"the symbols of {name} cannot be read")
    return table
