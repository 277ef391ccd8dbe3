"""From a surveyed module to its summary: its parts, and what each defines and uses.

Each function that can wait is a lazy part, with whatever the cutter has tied to it. All else is the eager part.
"""

import itertools
from collections import Counter
from collections.abc import Iterator

from rabbet import arch
from rabbet.cutter.extract.hollow_module import Renaming
from rabbet.cutter.model import ANCHOR, Survey, SurveyedSymbol, is_users
from rabbet.cutter.plan.runs import tied_groups
from rabbet.cutter.survey.ties import Ties
from rabbet.jit.protocol.summary import EAGER, Binding, Declaration, Definition, ModuleSummary, PartSummary, object_name
from rabbet.jit.worker.eager_functions import BodyFacts, able_to_wait, comdat_name
from rabbet.jit.worker.escapes import may_escape
from rabbet.jit.worker.label_tables import is_label_table
from rabbet.jit.worker.part_codegen import STYLE, CutRecipe
from rabbet.llvm.assembly import read_assembly
from rabbet.llvm.library_calls import library_calls_here
from rabbet.llvm.module import STRUCTOR_LISTS, UNEMITTED_SECTION, UNORDERED_SECTIONS
from rabbet.llvm.reading import layout_of
from rabbet.llvm.shapes import Describer
from rabbet.llvm.values import Function, Global, Kind, Linkage, Visibility

# A cut takes time in proportion to what it is cut from. So parts are cut from shards, and only shards from the module.
_SHARD_PARTS, _SHARD_COST = 64, 96 << 10
# JITLink would write every byte of larger data, where the dynamic loader maps zeroed pages.
_LARGEST_PLAIN_DATA = 8 << 20
_FUNCTION_AND_TABLE = 2
_BINDINGS = {
    Linkage.EXTERNAL: Binding.STRONG,
    Linkage.COMMON: Binding.COMMON,
    **dict.fromkeys((Linkage.LINKONCE, Linkage.WEAK), Binding.WEAK),
    **dict.fromkeys((Linkage.LINKONCE_ODR, Linkage.WEAK_ODR), Binding.EQUIVALENT),
    **dict.fromkeys(Linkage.LOCAL, Binding.LOCAL),
}
_PLAIN_METADATA = ("llvm.experimental.noalias.scope.decl", "llvm.experimental.constrained.")
_STRUCTOR_SECTIONS = tuple(prefix for prefixes in STRUCTOR_LISTS.values() for prefix in prefixes)


class Summarizer:
    """Sorts one module's symbols into parts, and describes them."""

    def __init__(self, survey: Survey, ties: Ties, facts: BodyFacts, *, is_unit: bool) -> None:
        self._holders = facts.holders
        self._comdats: list[str] = []
        self._survey, self._ties, self._module = survey, ties, ties.module
        if not self._module.data_layout:
            self._module.data_layout = layout_of(self._module.triple)
        self._describer = Describer(self._module) if is_unit else None
        self._label_tables = self._find_label_tables()
        """Each is copied into the part of its function, which can then wait like any other."""
        self._groups = self._group(able_to_wait(ties, facts, self._label_tables.values(), is_unit=is_unit))
        self._names = {symbol: object_name(name) for symbol, name in ties.names.items()}
        self._parts: dict[int, int] = {}
        for part, group in enumerate(self._groups):
            for member in group:
                if member.name != ANCHOR:
                    symbol = ties.by_name[member.name]
                    self._parts[symbol], self._names[symbol] = part, object_name(member.name_in_parts(STYLE.suffix))
        self._assembly = ties.assembly.whole
        self._versions = dict(_versions(survey.fixups.shared_assembly))

    def summarize(self) -> tuple[ModuleSummary, CutRecipe]:
        ties, survey = self._ties, self._survey
        functions = [Global(symbol) for symbol, part in self._parts.items() if part and symbol in ties.bodies]
        definitions = self._definitions({function: number for number, function in enumerate(functions)})
        users = self._users()
        uses, imports = self._references(users, definitions)
        operands = self._operands(users)
        shards = list(self._shards([part for part in range(EAGER + 1, len(self._groups)) if part not in operands]))
        shard_of = {part: number for number, shard in enumerate(shards) for part in shard}
        user_counts = Counter({self._parts[s]: len(parts) for s, parts in users.items() if s in self._parts})
        stub_counts = Counter(self._parts[function] for function in functions)
        first_stubs = [0, *itertools.accumulate(stub_counts[part] for part in range(len(self._groups)))]
        parts = [
            PartSummary(
                [member.name_in_parts(STYLE.suffix) for member in group],
                uses[part],
                user_counts[part],
                range(first_stubs[part], first_stubs[part + 1]),
                shard_of.get(part),
                operands.get(part),
            )
            for part, group in enumerate(self._groups)
        ]
        symbols = [symbol for symbol in survey.symbols if symbol.name not in self._label_tables]
        promotions = {s.name: s.name_in_parts(STYLE.suffix) for s in symbols if s.promoted}
        sections = frozenset(ties.sections) - UNORDERED_SECTIONS
        named = self._assembly.mentioned - self._assembly.defined - {self._names[Global(s)] for s in self._parts}
        own_libcalls = ((name, definitions[name]) for name in sorted(library_calls_here().intersection(definitions)))
        libcalls = [name for name, own in own_libcalls if own.part == EAGER and own.binding.may_be_overridden]
        table = self._module.variable("llvm.global_ctors")
        constructors = table.initializer.globals_within() if table and not table.is_declaration else []
        summary = ModuleSummary(
            parts=parts,
            stubs=[self._names[function] for function in functions],
            definitions=definitions,
            imports=imports,
            internals=frozenset(ties.names[s] for s in ties.definitions if s.linkage in Linkage.LOCAL),
            constructors=[self._names[symbol] for symbol in constructors],
            has_structors=bool(self._module.find_all(STRUCTOR_LISTS))
            or any(s.startswith(_STRUCTOR_SECTIONS) for s in sections),
            may_use=[*libcalls, *sorted(named)],
            sections=sections,
            comdats=self._comdats,
            needs_loader=bool(sections) or not self._is_plain_data(definitions),
            reads_files=bool(survey.reads_files),
            kept_whole=survey.kept_whole,
            plain_names={versioned: plain for plain, versioned in self._versions.items()},
            escaping=self._escaping(),
        )
        planned = [symbol.name for symbol in symbols]
        return summary, CutRecipe(planned, Renaming(survey.has_unnamed, promotions), survey.fixups, shards)

    def _escaping(self) -> frozenset[str] | None:
        # Forks have read the bodies of a large module.
        if not self._describer or not all(Function(body).is_materialized for body in self._ties.bodies):
            return None
        return frozenset(self._names[symbol] for symbol in self._holders if may_escape(symbol))

    def _find_label_tables(self) -> dict[str, int]:
        """By name, with the only function that uses each."""
        pairs = (tie.members for tie in self._survey.ties if len(tie.members) == _FUNCTION_AND_TABLE)
        found = {}
        for function, table in (map(self._ties.by_name.get, pair) for pair in pairs):
            if (
                function in self._ties.bodies
                and table
                and is_label_table(table)
                and self._holders.get(table) == {function}
            ):
                found[self._ties.names[table]] = function or 0
        tied = Counter(member for tie in self._survey.ties for member in tie.members) if found else Counter()
        return {name: function for name, function in found.items() if tied[name] == 1}

    def _group(self, able: set[Global]) -> list[list[SurveyedSymbol]]:
        """The symbols of each part, the eager one first."""
        by_name, groups = self._ties.by_name, list[list[SurveyedSymbol]]([[]])
        for tied in tied_groups(self._survey):
            own = [s for s in tied if s.name == ANCHOR or by_name[s.name].linkage != Linkage.AVAILABLE_EXTERNALLY]
            own = [symbol for symbol in own if symbol.name not in self._label_tables]
            can_wait = own and all(by_name.get(symbol.name) in able for symbol in own)
            if can_wait and (comdat := comdat_name(self._ties, [by_name[s.name] for s in own])) is not None:
                groups.append(own)
                if comdat:
                    self._comdats.append(comdat)
            else:
                groups[EAGER] += own
        return groups

    def _shards(self, parts: list[int]) -> Iterator[list[int]]:
        shard, cost = [], 0
        for part in parts:
            shard.append(part)
            cost += sum(symbol.cost for symbol in self._groups[part])
            if len(shard) == _SHARD_PARTS or cost > _SHARD_COST or part == parts[-1]:
                yield shard
                shard, cost = [], 0

    def _definitions(self, stubs: dict[Global, int]) -> dict[str, Definition]:
        aliased = {alias.base for alias in self._module.aliases_and_ifuncs() if alias.kind == Kind.ALIAS}
        definitions = {}
        for symbol, part in zip(map(Global, self._parts), self._parts.values(), strict=True):
            name, linkage = self._names[symbol], symbol.linkage
            is_promoted = name.endswith(STYLE.suffix)
            if linkage in _BINDINGS and is_users(name) and (is_promoted or linkage not in Linkage.LOCAL):
                base = symbol if symbol in self._ties.bodies else symbol.base
                binding = Binding.LOCAL if is_promoted else _BINDINGS[linkage]
                visibility = Visibility.HIDDEN if is_promoted else symbol.visibility
                found = Definition(part, binding, visibility, stubs.get(base) if part else None)
                definitions[name] = self._in_detail(symbol, base, found, aliased) if self._describer else found
        for name in sorted(self._assembly.defined & self._assembly.exported - definitions.keys()):
            declared = self._ties.by_name.get(name)
            type_ = self._describer.describe(declared) if self._describer and declared else None
            definitions[name] = Definition(EAGER, Binding.STRONG, Visibility.DEFAULT, None, type_)
        return definitions

    def _in_detail(self, symbol: Global, base: Global, definition: Definition, aliased: set[Global]) -> Definition:
        """With what `rabbet.JIT` needs to resolve the symbol, and to convert its values."""
        assert self._describer
        type_ = None if definition.binding is Binding.LOCAL else self._describer.describe(symbol)
        is_variable = symbol.kind == Kind.VARIABLE
        has_room = base in self._ties.bodies and base not in aliased and not Function(base).has_prologue_data
        # The function's own padding takes the place of ours, and only ours has room ahead of the entry.
        if has_room and "patchable-function-prefix" in arch.host_stubs().ROOM_FOR_A_JUMP:
            has_room = not Function(base).string_attribute("patchable-function-entry")
        return Definition(
            *definition[:4],
            type_,
            size=self._module.size_of(symbol.value_type) if is_variable else 0,
            alignment=symbol.alignment if is_variable else 0,
            is_function=symbol.value_type.is_function,
            is_thread_local=bool(symbol.is_thread_local),
            is_constant=base.is_constant_variable,
            is_in_comdat=base.may_be_deduplicated,
            is_ifunc=symbol.kind == Kind.IFUNC,
            is_redirectable=has_room or definition.stub is not None,
        )

    def _users(self) -> dict[Global, set[int]]:
        """For each symbol that is used, the parts that use it."""
        unemitted = set(self._ties.sections.get(UNEMITTED_SECTION, ()))
        parts = {symbol: part for symbol, part in self._parts.items() if symbol not in unemitted}
        return {symbol: {parts[h] for h in holders if h in parts} for symbol, holders in self._holders.items()}

    def _operands(self, users: dict[Global, set[int]]) -> dict[int, list[str]]:
        """For each part whose function can be borrowed, which is quicker than a cut: the symbols that it uses."""
        if self._module.has_debug_info or self._module.named_metadata("llvm.dbg.cu") or self._versions:
            return {}
        singles = ((part, group[0]) for part, group in enumerate(self._groups) if part and len(group) == 1)
        by_name = self._ties.by_name
        operands: dict[int, list[str]] = {p: [] for p, s in singles if not Function(by_name[s.name]).has_prologue_data}
        for function in self._label_tables.values():
            operands.pop(self._parts[function], None)
        for symbol, parts in users.items():
            name = self._names[symbol] if self._names[symbol].endswith(STYLE.suffix) else self._ties.names[symbol]
            # A metadata argument may refer to a symbol without being on its use list.
            is_opaque = name.startswith("llvm.") and symbol.kind == Kind.FUNCTION and symbol.value_type.takes_metadata
            for part in filter(operands.__contains__, parts):
                if is_opaque and not name.startswith(_PLAIN_METADATA):
                    del operands[part]
                else:
                    operands[part].append(name)
        return operands

    def _references(
        self, users: dict[Global, set[int]], definitions: dict[str, Definition]
    ) -> tuple[list[list[str]], dict[str, Declaration]]:
        """The names that each part uses, and the module's imports."""
        uses: list[list[str]] = [[] for _ in self._groups]
        imports = {}
        for symbol, parts in users.items():
            name = self._names[symbol]
            # What the module defines but does not list in `definitions` is local to the eager part's object.
            is_private = name not in definitions and (symbol in self._parts or name in self._assembly.defined)
            if is_private or not is_users(name) or self._ties.names[symbol] in self._label_tables:
                continue
            name = self._versions.get(name, name)
            for part in parts:
                uses[part].append(name)
            if parts and name not in definitions:
                type_ = self._describer.describe(symbol) if self._describer else None
                is_weak = symbol.linkage == Linkage.EXTERNAL_WEAK or name in self._assembly.exported
                imports[name] = Declaration(is_weak, symbol.visibility, bool(symbol.is_thread_local), type_)
        # Code generation may add a call of a versioned name to any part.
        for name in sorted(set(self._versions.values()) - imports.keys()):
            imports[name] = Declaration(is_weak=True)
            uses[EAGER].append(name)
        return uses, imports

    def _is_plain_data(self, definitions: dict[str, Definition]) -> bool:
        members = [self._ties.by_name[symbol.name] for symbol in self._groups[EAGER] if symbol.name != ANCHOR]
        if self._module.assembly or any(map(self._module.variable, STRUCTOR_LISTS)):
            return False
        if sum(definition.size for definition in definitions.values()) > _LARGEST_PLAIN_DATA:
            return False
        return all(member.base.kind == Kind.VARIABLE and not member.is_thread_local for member in members)


def _versions(assembly: str) -> Iterator[tuple[str, str]]:
    """For each `.symver` of an import, the plain name and the one that objects have."""
    for name, statement in read_assembly(assembly).versioned:
        yield name, statement.split(",")[1].strip().strip('"').replace("@@@", "@")
