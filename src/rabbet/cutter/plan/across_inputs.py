"""Planning LTO without joining the inputs. No LLVM here.

Each input is planned and cut alone, so that an edit costs only the input that it is in. What they need to know of each
other is little, and comes from their outlines:

- Which of its definitions others use. All that neither they nor native code can reach is dead.
- Which of those are small enough to inline. Each is cut out as a snippet: a module that holds only it, and the small
  locals that it uses. A part is then its own cutout of one input, joined with the snippets that it imports.
- Which of its scalar variables no living code writes. Each part that loads one is told its value.

The first two go into an input's demands. They decide what of it is compiled, but not which part that goes into.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rabbet.cutter.model import Graph, Import, Node, PartPlan, Plan, Role, Scalar, Survey
from rabbet.cutter.plan.call_trees import library_plan
from rabbet.cutter.plan.inlining import LikelyInlined, steps_of
from rabbet.cutter.plan.moving import User, choose_moved, sole_callers
from rabbet.cutter.plan.runs import tied_groups
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.cutter.source_locations import set_locations_apart


class Importable(NamedTuple):
    """What the inliner would make of a small definition, with the locals that come along."""

    size: int
    policy: int
    is_function: bool
    uses: dict[str, int]
    """The symbols that are not locals, and how often."""
    looped: list[str]


class Outline(NamedTuple):
    """What the whole link must know of one input."""

    roots: list[str]
    """The definitions that stay although nothing uses them, such as the list of constructors."""
    uses: dict[str, list[str]]
    declared: dict[str, list[str]]
    """For each definition, the input's other definitions that it needs; and the symbols of other files."""
    written: dict[str, Collection[str]]
    """For each definition, the variables that it may write, locals aside."""
    scalars: dict[str, Scalar]
    importable: dict[str, Importable]
    counted: dict[str, dict[str, int]]
    """If functions may move: for each definition, how often it uses each symbol that is not a local."""


class Demands(NamedTuple):
    """What the link asks of one input's definitions."""

    visible: list[str]
    """To native code, or to the loader."""
    used: list[str]
    """By other inputs."""
    snippets: list[str]
    moved: list[str]
    """The snippets that are nothing else."""


class CutoutRoles(NamedTuple):
    """What becomes of the definitions in one part's own cutout, and what the cutout needs."""

    internal: list[str]
    hidden: list[str]
    optional: list[str]
    """Under their names in parts: those that trimming may drop."""
    defined: list[str]
    """Those that are not locals, copies included."""
    copies: list[str]
    uses: list[str]
    """The symbols that are not locals, and that it does not hold."""
    looped: list[str]


def outline_of(
    survey: Survey, prevailing: Collection[str], scalars: dict[str, Scalar], *, may_move: bool = False
) -> Outline:
    graph, likely = _graph_of(survey), LikelyInlined(_graph_of(survey))
    groups = [[symbol.name for symbol in group] for group in tied_groups(survey) if len(group) > 1]
    tied = {name for group in groups for name in group}
    uses, declared = dict[str, list[str]](), dict[str, list[str]]()
    for name, node in graph.items():
        if node.role is not Role.COPY or name in tied or name in likely.small_for_loops:
            uses[name], declared[name] = list(node.uses), list(node.declared)
        if node.role is Role.COPY:
            declared.setdefault(name, []).append(name)
    for first, *others in groups:
        uses[first] += others
        for name in others:
            uses[name].append(first)
    # Most definitions are strings, which lead nowhere.
    leading = {name for name in graph if uses.get(name) or declared.get(name)}

    def could_move(name: str) -> bool:
        node = graph[name]
        return may_move and node.is_function and node.imported > Import.IF_TINY and name not in tied

    def counted(name: str) -> dict[str, int]:
        """Only a function's use may be the one call."""
        counts = _uses_beyond_locals([name], graph, prevailing)[0]
        return counts if graph[name].is_function else dict.fromkeys(counts, 2)

    return Outline(
        [name for name, node in graph.items() if node.role is Role.ROOT and name not in prevailing],
        {name: kept for name, used in uses.items() if (kept := list(filter(leading.__contains__, used)))},
        {name: used for name, used in declared.items() if used},
        {name: node.written for name, node in graph.items() if node.written},
        scalars,
        {
            name: _importable(name, graph, likely, prevailing)
            for name in graph
            if name in prevailing and (name in likely.small_for_loops or could_move(name))
        },
        {name: counts for name in (graph if may_move else ()) if (counts := counted(name))},
    )


class LinkPlan:
    """What lives, and what is imported, in a whole link."""

    def __init__(self, outlines: Sequence[Outline], owners: Mapping[str, int], visible: Collection[str]) -> None:
        """`owners` has the input of each prevailing definition."""
        used, living = _reach_across_inputs(outlines, owners, visible)
        self.constants = _never_written(outlines, living, visible)
        candidates = {name: found for outline in outlines for name, found in outline.importable.items()}
        sizes = {name: found.size for name, found in candidates.items() if found.is_function}
        callers = sole_callers(_counted_uses(outlines, living), sizes.keys() - visible)
        self.moved = choose_moved(callers, sizes, owners)
        for name, (at, caller) in callers.items():
            if name in self.moved:
                candidates[name] = candidates[name]._replace(policy=Import.ALWAYS)
            elif at == owners[name] == owners.get(caller) and caller in candidates:
                # A wrapper is small only until its callee is inlined, which importing the wrapper would prevent.
                candidates[caller] = candidates[caller]._replace(size=candidates[caller].size + sizes[name])
        self._likely = LikelyInlined({name: _as_node(found, candidates) for name, found in candidates.items()})
        self.snippets: dict[str, Importable] = {}
        pending = list(used)
        while pending:
            if (name := pending.pop()) in self._likely.small_for_loops and name not in self.snippets:
                self.snippets[name] = candidates[name]
                used.update(candidates[name].uses)
                pending += candidates[name].uses
        self.demands = [Demands([], [], [], []) for _ in outlines]
        for field, names in enumerate((visible, used, self.snippets, self.moved)):
            for name in sorted(owners.keys() & names):
                self.demands[owners[name]][field].append(name)

    def imports_of(self, cutout: CutoutRoles) -> list[str]:
        uses = dict.fromkeys(filter(self.snippets.__contains__, cutout.uses), 1)
        user = Node(uses, set(cutout.looped), 0, Role.ROOT, Import.NEVER, is_function=True, merges_with_caller=False)
        return sorted(self._likely.reached_from([user]).keys() - cutout.defined)


def plan_input(
    survey: Survey, prevailing: Collection[str], demands: Demands, sizes: PartSizes, suffix: str
) -> tuple[Plan, list[CutoutRoles]]:
    """The input's own cutouts, followed by its snippets; and the roles in the former."""
    graph, symbols = _graph_of(survey), {symbol.name: symbol for symbol in survey.symbols}
    likely = LikelyInlined(graph)
    snippets = [_snippet(name, graph, likely, prevailing) for name in demands.snippets]
    in_snippets = {used for names in snippets for name in names for used in graph[name].uses}
    visible = set(demands.visible)
    wanted = {*visible, *demands.used, *(name for name in in_snippets if graph[name].role is not Role.COPY)}
    wanted.difference_update(demands.moved)
    roots = [name for name, node in graph.items() if node.role is Role.ROOT and name not in prevailing]
    roots += graph.keys() & wanted
    resolved = _for_any_program(graph, prevailing, likely) if sizes.shares_parts else _for_one_program(graph, roots)
    plan = library_plan(survey._replace(graph=resolved), sizes, roots)
    plan = [
        share._replace(symbols=[s._replace(shared=s.shared or s.name in wanted) for s in share.symbols])
        for share in set_locations_apart(plan, survey)
    ]

    def roles_in(share: PartPlan) -> CutoutRoles:
        held = [symbol.name for symbol in (*share.symbols, *share.imports)]
        unseen = [s for s in share.symbols if s.name in prevailing and s.name not in visible]
        locals_ = (s for s in share.symbols if s.promoted and graph[s.name].role is Role.ON_DEMAND)
        uses, looped = _uses_beyond_locals(held, graph, prevailing)
        defined = [name for name in held if not symbols[name].promoted]
        return CutoutRoles(
            internal=[symbol.name for symbol in unseen if not symbol.shared],
            hidden=[symbol.name for symbol in unseen if symbol.shared],
            optional=[symbol.name_in_parts(suffix) for symbol in (*unseen, *locals_) if symbol.shared],
            defined=defined,
            copies=[symbol.name for symbol in share.imports if not symbol.promoted],
            uses=sorted(uses.keys() - defined),
            looped=looped,
        )

    return [*plan, *(PartPlan([], [symbols[name] for name in names]) for names in snippets)], list(map(roles_in, plan))


def _graph_of(survey: Survey) -> Graph:
    assert survey.graph is not None
    return survey.graph


def _for_any_program(graph: Graph, prevailing: Collection[str], likely: LikelyInlined) -> Graph:
    """What other inputs may want is a root only if this one has no use for it. Otherwise it is placed like a local."""
    counts = Counter[str]()
    for node in graph.values():
        counts.update(node.uses)
    reached = set[str]()

    def reach(pending: list[str]) -> None:
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                if graph[name].role is not Role.COPY or name in likely.small_for_loops:
                    pending += graph[name].uses

    reach([name for name, node in graph.items() if node.role is Role.ROOT and name not in prevailing])
    resolved = dict(graph)
    # Those that nothing uses come first, so that the others are roots only in a circle of their own.
    for name in sorted((name for name in graph if name in prevailing), key=lambda name: counts[name] > 0):
        node, is_root = graph[name], name not in reached
        merges = not is_root and node.is_function and counts[name] == 1 and node.imported is not Import.NEVER
        resolved[name] = node._replace(role=Role.ROOT if is_root else Role.ON_DEMAND, merges_with_caller=merges)
        reach([name])
    return resolved


def _for_one_program(graph: Graph, roots: Collection[str]) -> Graph:
    """What no other input wants is placed like a local, and only living code counts among its users."""
    counts, living = Counter[str](), set(roots)
    for name in (pending := list(living)):
        counts.update(graph[name].uses)
        pending += (new := graph[name].uses.keys() - living)
        living.update(new)
    resolved = {name: graph[name]._replace(role=Role.ROOT, merges_with_caller=False) for name in roots}
    for name in graph.keys() - resolved.keys():
        node = graph[name]
        merges = node.is_function and counts[name] == 1 and node.imported is not Import.NEVER
        resolved[name] = (
            node if node.role is Role.COPY else node._replace(role=Role.ON_DEMAND, merges_with_caller=merges)
        )
    return {name: resolved[name] for name in graph}


def _snippet(name: str, graph: Graph, likely: LikelyInlined, prevailing: Collection[str]) -> list[str]:
    """The definition, and the small locals and copies that it reaches."""
    members = {name: None}
    for member in (pending := [name]):
        for used in graph[member].uses if graph[member].is_function else ():
            if used in likely.small and used not in prevailing and used not in members:
                members[used] = None
                pending.append(used)
    return list(members)


def _importable(name: str, graph: Graph, likely: LikelyInlined, prevailing: Collection[str]) -> Importable:
    node = graph[name]
    uses, looped = _uses_beyond_locals(_snippet(name, graph, likely, prevailing), graph, prevailing)
    return Importable(likely.grown[name], node.imported, node.is_function, uses, looped)


def _uses_beyond_locals(
    names: Iterable[str], graph: Graph, prevailing: Collection[str]
) -> tuple[dict[str, int], list[str]]:
    uses, looped = Counter[str](), set[str]()
    for node in map(graph.__getitem__, names):
        uses.update(node.declared)
        uses.update({name: n for name, n in node.uses.items() if name in prevailing or graph[name].role is Role.COPY})
        looped.update(node.looped)
    return dict(sorted(uses.items())), sorted(looped & uses.keys())


def _as_node(found: Importable, candidates: Mapping[str, Importable]) -> Node:
    uses = {name: count for name, count in found.uses.items() if name in candidates}
    calls = sum(count for name, count in uses.items() if candidates[name].is_function) if found.is_function else 0
    steps = steps_of(found.size, calls)
    return Node(uses, found.looped, steps, Role.ROOT, Import(found.policy), found.is_function, merges_with_caller=False)


def _counted_uses(outlines: Sequence[Outline], living: Sequence[set[str]]) -> Iterator[tuple[User, dict[str, int]]]:
    for at, (outline, alive) in enumerate(zip(outlines, living, strict=True)):
        yield from (((at, user), counts) for user, counts in outline.counted.items() if user in alive)


def _never_written(
    outlines: Sequence[Outline], living: Sequence[set[str]], visible: Collection[str]
) -> dict[str, Scalar]:
    written = set(visible)
    for outline, alive in zip(outlines, living, strict=True):
        written.update(*(names for writer, names in outline.written.items() if writer in alive))
    return {name: start for outline in outlines for name, start in outline.scalars.items() if name not in written}


def _reach_across_inputs(
    outlines: Sequence[Outline], owners: Mapping[str, int], visible: Collection[str]
) -> tuple[set[str], list[set[str]]]:
    """The symbols that living code refers to, and its own input does not define; and what lives in each input."""
    used: set[str] = set()
    living: list[set[str]] = [set() for _ in outlines]
    pending = [(at, outline.roots) for at, outline in enumerate(outlines)]
    pending += [(owners[name], [name]) for name in visible]
    while pending:
        at, names = pending.pop()
        (_, uses, declared, *_), alive = outlines[at], living[at]
        for name in names:
            if name not in alive:
                alive.add(name)
                if name in uses:
                    pending.append((at, uses[name]))
                if name in declared and not used.issuperset(declared[name]):
                    pending += [(owners[new], [new]) for new in declared[name] if new not in used and new in owners]
                    used.update(declared[name])
    return used, living
