"""The graph of a module whose parts will be optimized: who uses whom, and what may be imported."""

from collections import Counter
from collections.abc import Mapping

from rabbet.cutter.model import ANCHOR, CallGraph, Import, Node, Role
from rabbet.cutter.survey.references import References
from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.module import USED_LISTS, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Visibility

_CODE_BYTES_PER_STEP, _DATA_BYTES_PER_STEP = 512, 32
# C++ and Rust mark far more functions inline than C does, and define each somewhere.
_MANGLED = ("_Z", "_R")


def build_call_graph(
    ties: Ties, planned: Mapping[Global, str], references: Mapping[str, References], inflation: int
) -> CallGraph:
    """Also ties what must be inlined, but cannot be imported, to its callers."""
    module = ties.module
    aliasees = {planned[alias]: planned[alias.base] for alias in _transparent_aliases(ties)}
    references = {name: _seen_through(found, aliasees) for name, found in references.items()}
    use_counts, load_counts = Counter[str](), Counter[str]()
    for found in references.values():
        for name, count in found.uses.items():
            use_counts[name] += count
        if found.loads:
            load_counts.update(found.loads)
    marked_used = {member for name in USED_LISTS for member in module.used_list(name)}
    only_read = (ties.by_name[name] for name, count in sorted(load_counts.items()) if count == use_counts[name])
    never_written = [
        variable
        for variable in only_read
        if variable not in marked_used and variable not in ties.tied
        if not (variable.is_externally_initialized or variable.is_thread_local or variable.section)
    ]
    for variable in never_written:
        variable.mark_constant()
    policies = _import_policies(ties, planned, {name for found in references.values() for name in found.forced})

    graph = {ANCHOR: Node({}, (), 0, Role.ROOT, Import.NEVER, False, False)}
    for symbol, name in planned.items():
        linkage, policy, (uses, looped, *_, steps) = symbol.linkage, policies[symbol], references[name]
        if body := ties.bodies.get(symbol):
            # The size in bitcode moves with the tool that wrote it, so it counts only for long, straight code.
            steps = max(steps, (1 << (body.size // inflation).bit_length()) // _CODE_BYTES_PER_STEP)
        else:
            steps = 0 if policy is Import.NEVER else module.size_of(symbol.value_type) // _DATA_BYTES_PER_STEP
        is_used_once = linkage in Linkage.LOCAL and use_counts.get(name) == 1
        merges = bool(body) and is_used_once and not Function(symbol).has_attribute("noinline")
        role = _role(linkage, symbol in marked_used)
        graph[name] = Node(uses, looped, steps, role, policy, bool(body), merges)
    return CallGraph(graph, list(aliasees), [planned[variable] for variable in never_written])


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


def _import_policies(ties: Ties, planned: Mapping[Global, str], forced: set[str]) -> dict[Global, Import]:
    policies = {
        symbol: _inlining(Function(symbol), name, name in forced) if symbol in ties.bodies else _folding(symbol)
        for symbol, name in planned.items()
    }
    interposable = _interposable(ties.module, planned)
    # One of C's `inline` functions may have no other definition, so its callers must be able to inline it.
    only_copies = {s for s in ties.immobile if s in ties.bodies and s.linkage == Linkage.AVAILABLE_EXTERNALLY}
    always = [symbol for symbol, policy in policies.items() if policy is Import.ALWAYS or symbol in only_copies]
    # Tying one to its callers forbids copying those, and they may be always inlined themselves.
    while stuck := {symbol for symbol in always if symbol in ties.immobile or symbol in interposable}:
        for symbol in filter(stuck.__contains__, always):
            ties.tie([symbol, *ties.users(symbol)], f"'{planned[symbol]}' must be inlined, and cannot be copied")
        always = [symbol for symbol in always if symbol not in stuck]
    return policies | dict.fromkeys(interposable | ties.immobile, Import.NEVER)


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


def _folding(symbol: Global) -> Import:
    is_known = symbol.is_constant_variable and symbol.linkage != Linkage.APPENDING
    return Import.IF_FAIRLY_SMALL if is_known else Import.NEVER


def _inlining(function: Function, name: str, is_forced: bool) -> Import:
    if is_forced or function.has_attribute("alwaysinline"):
        return Import.ALWAYS
    if function.has_attribute("noinline") or function.value_type.is_variadic:
        return Import.NEVER
    if function.has_attribute("cold") or function.has_attribute("noreturn"):
        return Import.IF_TINY
    if not function.has_attribute("inlinehint"):
        return Import.IF_SMALL
    return Import.IF_FAIRLY_SMALL if name.startswith(_MANGLED) else Import.UNLESS_HUGE
