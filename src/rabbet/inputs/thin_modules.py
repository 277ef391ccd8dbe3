"""Joining ThinLTO's modules into one, where that changes nothing.

lld keeps a module with a ThinLTO summary out of the joined module, and says nothing. So the summary must go. lld would
also have put such modules after the joined one, which decides the order of constructors. Their entries are therefore
marked, by a priority that no program uses, and moved to the end once the modules are joined.
"""

import json
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

from rabbet.inputs.module_flags import disagreements, notable_flags
from rabbet.inputs.sections import FUNCTION, kind_of_member
from rabbet.llvm.assembler import ModuleAssembly, study_assembly
from rabbet.llvm.assembly import named_symbols
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.bitstream import may_have_thin_summary
from rabbet.llvm.library_calls import may_be_added
from rabbet.llvm.module import STRUCTOR_LISTS, UNORDERED_SECTIONS, USED, Module
from rabbet.llvm.reading import locally_bound_functions, read_module
from rabbet.llvm.values import Global, Kind, Linkage
from rabbet.system.errors import HandOver, ModuleError

_MARK = 1 << 30
_ALONE = "in a section of its own"


class Link(NamedTuple):
    """The facts about a link that decide whether its thin modules may be joined."""

    has_full_modules: bool
    makes_library: bool
    collects_sections: bool


class Prepared(NamedTuple):
    """A module without its summary, and what decides whether it may join others."""

    obstacle: str
    is_pie: bool
    binds_locally: bool
    """It has exported functions that are `dso_local`, which they would be for the other modules too."""
    flags: dict[str, str]
    versions: dict[str, str]
    """The `.symver` statements that choose among a library's symbols."""
    sections: dict[str, list[str]]
    """The kind of each member."""
    structor_lists: list[str]
    bitcode: bytes

    def pack(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + self.bitcode

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        facts, _, bitcode = packed.partition(b"\n")
        return cls._make([*json.loads(facts), bitcode])


def as_full(bitcode: bytes, marked: bool = False) -> bytes:
    """Gives a packed `Prepared`. This runs in a worker."""
    with Context() as context:
        try:
            module = read_module(context, bitcode)
        except ModuleError as error:
            return Prepared(str(error), False, False, {}, {}, {}, [], b"").pack()
        facts = describe(module, study_assembly(module, bitcode), bool(locally_bound_functions(bitcode)))
        # Thin and full objects disagree on this, and it means nothing without summaries.
        module.zero_flag("EnableSplitLTOUnit")
        if may_have_thin_summary(bitcode):
            _give_structors_a_section(module)
        if marked:
            _rewrite_structors(module, lambda priority: priority | _MARK)
        return facts._replace(bitcode=module.to_bitcode()).pack()


def describe(module: Module, assembly: ModuleAssembly, binds_locally: bool) -> Prepared:
    """Without its bitcode. The module may be lazy."""
    symbols = {symbol.name: symbol for symbol in module.globals()}
    return Prepared(
        obstacle=_obstacle(symbols, assembly),
        is_pie=bool(module.flag("PIE Level")),
        binds_locally=binds_locally,
        flags=notable_flags(module),
        versions={name: text for name, text in assembly.whole.versioned if not _is_defined(name, symbols)},
        sections=_named_sections(module),
        structor_lists=[name for name in STRUCTOR_LISTS if name in symbols],
        bitcode=b"",
    )


def as_full_among_full(bitcode: bytes) -> bytes:
    return as_full(bitcode, marked=may_have_thin_summary(bitcode))


def put_thin_structors_last(joined: bytes) -> bytes:
    with Context() as context:
        module = context.read_bitcode(joined)
        _rewrite_structors(module, lambda priority: priority & ~_MARK)
        return module.to_bitcode()


def check_joinable(names: Sequence[str], modules: Sequence[Prepared], link: Link) -> None:
    """Raises HandOver if one module would come to govern another, as it cannot in ThinLTO."""
    for name, module in zip(names, modules, strict=True):
        if module.obstacle and (len(modules) > 1 or not module.bitcode):
            raise HandOver(f"{name} must stay an object of its own: {module.obstacle}")
        if module.versions != modules[0].versions:
            raise HandOver(f"{names[0]} and {name} choose different versions of symbols")
        if link.makes_library and module.is_pie != modules[0].is_pie:
            raise HandOver(f"only one of {names[0]} and {name} is compiled for an executable")
        if link.makes_library and module.binds_locally and len(modules) > 1:
            raise HandOver(f"{name} has -fno-semantic-interposition, which would govern other objects' references too")
    if differing := disagreements(names, [module.flags for module in modules]):
        raise HandOver(min(differing.values()))
    listed = tuple(prefix for module in modules for name in module.structor_lists for prefix in STRUCTOR_LISTS[name])
    for section in sorted({section for module in modules for section in module.sections}):
        holders = [module.sections[section] for module in modules if section in module.sections]
        if section.startswith(listed) or not _keeps_its_members(holders, link):
            raise HandOver(f"joining thin objects could change the members of section '{section}', or their order")


def _keeps_its_members(holders: Sequence[Sequence[str]], link: Link) -> bool:
    """LLVM's linker keeps variables in order, but not functions. An object has one section for each kind of member."""
    kinds = [kind for members in holders for kind in members]
    if len(holders) == 1:
        return kinds.count(FUNCTION) <= 1
    is_uniform = len(set(kinds)) == 1 and FUNCTION not in kinds
    return is_uniform and not link.has_full_modules and (_ALONE in kinds or not link.collects_sections)


def _named_sections(module: Module) -> dict[str, list[str]]:
    retained, sections = set(module.used_list(USED)), dict[str, list[str]]()
    for symbol in (*module.functions(), *module.variables()):
        # No program sees the order of debug info, such as the `.debug_gdb_scripts` of rustc.
        section = "" if symbol.is_declaration else symbol.section
        if section and section not in UNORDERED_SECTIONS and not section.startswith(".debug_"):
            is_alone = symbol.kind == Kind.VARIABLE and (symbol in retained or symbol.comdat)
            sections.setdefault(section, []).append(_ALONE if is_alone else kind_of_member(symbol))
    return sections


def _obstacle(symbols: dict[str, Global], assembly: ModuleAssembly) -> str:
    """Joining renames locals behind the back of whatever knows them by name, and lets them capture others' names."""
    text = assembly.whole
    if assembly.opaque or assembly.entangled or assembly.lingering:
        return f"its assembly text has `{assembly.opaque or text.unread or assembly.lingering}`"
    if named := text.defined | text.weakened | text.sections - UNORDERED_SECTIONS:
        return f"its assembly text defines or changes '{min(named)}'"
    mentioned = {symbol for word in text.mentioned for symbol in named_symbols(word, symbols)}
    for name, symbol in symbols.items():
        if symbol.linkage in Linkage.LOCAL and (symbol in mentioned or may_be_added(name)):
            return f"assembly text or code generation may know its local '{name}' by name"
    if assembly.relocated:
        return f"only its metadata names '{min(assembly.relocated)}'"
    return ""


def _is_defined(name: str, symbols: dict[str, Global]) -> bool:
    return any(not symbol.is_declaration for symbol in named_symbols(name, symbols))


def _give_structors_a_section(module: Module) -> None:
    """Entries without a key share one section, and so would run ahead of an earlier module's entries with a key."""
    for table in module.find_all(STRUCTOR_LISTS):
        rows = [row.elements() for row in table.initializer.elements()]
        if any(key.is_null for *_, key in rows):
            own = module.add_variable("structors.key", module.zero_byte(), Linkage.INTERNAL)
            module.set_rows(table, [[*entry, own if key.is_null else key] for *entry, key in rows])


def _rewrite_structors(module: Module, new_priority: Callable[[int], int]) -> None:
    """Marked entries go last."""
    for table in module.find_all(STRUCTOR_LISTS):
        rows = sorted((row.elements() for row in table.initializer.elements()), key=lambda row: row[0].integer & _MARK)
        module.set_rows(table, [[first.with_integer(new_priority(first.integer)), *rest] for first, *rest in rows])
