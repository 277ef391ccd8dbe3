"""The graph of a module whose parts will be optimized: who uses whom, and what may be imported.

It is plain data, made from two kinds of facts. A definition's traits are read from the module's frame, and its
references from its body. So after an edit to a body, only that body needs to be read again.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from rabbet.cutter.model import ANCHOR, Import, Node, Role, Survey, Tie
from rabbet.cutter.source_locations import with_locations_by_users
from rabbet.cutter.survey.references import References
from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.module import USED_LISTS, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Visibility

_DATA_BYTES_PER_STEP = 32
# C++ and Rust mark far more functions inline than C does, and define each somewhere.
_MANGLED = ("_Z", "_R")


class Traits(NamedTuple):
    """What the graph needs to know of a definition, besides its references."""

    role: Role
    imported: Import
    is_function: bool
    may_merge: bool
    """A local function that may be inlined."""
    may_be_constant: bool
    """A local variable that is one if nothing writes it."""
    is_fixed: bool
    """A copy of it in another part would be wrong."""
    data_steps: int


class GraphFacts(NamedTuple):
    """All that the graph is made from."""

    traits: dict[str, Traits]
    aliasees: dict[str, str]
    """For the aliases that other parts see through."""
    references: dict[str, References]


def graph_facts(ties: Ties, planned: Mapping[Global, str], references: dict[str, References]) -> GraphFacts:
    module = ties.module
    marked_used = {member for name in USED_LISTS for member in module.used_list(name)}
    fixed = _interposable(module, planned) | ties.immobile.keys()
    traits = {}
    for symbol, name in planned.items():
        linkage, is_fixed = symbol.linkage, symbol in fixed
        role, is_local = _role(linkage, symbol in marked_used), linkage in Linkage.LOCAL
        if symbol in ties.bodies:
            function = Function(symbol)
            may_merge = is_local and not function.has_attribute("noinline")
            traits[name] = Traits(role, _inlining(function, name), True, may_merge, False, is_fixed, 0)
        elif symbol.kind == Kind.VARIABLE:
            is_known = symbol.is_constant_variable and linkage != Linkage.APPENDING
            is_plain = is_local and not is_known and symbol not in marked_used and is_ordinary(symbol, ties)
            steps = module.size_of(symbol.value_type) // _DATA_BYTES_PER_STEP if is_known or is_plain else 0
            imported = Import.IF_FAIRLY_SMALL if is_known else Import.NEVER
            traits[name] = Traits(role, imported, False, False, is_plain, is_fixed, steps)
        else:
            traits[name] = Traits(role, Import.NEVER, False, False, False, is_fixed, 0)
    return GraphFacts(traits, {planned[alias]: planned[alias.base] for alias in _transparent_aliases(ties)}, references)


def with_call_graph(survey: Survey, facts: GraphFacts) -> Survey:
    traits, aliasees, references = facts
    if aliasees:
        references = {name: _seen_through(found, aliasees) for name, found in references.items()}
    use_counts, load_counts, forced = dict.fromkeys(traits, 0), Counter[str](), set[str]()
    for found in references.values():
        for name, count in found.uses.items():
            use_counts[name] += count
        if found.loads or found.forced:
            load_counts.update(found.loads)
            forced.update(found.forced)
    never_written = sorted(
        n for n, loads in load_counts.items() if loads == use_counts[n] and traits[n].may_be_constant
    )
    policies = dict.fromkeys(never_written, Import.IF_FAIRLY_SMALL)
    policies |= {name: Import.ALWAYS for name in forced if traits[name].is_function}
    ties, fixed = _tie_to_callers(facts, policies)
    policies |= dict.fromkeys(fixed, Import.NEVER)

    graph = {ANCHOR: Node({}, (), 0, Role.ROOT, Import.NEVER, False, False)}
    for name, (role, imported, is_function, may_merge, _, _, data_steps) in traits.items():
        (uses, looped, _, _, declared, written, steps), policy = references[name], policies.get(name, imported)
        if not is_function:
            steps = 0 if policy is Import.NEVER else data_steps
        merges = may_merge and use_counts[name] == 1
        graph[name] = Node(uses, looped, steps, role, policy, is_function, merges, declared, written)
    fixups = survey.fixups._replace(transparent_aliases=list(aliasees), never_written=never_written)
    return with_locations_by_users(survey._replace(graph=graph, ties=[*survey.ties, *ties], fixups=fixups), graph)


def _tie_to_callers(facts: GraphFacts, policies: Mapping[str, Import]) -> tuple[list[Tie], set[str]]:
    """The ties of what must be inlined but cannot be copied; and all that cannot be copied then."""
    fixed = {name for name, traits in facts.traits.items() if traits.is_fixed}
    # One of C's `inline` functions may have no other definition, so its callers must be able to inline it.
    always = [
        name
        for name, traits in facts.traits.items()
        if traits.is_function
        and (policies.get(name, traits.imported) is Import.ALWAYS or (traits.is_fixed and traits.role is Role.COPY))
    ]
    ties: list[Tie] = []
    # Tying one to its callers forbids copying those, and they may be always inlined themselves.
    while stuck := {name: [name] for name in always if name in fixed}:
        for user in facts.traits:
            for name in stuck.keys() & facts.references[user].uses:
                stuck[name].append(user)
        for name, members in stuck.items():
            ties.append(Tie(tuple(dict.fromkeys(members)), f"'{name}' must be inlined, and cannot be copied"))
            fixed.update(members)
        always = [name for name in always if name not in stuck]
    return ties, fixed


def is_ordinary(variable: Global, ties: Ties) -> bool:
    return not (
        variable in ties.tied or variable.is_externally_initialized or variable.is_thread_local or variable.section
    )


def _transparent_aliases(ties: Ties) -> list[Global]:
    """Those that the optimizer would replace with the function that they stand for, as with C++ constructors."""
    is_executable = ties.module.flag("PIE Level")

    def binds_here(symbol: Global) -> bool:
        return symbol.linkage == Linkage.EXTERNAL and bool(is_executable or symbol.visibility != Visibility.DEFAULT)

    aliases = (symbol for symbol in ties.module.aliases_and_ifuncs() if symbol.kind == Kind.ALIAS)
    return [
        alias
        for alias in aliases
        if alias.initializer in ties.bodies
        and all(binds_here(s) and s not in ties.immobile for s in (alias, alias.base))
    ]


def _seen_through(found: References, aliasees: Mapping[str, str]) -> References:
    def renamed(names: list[str]) -> list[str]:
        return [aliasees.get(name, name) for name in names]

    if aliasees.keys().isdisjoint(found.uses):
        return found
    uses = Counter[str]()
    for name, count in found.uses.items():
        uses[aliasees.get(name, name)] += count
    return found._replace(uses=dict(uses), looped=renamed(found.looped), forced=renamed(found.forced))


def _interposable(module: Module, planned: Mapping[Global, str]) -> set[Global]:
    """The definitions that the linker or the loader may replace with different ones."""
    found = {symbol for symbol in planned if symbol.linkage in Linkage.INTERPOSABLE}
    if (flag := module.flag("SemanticInterposition")) and flag.integer:
        found.update(s for s in planned if s.linkage not in Linkage.LOCAL and s.visibility == Visibility.DEFAULT)
    return found


def _role(linkage: int, is_marked_used: bool) -> Role:
    if is_marked_used or linkage not in Linkage.DROPPABLE:
        return Role.ROOT
    return Role.COPY if linkage == Linkage.AVAILABLE_EXTERNALLY else Role.ON_DEMAND


def _inlining(function: Function, name: str) -> Import:
    if function.has_attribute("alwaysinline"):
        return Import.ALWAYS
    if function.has_attribute("noinline") or function.value_type.is_variadic:
        return Import.NEVER
    if function.has_attribute("cold") or function.has_attribute("noreturn"):
        return Import.IF_TINY
    if not function.has_attribute("inlinehint"):
        return Import.IF_SMALL
    return Import.IF_FAIRLY_SMALL if name.startswith(_MANGLED) else Import.UNLESS_HUGE
