"""Link-time optimization, with our compiler in the place of lld's.

lld resolves the symbols and joins the bitcode that it chose. We build that one module in parts, and lld links again,
from a list of the very objects that it chose the first time. A second free choice could differ: an archive's member
stays in the program, constructors and all, even if the optimizer has since deleted the call that brought it in.
"""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from rabbet import archives, elf
from rabbet.arguments import expand_response_files
from rabbet.builder import stand_ins
from rabbet.builder.lto_backend import lto_backend
from rabbet.builder.lto_options import Effect, LinkOptions, Option, read_options
from rabbet.builder.precedence import patch_objects
from rabbet.builder.resolution import Loaded, Resolution, bitcode_in
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import Level
from rabbet.errors import HandOver, RabbetError
from rabbet.files import is_plain_file, write_file
from rabbet.inputs import thin_modules
from rabbet.inputs.sources import NamedModule
from rabbet.llvm import reading
from rabbet.llvm.bitstream import may_have_thin_summary
from rabbet.llvm.linker_symbols import LinkerSymbols, read_linker_symbols
from rabbet.toolchain.tools import ToolRun
from rabbet.workers.task import Task

JOINED = "the joined bitcode"

Compile = Callable[[NamedModule, LibraryBackend], Sequence[bytes | bytearray]]


class NativeLink:
    """The second link."""

    def __init__(self, resolution: Resolution, options: LinkOptions, arguments: list[str], scratch: str) -> None:
        self.arguments = resolution.in_response_file(arguments)
        """For lld, without an output."""
        self._options, self._scratch = options, scratch
        self._opened, self._reports = resolution.opened, resolution.reports()

    def finish(self, run: ToolRun, output: str) -> ToolRun:
        """Write the reports that go into files, and give what both links have said. All are in the user's terms."""
        if not run.status:
            for path in self._options.values("dependency-file")[-1:]:
                # lld's own would name our scratch files, and none of the bitcode.
                write_file(path, _make_rule(output, self._opened))
            for path in filter(is_plain_file, self._options.values("Map", "print-gc-sections", "print-symbol-order")):
                with open(path, "rb") as report:
                    write_file(path, self.in_users_terms(report.read()))
        second = os.fsdecode(self.in_users_terms(os.fsencode(run.messages)))
        said = (
            text.strip() for both in (self._reports.messages, second) for text in re.split(r"\n(?=ld\.lld: )", both)
        )
        messages = "\n".join(filter(None, dict.fromkeys(said)))
        return ToolRun(run.status, self._reports.output + self.in_users_terms(run.output), messages)

    def in_users_terms(self, report: bytes) -> bytes:
        scratch = re.escape(os.fsencode(self._scratch))
        return stand_ins.without_suffixes(re.sub(rb"%s/file-\d+/|\./\./" % scratch, b"", report))


def without_bitcode(
    arguments: Sequence[str], scratch: str, work: CachedPool, compile_: Compile, level: Level
) -> NativeLink | None:
    """An equivalent link of native objects alone, or None if the original is one. Raises HandOver if it is lld's to do.

    `arguments` are lld's, without an output. `level` holds unless they name another.
    """
    options = read_options(_expanded(arguments))
    backend = lto_backend(options, level)
    resolution = Resolution(work.pool.toolchain, options, scratch)
    modules = [item for item in resolution.loaded if item.is_bitcode]
    if not modules:
        return None
    prevailing = resolution.prevailing()
    compiled = compile_(NamedModule(JOINED, _join(resolution, options, work)), backend)

    tables = _linker_symbols(modules, work)
    known = {os.fsdecode(name) for table in tables for name in table.names_in_ir()}
    resolution.check_late_members({name for code in compiled for name in elf.undefined_names(bytes(code))} - known)
    remaining = iter(tables)
    # The compiled code comes from no archive, so `--exclude-libs` would not know it.
    excluded = (names for item, names in zip(modules, prevailing, strict=True) if _is_excluded(item, options))
    codes, compiled = patch_objects(
        [next(remaining) if item.is_bitcode else item.content for item in resolution.loaded],
        compiled,
        set().union(*prevailing),
        set[bytes]().union(*excluded),
    )
    native = (item for item in resolution.loaded if not item.is_bitcode)
    patched = [item._replace(content=code) for item, code in zip(native, codes, strict=True)]
    paths = [resolution.write("lto.o", bytes(elf.with_relocatable_stack_maps(code))) for code in compiled]
    listing = resolution.listing(patched, _for_second_link(options, resolution, compiled), paths)
    return NativeLink(resolution, options, listing, scratch)


def bitcode_size(arguments: Sequence[str]) -> int:
    """Of the files and archives that these arguments of clang's or lld's name, also by `-l`."""
    words = [word for argument in arguments for word in (argument.split(",") if argument[:4] == "-Wl," else [argument])]
    directories = [
        word[2:] or following for word, following in itertools.pairwise([*words, ""]) if word.startswith("-L")
    ]
    libraries = [word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a" for word in words if word.startswith("-l")]
    size = 0
    for path in filter(
        os.path.isfile, {*words, *itertools.starmap(os.path.join, itertools.product(directories, libraries))}
    ):
        with suppress(OSError, ValueError), open(path, "rb") as file:
            contents = [m.content for m in archives.read_members(path)] if archives.is_archive(path) else [file.read()]
            size += sum(len(bitcode_in(content)) for content in contents)
    return size


def _expanded(arguments: Sequence[str]) -> list[str]:
    for path in (argument[1:] for argument in arguments if argument.startswith("@")):
        if not os.path.isfile(path):
            raise HandOver(f"the response file '{path}' may not bear a second reading")
    try:
        return expand_response_files(arguments)
    except RabbetError as error:
        raise HandOver(str(error)) from None


def _join(resolution: Resolution, options: LinkOptions, work: CachedPool) -> bytes:
    modules = [item for item in resolution.loaded if item.is_bitcode]
    kinds = {may_have_thin_summary(item.content) for item in modules}
    if kinds == {False}:
        return resolution.joined_bitcode(resolution.loaded)
    is_mixed = len(kinds) > 1
    prepare = thin_modules.as_full_among_full if is_mixed else thin_modules.as_full
    prepared = list(map(thin_modules.Prepared.unpack, _through_cache(prepare, [m.content for m in modules], work)))
    names = [f"{item.path}({item.member})" if item.member else item.path for item in modules]
    link = thin_modules.Link(is_mixed, options.makes_library, options.is_on("gc-sections"))
    thin_modules.check_joinable(names, prepared, link)
    plain = (each.bitcode for each in prepared)
    loaded = [item._replace(content=next(plain)) if item.is_bitcode else item for item in resolution.loaded]
    joined = resolution.joined_bitcode(loaded)
    return _through_cache(thin_modules.put_thin_structors_last, [joined], work)[0] if is_mixed else joined


def _linker_symbols(modules: Sequence[Loaded], work: CachedPool) -> list[LinkerSymbols]:
    tables = []
    for item in modules:
        table = read_linker_symbols(item.content)
        table = table or read_linker_symbols(_through_cache(reading.rewrite, [item.content], work)[0])
        if table is None:
            raise HandOver(f"the symbols of {item.member or item.path} cannot be read")
        tables.append(table)
    return tables


def _is_excluded(item: Loaded, options: LinkOptions) -> bool:
    """As in lld's `excludeLibs`."""
    libraries = {name for value in options.values("exclude-libs") for name in re.split("[,:]", value)}
    return item.member is not None and not libraries.isdisjoint(("ALL", os.path.basename(item.path)))


def _for_second_link(options: LinkOptions, resolution: Resolution, compiled: Sequence[bytes | bytearray]) -> list[str]:
    def adapted(option: Option) -> Option:
        if option.name == "symbol-ordering-file":
            with open(option.value, "rb") as file:
                listing = resolution.write(option.value, stand_ins.in_promoted_names(file.read(), compiled))
            return option._replace(words=(f"--symbol-ordering-file={listing}",))
        return option._replace(words=()) if option.name == "dependency-file" else option

    # The first link has checked the version script, whose symbols the optimizer may since have deleted.
    return [*LinkOptions(map(adapted, options.all)).spelled(Effect.REPORTS_OUTPUT), "--undefined-version"]


def _make_rule(target: str, prerequisites: Sequence[str]) -> bytes:
    first, *others = (re.sub(r"[ #]", r"\\\g<0>", path).replace("$", "$$") for path in (target, *prerequisites))
    rules = [" \\\n ".join([f"{first}:", *others]), *(f"{path}:" for path in others)]
    return os.fsencode("\n\n".join(rules) + "\n")


def _through_cache(call: Callable[[bytes], bytes], bitcodes: Sequence[bytes], work: CachedPool) -> list[bytes]:
    results = list(bitcodes)
    for at, bitcode in enumerate(bitcodes):
        task = Task(partial(call, bitcode), "read", JOINED, len(bitcode))
        work.submit(work.key(call.__name__, bitcode), task, partial(results.__setitem__, at))
    work.pool.drain()
    return results
