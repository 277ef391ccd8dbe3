"""Planning parts that are each optimized alone, yet come out much as the whole would. No LLVM here.

Most of what the optimizer does across functions is inlining, and it inlines two kinds of callee: small ones, and
local ones that are called once. So:

- A small definition is imported, as `available_externally`, by every part that reaches it. If it is local or
  linkonce, it has no place of its own, and belongs to the first of those parts.
- A local that is called once follows its caller. These trees are kept whole, unless they are so large that one more
  call cannot matter.
- The trees are divided into runs of neighbours, whose boundaries an edit rarely moves.

A symbol that no other part uses keeps its linkage, and one that nothing reaches is in no part.
"""

from collections.abc import Callable, Iterable, Iterator

from rabbet.cutter.model import Graph, PartPlan, Plan, Role, Survey, SurveyedSymbol
from rabbet.cutter.plan.inlining import LikelyInlined
from rabbet.cutter.plan.runs import stable_runs, tied_groups
from rabbet.cutter.plan.sizes import DEFAULT_SIZES, PartSizes

# Below this cost, a part spends more time on its imports than on itself.
_IMPORT_OVERHEAD = 4 << 10
# Each further part optimizes its imports again, so these parts are larger than those that are only compiled.
_PART_SCALE = 1.5
# Small local functions are a fifth or a quarter of a program in C, and half of one in C++.
_FEW_IMPORTS = 1 / 3


def call_plan(survey: Survey, sizes: PartSizes = DEFAULT_SIZES, overhead: int = 0) -> Plan:
    planner = _Planner(survey, sizes.largest_tree)

    def limit_for(total: int) -> int:
        limit = sizes.limit(total, max(overhead, _IMPORT_OVERHEAD), _PART_SCALE)
        if limit == sizes.largest and planner.share_of_small_functions() < _FEW_IMPORTS:
            return min(limit, max(sizes.for_quick_edits, overhead))
        return limit

    return planner.plan(limit_for)


def library_plan(survey: Survey, sizes: PartSizes, wanted: Iterable[str]) -> Plan:
    """For only what `wanted` reaches. Each definition has the place that it would have if all were wanted.

    So two programs that want different things of one module still have most of its parts in common.
    """
    planner = _Planner(survey, sizes.largest_tree)
    whole, live = planner.plan(lambda _: sizes.in_a_link), planner.reachable(wanted)
    shared = {symbol.name for share in whole for symbol in share.symbols if symbol.shared}
    placed = [kept for share in whole if (kept := [symbol for symbol in share.symbols if symbol.name in live])]
    return planner.complete(placed, shared)


class _Planner:
    """The call graph of a survey, and the questions that `call_plan` asks of it."""

    def __init__(self, survey: Survey, largest_tree: int) -> None:
        assert survey.graph is not None
        self._graph: Graph = survey.graph
        self._largest_tree = largest_tree
        self._symbols = {symbol.name: symbol for symbol in survey.symbols}
        self._groups = {symbol.name: group for group in tied_groups(survey) for symbol in group}
        self._likely = LikelyInlined(self._graph)
        self._small, self._small_for_loops = self._likely.small, self._likely.small_for_loops
        self._live = self.reachable(name for name, node in self._graph.items() if node.role is Role.ROOT)
        self._floating = {name for name in self._live if self._has_no_place(name)}

    def share_of_small_functions(self) -> float:
        """Of those that have no place of their own, in the cost of all that lives."""
        small = sum(self._symbols[name].steady_cost for name in self._floating if self._graph[name].is_function)
        return small / (sum(self._symbols[name].steady_cost for name in self._live) or 1)

    def plan(self, limit_for: Callable[[int], int]) -> Plan:
        """`limit_for` is given the cost of all, and tells the most that a part should have."""
        trees = self._trees()
        costs = list(map(self._cost, trees))
        runs = stable_runs([tree[0].stable_name for tree in trees], costs, limit_for(sum(costs)))
        return self.complete([[symbol for position in run for symbol in trees[position]] for run in runs], set())

    def _trees(self) -> list[list[SurveyedSymbol]]:
        """All that has a place, in the module's order, with each local that has one user behind that user."""
        leaders = [name for name in self._symbols if self._leader(name) == name and name in self._live]
        children: dict[str, list[str]] = {leader: [] for leader in leaders}
        parents = self._sole_users()
        tops = []
        for leader in leaders:
            if leader in parents:
                children[parents[leader]].append(leader)
            elif leader not in self._floating:
                tops.append(leader)
        return [tree for top in tops for tree in self._grow(top, children)]

    def _cost(self, symbols: Iterable[SurveyedSymbol]) -> int:
        """With the small callees, whose bodies will be inlined."""
        return sum(
            symbol.steady_cost
            + sum(self._symbols[name].steady_cost for name in self._graph[symbol.name].uses if name in self._floating)
            for symbol in symbols
        )

    def complete(self, placed: list[list[SurveyedSymbol]], shared_anyway: set[str]) -> Plan:
        """Add to each part what it imports, and the floating definitions that it is the first to reach."""
        owners = {symbol.name: index for index, symbols in enumerate(placed) for symbol in symbols}
        contents = [self._close([symbol.name for symbol in part], index, owners) for index, part in enumerate(placed)]
        shared = shared_anyway | {
            used
            for index, names in enumerate(contents)
            for name in names
            for used in self._graph[name].uses
            if owners.get(used, index) != index
        }
        order = {name: position for position, name in enumerate(self._symbols)}
        plan = []
        for index, names in enumerate(contents):
            symbols = [self._symbols[name] for name in sorted(names, key=order.__getitem__)]
            own = [
                symbol._replace(shared=symbol.name in shared) for symbol in symbols if owners.get(symbol.name) == index
            ]
            plan.append(PartPlan(own, [symbol for symbol in symbols if owners.get(symbol.name) != index]))
        return plan

    def reachable(self, roots: Iterable[str]) -> set[str]:
        live, pending = set[str](), list(roots)
        while pending:
            if (name := pending.pop()) not in live:
                for member in self._groups[name]:
                    live.add(member.name)
                    if self._may_be_compiled(member.name):
                        pending += self._graph[member.name].uses
        return live

    def _may_be_compiled(self, name: str) -> bool:
        """All but another module's definition that is too large to inline."""
        is_copy = self._graph[name].role is Role.COPY and len(self._groups[name]) == 1
        return not is_copy or name in self._small_for_loops

    def _has_no_place(self, name: str) -> bool:
        role = self._graph[name].role
        return len(self._groups[name]) == 1 and (role is Role.COPY or (role is Role.ON_DEMAND and name in self._small))

    def _leader(self, name: str) -> str:
        return self._groups[name][0].name

    def _sole_users(self) -> dict[str, str]:
        """For each group that only one other uses, directly or through floating definitions, that other."""
        users: dict[str, set[str]] = {}
        for name in self._live:
            leader = self._leader(name)
            if self._graph[name].role is Role.ROOT:
                users.setdefault(leader, set()).add(leader)
            if self._may_be_compiled(name):
                for used in self._graph[name].uses:
                    if (callee := self._leader(used)) != leader:
                        users.setdefault(callee, set()).add(leader)
        sole = {leader: user for leader, (user, *others) in users.items() if not others and user != leader}
        parents = {}
        for leader, user in sole.items():
            while user in self._floating and user in sole:
                user = sole[user]
            if leader not in self._floating and user not in self._floating:
                parents[leader] = user
        return parents

    def _grow(self, top: str, children: dict[str, list[str]]) -> Iterator[list[SurveyedSymbol]]:
        """The tree under `top`, and then the branches that were cut off it."""
        downwards = [top]
        for leader in downwards:
            downwards += children[leader]
        weights: dict[str, int] = {}
        cut_off = {top}
        for leader in reversed(downwards):
            inlined = [child for child in children[leader] if self._merges(child)]
            cut_off.update(set(children[leader]).difference(inlined))
            weights[leader] = self._cost(self._groups[leader]) + sum(weights[child] for child in inlined)
            inlined.sort(key=weights.__getitem__)
            while inlined and weights[leader] > self._largest_tree:
                cut_off.add(inlined[-1])
                weights[leader] -= weights[inlined.pop()]
        pending = [top]
        while pending:
            members = [pending.pop()]
            branches: list[str] = []
            for leader in members:
                for child in children[leader]:
                    (branches if child in cut_off else members).append(child)
            pending += reversed(branches)
            yield [symbol for leader in members for symbol in self._groups[leader]]

    def _merges(self, leader: str) -> bool:
        """Whether it should share its user's part. A variable should too: the optimizer then sees all its uses."""
        node = self._graph[leader]
        return node.merges_with_caller or not node.is_function

    def _close(self, placed: list[str], index: int, owners: dict[str, int]) -> set[str]:
        """All that a part holds. What has no owner yet becomes this part's."""
        imported = self._likely.reached_from(
            map(self._graph.__getitem__, placed), lambda n: owners.get(n, index) == index
        )
        for name in imported:
            if self._graph[name].role is not Role.COPY:
                owners.setdefault(name, index)
        return {*placed, *imported}
