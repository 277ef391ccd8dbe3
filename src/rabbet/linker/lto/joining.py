"""The first half of LTO: lld resolves the symbols, and joins the bitcode that it chose into one module."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import Level
from rabbet.inputs import thin_modules
from rabbet.inputs.sources import NamedModule
from rabbet.linker.lto.backend import lto_backend
from rabbet.linker.lto.options import LldOptions, read_options
from rabbet.linker.lto.resolution import Loaded, Resolution
from rabbet.llvm import reading
from rabbet.llvm.hacks.bitstream import may_have_thin_summary
from rabbet.llvm.hacks.linker_symbols import LinkerSymbols, read_linker_symbols
from rabbet.system.arguments import expand_response_files
from rabbet.system.errors import HandOver, RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

JOINED = "the joined bitcode"


class JoinedBitcode(NamedTuple):
    """The module to compile, and what the second link must know of the first."""

    module: NamedModule
    backend: LibraryBackend
    """Set up as lld's own compiler would be."""
    resolution: Resolution
    prevailing: list[set[bytes]]
    symbols: list[LinkerSymbols]
    """Both of these are for each bitcode file that was loaded."""


def join_bitcode(arguments: Sequence[str], scratch: str, level: Level, session: Session) -> Flow[JoinedBitcode | None]:
    """None if the link has no bitcode. Raises HandOver if it is lld's to compile.

    `arguments` are lld's, without an output. `level` holds unless they name another.
    """
    options = read_options(_expanded(arguments))
    backend = lto_backend(options, level)
    resolution = Resolution(session.toolchain, options, scratch)
    files = [item for item in resolution.loaded if item.is_bitcode]
    if not files:
        return None
    prevailing = resolution.prevailing()
    bitcode = yield from _join(files, resolution, options, session)
    symbols = yield from session.gather(_linker_symbols(file, session) for file in files)
    return JoinedBitcode(NamedModule(JOINED, bitcode), backend, resolution, prevailing, symbols)


def _expanded(arguments: Sequence[str]) -> list[str]:
    for path in (argument[1:] for argument in arguments if argument.startswith("@")):
        if not os.path.isfile(path):
            raise HandOver(f"the response file '{path}' is not a regular file, and so cannot be read twice")
    try:
        return expand_response_files(arguments)
    except RabbetError as error:
        raise HandOver(str(error)) from None


def _join(files: Sequence[Loaded], resolution: Resolution, options: LldOptions, session: Session) -> Flow[bytes]:
    """lld joins only modules without a ThinLTO summary, so any others are first made into such."""
    kinds = {may_have_thin_summary(file.content) for file in files}
    if kinds == {False}:
        return resolution.joined_bitcode(resolution.loaded)
    is_mixed = len(kinds) > 1
    prepare = thin_modules.as_full_among_full if is_mixed else thin_modules.as_full
    packed = yield from session.gather(_rewritten(prepare, file.content, session) for file in files)
    prepared = list(map(thin_modules.Prepared.unpack, packed))
    names = [f"{file.path}({file.member})" if file.member else file.path for file in files]
    link = thin_modules.Link(is_mixed, options.makes_library, options.is_on("gc-sections"))
    thin_modules.check_joinable(names, prepared, link)
    plain = (each.bitcode for each in prepared)
    loaded = [item._replace(content=next(plain)) if item.is_bitcode else item for item in resolution.loaded]
    joined = resolution.joined_bitcode(loaded)
    return (yield from _rewritten(thin_modules.put_thin_structors_last, joined, session)) if is_mixed else joined


def _linker_symbols(file: Loaded, session: Session) -> Flow[LinkerSymbols]:
    table = read_linker_symbols(file.content)
    table = table or read_linker_symbols((yield from _rewritten(reading.rewrite, file.content, session)))
    if table is None:
        raise HandOver(f"the symbols of {file.member or file.path} cannot be read")
    return table


def _rewritten(rewrite: Callable[[bytes], bytes], bitcode: bytes, session: Session) -> Promise[bytes]:
    return session.cached_call(Task(partial(rewrite, bitcode), "read", JOINED, len(bitcode)))
