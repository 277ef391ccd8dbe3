"""The executable that `rabbet run` starts. lld links it as it would the built program, with stubs for what can wait.

So the linker's rules are lld's own, and the loader sees to thread-locals, constructors and libraries. A table in it
ends up holding the address of all that the waiting functions refer to, and goes to the server with each first call.
Functions that earlier runs have compiled are linked in.
"""

import os
import re
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.cutter import promoted_names
from rabbet.jit import elf_writer
from rabbet.jit.elf_writer import LOADED, ObjectSection, ObjectSymbol, Relocation, write_object
from rabbet.jit.program.executable_cache import BASE, STAND_IN, STUB_SECTION
from rabbet.jit.program.fallbacks import obstacle_in_link
from rabbet.jit.protocol.summary import EAGER, ITSELF, Binding, Declaration, ModuleSummary
from rabbet.jit.protocol.wire import HOOK
from rabbet.jit.worker.part_codegen import is_quick
from rabbet.linker.driver import Driver, link_with
from rabbet.linker.line import LinkLine
from rabbet.llvm.library_calls import all_library_calls
from rabbet.system import archives, elf
from rabbet.system.errors import RabbetError
from rabbet.system.files import without_percent_signs
from rabbet.system.relocatable import Relocatable
from rabbet.tasks.statistics import Fallback

_RUNTIME = "__rabbet_first_call"
_STUBS, _HOOKS = 1, 3
_HOME, _QUICK = ".rabbet.home", ".quick"
_LINKED_IN_BYTES = 40
_SCRATCH_FILE = r"/rabbet-\w+/\d+\.o$"
# The libraries that libcalls may need must be loaded from the start.
_FLAGS = ("-lm", "-lgcc_s", f"--image-base={BASE:#x}")


class LinkedProgram(NamedTuple):
    """What lld has made."""

    image: bytes
    files: list[str] | None
    """The files that the linker read, or None if the list may be wrong, so that the executable cannot be cached."""


def table_of(summary: ModuleSummary) -> list[str]:
    """The names whose addresses a module has in the table, in order."""
    versioned = (name for name in summary.imports if "@" in name)
    return list(dict.fromkeys([*(name for part in summary.parts[EAGER + 1 :] for name in part.uses), *versioned]))


def eager_object(code: bytes, number: int) -> bytearray:
    """The start of a module's share of the link."""
    return promoted_names.with_module_number(_without_marks(code), number)


def lazy_objects(summary: ModuleSummary, number: int, compiled: Mapping[int, bytes]) -> list[bytearray]:
    """The rest of its share, given the objects of some of its lazy parts."""
    quick = {part: summary.parts[part].stubs[0] for part, code in sorted(compiled.items()) if is_quick(code)}
    stubs = _stub_object(summary, number, compiled.keys() - quick.keys(), list(quick.values()))
    codes = [
        _behind_stub(code, summary.stubs[quick[part]], f"{number}.{quick[part]}") if part in quick else code
        for part, code in sorted(compiled.items())
    ]
    # Optimized code needs no stub, so its references to its own address lead straight to it.
    codes = list(map(_without_marks, codes))
    return [promoted_names.with_module_number(code, number) for code in (*codes, stubs, *_comdat_objects(summary))]


def library_call_object() -> bytes:
    """The end of the table: the address of each libcall, or null where nothing defines it."""
    names = all_library_calls()
    return write_object([_table(names)], [ObjectSymbol(name, is_weak=True) for name in names])


def link_executable(
    name: str, line: LinkLine, library_calls: Collection[str], driver: Driver
) -> LinkedProgram | Fallback:
    """The executable, or why the program cannot run lazily."""
    started = time.time()
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as listing, without_percent_signs(listing.name) as path:
        flags = LinkLine.of_flags((*_FLAGS, f"--dependency-file={path}"))
        try:
            image = bytearray(promoted_names.with_original_names(link_with(driver, line + flags)))
        except RabbetError as error:
            # Code generation may yet drop the use of a missing symbol. If not, the error names the function.
            return Fallback(name, f"it does not link before its code is generated: {str(error).splitlines()[0]}")
        # Open it again, as lld has replaced the file. Each dependency has a rule of its own, quoted as for make.
        with open(listing.name, "rb") as file:
            rules = re.findall(r"(?m)^(.+):$", os.fsdecode(file.read()))
    listed = [re.sub(r"\\([ #])|\$(\$)", r"\1\2", rule) for rule in rules if not re.search(_SCRATCH_FILE, rule)]
    files = list(filter(os.path.exists, listed))
    if obstacle := obstacle_in_link(name, bytes(image), files, library_calls):
        return obstacle
    # Hide the stubs' names, so that a breakpoint on a function waits for its code.
    elf.unname_symbols(image, elf.addresses_of(bytes(image), STUB_SECTION))
    # The server must know where the code will be, and be sure that it has nothing there itself.
    elf.fix_address(image)
    # lld misspells some paths, and does not list a thin archive's members.
    is_known = files == listed and not any(archives.is_thin(path) or os.path.getctime(path) > started for path in files)
    return LinkedProgram(bytes(image), files if is_known else None)


def _behind_stub(code: bytes, name: str, mark: str) -> bytes:
    """Quick code keeps its stub, which is aimed at optimized code once there is any. The stub has the name."""
    file = Relocatable(code)
    for symbol in file.symbols(globals_only=True):
        if symbol.name == HOOK.encode():
            file.undefine(symbol)
        elif symbol.is_defined:
            file.restrict(symbol, elf.HIDDEN)
    for comdat in file.comdats():
        file.disband(comdat)
    renamed = {HOOK: f"{HOOK}.{mark}", name: f"{name}{_QUICK}.{mark}"}
    return elf.with_renamed_symbols(file.to_bytes(), lambda old: renamed.get(old, old))


def _stub_object(summary: ModuleSummary, number: int, compiled: Collection[int], quick: Sequence[int]) -> bytes:
    """`compiled` has the parts that need no stub, and `quick` the stubs whose quick code is linked in."""
    symbols, stubs = {_RUNTIME: ObjectSymbol(_RUNTIME)}, arch.host_stubs()
    table = table_of(summary)
    for name in table:
        found = summary.imports.get(name, Declaration(is_weak=False))
        symbols[name] = ObjectSymbol(name, is_weak=found.is_weak, visibility=found.visibility)
    for name, (part, binding, visibility, stub, *_) in summary.definitions.items():
        if stub is not None and part not in compiled:
            is_weak = binding in (Binding.WEAK, Binding.EQUIVALENT)
            symbols[name] = ObjectSymbol(name, _STUBS, stubs.offset_of(stub), is_weak, visibility, stubs.STUB_BYTES)
    code = stubs.block(len(summary.stubs), STAND_IN.home_data(number + 1))
    call = [Relocation(offset, kind, _RUNTIME, addend) for offset, kind, addend in stubs.HOME_RELOCATIONS]
    section = ObjectSection(STUB_SECTION, LOADED | elf_writer.EXECUTABLE, code, call)
    # Each is a `struct linked_in` of `runtimes/program.c`.
    home, entries, addresses = f"{_HOME}.{number}", bytearray(), []
    symbols[home] = ObjectSymbol(home, _STUBS, 0, visibility=elf.HIDDEN)
    for stub in quick:
        hook, target = f"{HOOK}.{number}.{stub}", f"{summary.stubs[stub]}{_QUICK}.{number}.{stub}"
        symbols |= {hook: ObjectSymbol(hook, _HOOKS, len(entries), visibility=elf.HIDDEN), target: ObjectSymbol(target)}
        addresses += [(len(entries) + 16, home), (len(entries) + 24, target)]
        entries += stubs.offset_of(stub).to_bytes(8, "little").rjust(_LINKED_IN_BYTES, b"\0")
    filling = [Relocation(offset, arch.host().relocations.absolute, name) for offset, name in addresses]
    hooks = ObjectSection("rabbet_quick", LOADED | elf_writer.WRITABLE, bytes(entries), filling)
    return write_object([section, _table(table), hooks], list(symbols.values()))


def _comdat_objects(summary: ModuleSummary) -> Iterator[bytes]:
    """Empty groups for the lazy parts' comdats, so that lld discards later copies as it would in a build."""
    for start in range(0, len(summary.comdats), elf_writer.MOST_SECTIONS):
        names = summary.comdats[start : start + elf_writer.MOST_SECTIONS]
        yield write_object([], [ObjectSymbol(name, is_weak=True) for name in names], names)


def _table(names: Iterable[str]) -> ObjectSection:
    entries = [Relocation(8 * at, arch.host().relocations.absolute, name) for at, name in enumerate(names)]
    return ObjectSection("rabbet_table", LOADED | elf_writer.WRITABLE, bytes(8 * len(entries)), entries)


def _without_marks(code: bytes) -> bytes:
    """With the suffix `ITSELF` cut off its names."""
    mark = ITSELF.encode() + b"\0"
    if mark not in code or not (names := elf.find_section(code, ".strtab")):
        return code
    return code[: names.start] + code[names].replace(mark, b"\0" + mark[1:]) + code[names.stop :]
