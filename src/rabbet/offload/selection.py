"""A link with objects that carry IR: lld chooses the files, and then links again with one object in the place of those.

It is the way of Rabbet's LTO, but the constructors stay where they were. Each such object leaves a small one behind,
which only lists them.
"""

import os
from collections.abc import Mapping, Sequence
from functools import partial

from rabbet.linker.lto.options import Effect, LldOptions, read_options
from rabbet.linker.lto.resolution import Loaded, Resolution
from rabbet.linker.lto.second_link import make_rule
from rabbet.llvm.context import Context
from rabbet.llvm.values import Linkage
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.objects import has_unlinked_device_code, unit_in, units_in_file
from rabbet.offload.transform.host_objects import detach_from_object
from rabbet.offload.units import Unit
from rabbet.system import archives, elf
from rabbet.system.errors import HandOver
from rabbet.system.files import read_file, write_file
from rabbet.system.relocatable import Relocatable
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

_EXPORTING = ("dynamic-list", "export-dynamic-symbol", "export-dynamic-symbol-list", "undefined-glob", "defsym")
_NAMING = ("u", "undefined", "e", "entry", "init", "fini")
_RUN_AT_START_OR_END = (".init_array", ".fini_array", ".preinit_array", ".ctors", ".dtors")
_OF_THE_RUNTIMES = (".nv", "__nv", ".hip")
# GNU ld keeps a section for its `__start_` symbol, and that is all that refers to the list of kernels.
KEEP_ENTRIES = "-znostart-stop-gc"

_Symbols = tuple[set[str], set[str]]
"""Those that a module defines, and those that it needs."""


class Selection:
    """Raises HandOver if the link cannot be repeated with other objects.

    `arguments` are lld's, without an output. Among them are the hosts of `sources`, as files with those paths.
    """

    def __init__(self, arguments: Sequence[str], sources: Mapping[str, Unit], scratch: str, session: Session) -> None:
        self._session, self._options, self._sources = session, read_options(arguments), sources
        self._resolution = Resolution(session.toolchain, self._options, scratch)
        self._loaded = self._resolution.loaded
        found = (sources.get(item.path) or unit_in(item.name, item.content) for item in self._loaded)
        self._units = {at: unit for at, unit in enumerate(found) if unit}
        self._natives = {at: item for at, item in enumerate(self._loaded) if at not in self._units}
        self._lists: dict[int, bytes] = {}
        for item in self._natives.values() if self._units else ():
            if has_unlinked_device_code(item.content):
                raise HandOver(f"{item.name} has device code that is not linked yet, and no IR of Rabbet's")
        if len(self._units) > 1 and self._options.values("wrap"):
            raise HandOver("the linker's --wrap would miss calls between the objects, which are joined")
        if self._options.values("exclude-libs") and any(self._loaded[at].member for at in self._units):
            raise HandOver("--exclude-libs would not know the members of an archive, once they are joined")

    @property
    def chosen(self) -> list[Unit]:
        return list(self._units.values())

    @property
    def makes_library(self) -> bool:
        return self._options.makes_library

    def take_units(self) -> Flow[list[Unit]]:
        """The chosen ones without their constructors, and the device code that they need from archives."""
        tasks, earlier = [], set[str]()
        for at, item in enumerate(self._loaded):
            if unit := self._units.get(at):
                tag = digest(unit.host, at).hex()[:16]
                call = partial(detach_from_object, unit.host, tag, set(earlier))
                tasks.append(Task(call, "read", unit.name, takes_toolchain=True))
            elif tasks and not item.is_bitcode:
                earlier |= _symbols_of_object(item)[0]
        detached = dict(zip(self._units, (yield from self._session.gather(tasks)), strict=True))
        for at, host in detached.items():
            self._lists[at] = host.lists
            self._check_sections(at, host.sections)
        units = [self._units[at]._replace(host=host.bitcode) for at, host in detached.items()]
        return units + (yield from self._wanted_by_devices())

    def external_uses(self, *, is_sure: bool) -> ExternalUses:
        """What the rest of the link may do with the units' symbols. The user may be sure that the program is whole."""
        options, has_bitcode = self._options, any(item.is_bitcode for item in self._natives.values())
        if options.makes_library or has_bitcode or (_exports_symbols(options) and not is_sure):
            return ExternalUses(whole_program=False)
        defined, undefined = set[str](), set(options.values(*_NAMING, "wrap"))
        undefined |= {f"__wrap_{name}" for name in options.values("wrap")}
        for own, needed in map(_symbols_of_object, self._natives.values()):
            defined, undefined = defined | own, undefined | needed
        for path in self._resolution.opened:
            if not archives.is_archive(path) and elf.is_shared_library(library := read_file(path)):
                defined.update(elf.exported_names(library))
                undefined.update(elf.imported_names(library))
        return ExternalUses(whole_program=True, defined=frozenset(defined), undefined=frozenset(undefined))

    def arguments_with(self, joined: bytes) -> list[str]:
        """For lld, without an output."""
        first, loaded = min(self._units), []
        for at, item in enumerate(self._loaded):
            loaded += [Loaded("offloaded.o", None, joined)] if at == first else []
            if content := self._lists.get(at, item.content):
                loaded.append(item._replace(content=content))
        kept = LldOptions(option for option in self._options.all if option.name != "dependency-file")
        spelled = kept.spelled(Effect.REPORTS_OUTPUT, Effect.REPORTS_RESOLUTION)
        # The optimizer may have deleted what a version script names.
        flags = [KEEP_ENTRIES, *spelled, "--undefined-version"]
        return self._resolution.in_response_file(self._resolution.listing(loaded, flags))

    def write_dependencies(self, output: str) -> None:
        """If the link asks for them. lld's own would name our scratch files."""
        for path in self._options.values("dependency-file")[-1:]:
            opened = [self._sources[each].name if each in self._sources else each for each in self._resolution.opened]
            write_file(path, make_rule(output, opened))

    def _check_sections(self, at: int, sections: set[str]) -> None:
        """A table that files add to keeps its order, unless a unit moves ahead of a native object that has a part."""
        passed = (item for place, item in self._natives.items() if min(self._units) < place < at)
        theirs = {section.name for item in passed for section in elf.section_table(item.content)}
        for name in sorted(sections):
            if name.startswith(_RUN_AT_START_OR_END) or (name in theirs and not name.startswith(_OF_THE_RUNTIMES)):
                raise HandOver(f"what {self._units[at].name} puts in the section {name} would change its place")

    def _wanted_by_devices(self) -> Flow[list[Unit]]:
        """The host need not refer to a member that has only device functions."""
        linked = [unit for unit in self.chosen if unit.is_relocatable]
        libraries = filter(archives.is_archive, self._resolution.opened) if linked else ()
        spare = [
            unit for path in libraries for unit in units_in_file(path) if unit.is_relocatable and unit not in linked
        ]
        if not spare:
            return []
        reading = (Task(partial(_symbols_of_devices, unit), "read", unit.name) for unit in (*linked, *spare))
        symbols = yield from self._session.gather(reading)
        taken = list(range(len(linked)))
        while True:
            defined, needed = (set[str]().union(*(symbols[at][side] for at in taken)) for side in range(2))
            wanted = (at for at, (own, _) in enumerate(symbols) if at not in taken and own & (needed - defined))
            if (at := next(wanted, None)) is None:
                return [spare[at - len(linked)]._replace(host=b"") for at in taken[len(linked) :]]
            taken.append(at)


def _exports_symbols(options: LldOptions) -> bool:
    return options.is_on("export-dynamic", "E") or bool(options.values(*_EXPORTING))


def _symbols_of_object(item: Loaded) -> _Symbols:
    names = [(os.fsdecode(name), is_defined) for name, is_defined in Relocatable(item.content).global_names()]
    return {name for name, is_defined in names if is_defined}, {name for name, is_defined in names if not is_defined}


def _symbols_of_devices(unit: Unit) -> _Symbols:
    with Context() as context:
        symbols = [symbol for bitcode in unit.devices.values() for symbol in context.read_bitcode(bitcode).globals()]
        defined = {each.name for each in symbols if not each.is_declaration and each.linkage not in Linkage.LOCAL}
        return defined, {each.name for each in symbols if each.is_declaration and each.linkage == Linkage.EXTERNAL}
