"""The executable that `rabbet run` starts. lld links it as it would the built program, with stubs for what can wait.

So the linker's rules are lld's own, and the loader sees to thread-locals, constructors and libraries. A table in it
ends up holding the address of all that the waiting functions refer to, and goes to the server with each first call.
Functions that earlier runs have compiled are linked in, and need no stub.
"""

import os
import re
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from rabbet import arch
from rabbet.jit.elf_writer import EXECUTABLE, LOADED, MOST_SECTIONS, WRITABLE, Relocation, Section, Symbol, write_object
from rabbet.jit.program.executable_cache import BASE, STAND_IN, STUB_SECTION
from rabbet.jit.program.fallbacks import obstacle_in_link
from rabbet.jit.protocol.summary import ITSELF, RESIDENT, Binding, Outline
from rabbet.linker import promoted_names
from rabbet.linker.driver import link_image
from rabbet.linker.line import LinkLine
from rabbet.linker.options import LinkOptions
from rabbet.llvm.library_calls import all_library_calls
from rabbet.system import archives, elf
from rabbet.system.errors import RabbetError
from rabbet.system.files import without_percent_signs
from rabbet.tasks.statistics import Fallback
from rabbet.toolchain.tools import Toolchain

_RUNTIME = "__rabbet_first_call"
_STUBS = 1
_SCRATCH_FILE = r"/rabbet-\w+/\d+\.o$"
# What code generation comes to need must be loaded already.
_FLAGS = ("-lm", "-lgcc_s", f"--image-base={BASE:#x}")


class LinkedProgram(NamedTuple):
    image: bytes
    files: list[str] | None
    """All that the linker read, if that is sure."""


def table_of(outline: Outline) -> list[str]:
    versioned = (name for name in outline.imports if "@" in name)
    return list(dict.fromkeys([*(name for part in outline.parts[RESIDENT + 1 :] for name in part.uses), *versioned]))


def module_objects(outline: Outline, number: int, compiled: Mapping[int, bytes]) -> list[bytearray]:
    """A module's share of the link, given the objects of some of its parts."""
    stubs = _stub_object(outline, number + 1, compiled)
    # A function that is linked in is at its own address.
    codes = [_without_marks(code) for _, code in sorted(compiled.items())]
    return [promoted_names.with_module_number(code, number) for code in (*codes, stubs, *_comdat_objects(outline))]


def library_call_object() -> bytes:
    names = all_library_calls()
    return write_object([_table(names)], [Symbol(name, is_weak=True) for name in names])


def link_executable(
    name: str, line: LinkLine, library_calls: Collection[str], toolchain: Toolchain
) -> LinkedProgram | Fallback:
    """Or why the program cannot run lazily."""
    started = time.time()
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as listing, without_percent_signs(listing.name) as path:
        flags = LinkLine.of_flags((*_FLAGS, f"--dependency-file={path}"))
        try:
            image = bytearray(promoted_names.with_original_names(link_image(line + flags, LinkOptions(), toolchain)))
        except RabbetError as error:
            # Code generation may yet drop the use of a missing symbol. If not, the error names the function.
            return Fallback(name, f"it does not link before its code is generated: {str(error).splitlines()[0]}")
        # lld puts a new file in its place. Each dependency has a rule of its own, quoted as for make.
        with open(listing.name, "rb") as file:
            rules = re.findall(r"(?m)^(.+):$", os.fsdecode(file.read()))
    listed = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", rule) for rule in rules if not re.search(_SCRATCH_FILE, rule)]
    files = list(filter(os.path.exists, listed))
    if obstacle := obstacle_in_link(name, bytes(image), files, library_calls):
        return obstacle
    # A breakpoint on a function is meant for its code.
    elf.unname_symbols(image, elf.addresses_of(bytes(image), STUB_SECTION))
    # The server must know where the code will be, and be sure that it has nothing there itself.
    elf.fix_address(image)
    # lld misspells some paths, and does not list a thin archive's members.
    is_known = files == listed and not any(archives.is_thin(path) or os.path.getctime(path) > started for path in files)
    return LinkedProgram(bytes(image), files if is_known else None)


def _stub_object(outline: Outline, instance: int, compiled: Mapping[int, bytes]) -> bytes:
    symbols, stubs = {_RUNTIME: Symbol(_RUNTIME)}, arch.host_stubs()
    table = table_of(outline)
    for name in table:
        found = outline.imports.get(name)
        symbols[name] = Symbol(name, is_weak=found.is_weak, visibility=found.visibility) if found else Symbol(name)
    for name, (part, binding, visibility, stub, *_) in outline.definitions.items():
        if stub is not None and part not in compiled:
            is_weak = binding in (Binding.WEAK, Binding.EQUIVALENT)
            symbols[name] = Symbol(name, _STUBS, stubs.offset_of(stub), is_weak, visibility, stubs.stub_bytes)
    code = stubs.block(len(outline.stubs), STAND_IN.home_data(instance))
    offset, kind, addend = stubs.home_relocation
    section = Section(STUB_SECTION, LOADED | EXECUTABLE, code, [Relocation(offset, kind, _RUNTIME, addend)])
    return write_object([section, _table(table)], list(symbols.values()))


def _comdat_objects(outline: Outline) -> Iterator[bytes]:
    for start in range(0, len(outline.comdats), MOST_SECTIONS):
        names = outline.comdats[start : start + MOST_SECTIONS]
        yield write_object([], [Symbol(name, is_weak=True) for name in names], names)


def _table(names: Iterable[str]) -> Section:
    entries = [Relocation(8 * at, arch.host().relocations.absolute, name) for at, name in enumerate(names)]
    return Section("rabbet_table", LOADED | WRITABLE, bytes(8 * len(entries)), entries)


def _without_marks(code: bytes) -> bytes:
    mark = ITSELF.encode() + b"\0"
    if mark not in code or not (names := elf.find_section(code, ".strtab")):
        return code
    return code[: names.start] + code[names].replace(mark, b"\0" + mark[1:]) + code[names.stop :]
