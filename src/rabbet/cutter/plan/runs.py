"""Deciding which symbols go into which part. No LLVM here: a survey goes in, and a plan comes out."""

import hashlib
import heapq
import itertools
import operator
from collections.abc import Callable, Sequence

from rabbet.cutter.model import ANCHOR, PartPlan, Plan, Survey, SurveyedSymbol, Tie, is_users
from rabbet.cutter.plan.sizes import DEFAULT_SIZES, PartSizes
from rabbet.system.errors import UsageError

Assign = Callable[[str], int | None]


class _Groups:
    """Symbols that share a part, and the part, if the caller chose one."""

    def __init__(self, survey: Survey, assigned: dict[str, int]) -> None:
        self._symbols = survey.symbols
        self._leaders: dict[str, str] = {}
        # For each group, a member that was assigned a part.
        self._placed_by = {name: name for name in assigned}
        self._assigned = assigned
        for tie in survey.ties:
            for member in tie.members[1:]:
                if not self._unite(tie.members[0], member):
                    raise self._torn(tie, member)
        for first, second in survey.companions:
            self._unite(first, second)

    def listed(self) -> list[tuple[list[SurveyedSymbol], int | None]]:
        groups: dict[str, list[SurveyedSymbol]] = {}
        for symbol in self._symbols:
            groups.setdefault(self._leader(symbol.name), []).append(symbol)
        return [(members, self._part_of(leader)) for leader, members in groups.items()]

    def _leader(self, name: str) -> str:
        leader = name
        while leader in self._leaders:
            leader = self._leaders[leader]
        while name != leader:
            self._leaders[name], name = leader, self._leaders[name]
        return leader

    def _part_of(self, leader: str) -> int | None:
        return self._assigned[self._placed_by[leader]] if leader in self._placed_by else None

    def _unite(self, first: str, second: str) -> bool:
        first, second = self._leader(first), self._leader(second)
        if len({self._part_of(first), self._part_of(second)} - {None}) > 1:
            return False
        if first != second:
            self._leaders[second] = first
            if second in self._placed_by:
                self._placed_by.setdefault(first, self._placed_by[second])
        return True

    def _torn(self, tie: Tie, member: str) -> UsageError:
        ends = (tie.members[0], member)
        first, second = (self._placed_by[self._leader(name)] for name in ends)
        through = ""
        if {first, second} != set(ends):
            named = ["the module's assembly" if name == ANCHOR else f"'{name}'" for name in ends]
            through = f" (through {named[0]} and {named[1]})"
        return UsageError(
            f"cannot put '{first}' in part {self._assigned[first]} and '{second}' in part {self._assigned[second]}: "
            f"they must stay together{through}, because {tie.reason}; assign them the same part, or None"
        )


def balanced_plan(survey: Survey, parts: int, assign: Assign | None = None) -> Plan:
    """Exactly `parts` parts of about equal cost.

    Large groups are placed first, each in the lightest part. The many small ones then fill the parts up in the
    module's order, since neighbours share declarations and debug info.
    """
    members: list[list[SurveyedSymbol]] = [[] for _ in range(parts)]
    loads = [0] * parts

    def place(group: list[SurveyedSymbol], part: int) -> None:
        members[part] += group
        loads[part] += _cost(group)

    large: list[list[SurveyedSymbol]] = []
    small: list[list[SurveyedSymbol]] = []
    large_cost = _cost(survey.symbols) / parts / 8
    for group, part in _Groups(survey, _assignments(survey, parts, assign)).listed():
        if part is not None:
            place(group, part)
        else:
            (large if _cost(group) > large_cost else small).append(group)

    lightest = sorted(zip(loads, range(parts), strict=True))
    for group in sorted(large, key=_cost, reverse=True):
        part = lightest[0][1]
        place(group, part)
        heapq.heapreplace(lightest, (loads[part], part))

    level = _water_level(loads, sum(_cost(group) for group in small))
    filled_at = list(itertools.accumulate(max(level - load, 0) for load in loads))
    part = poured = 0
    for group in small:
        cost = _cost(group)
        while part < parts - 1 and poured + cost / 2 > filled_at[part]:
            part += 1
        place(group, part)
        poured += cost

    order = {symbol.name: position for position, symbol in enumerate(survey.symbols)}
    return [PartPlan(sorted(symbols, key=lambda symbol: order[symbol.name])) for symbols in members]


def stable_plan(survey: Survey, sizes: PartSizes = DEFAULT_SIZES, overhead: int = 0) -> Plan:
    """Runs of neighbouring symbols, with boundaries that an edit rarely moves."""
    groups = tied_groups(survey)
    costs = [sum(symbol.steady_cost for symbol in group) for group in groups]
    runs = stable_runs([group[0].stable_name for group in groups], costs, sizes.limit(sum(costs), overhead))
    return [PartPlan([symbol for position in run for symbol in groups[position]]) for run in runs]


def tied_groups(survey: Survey) -> list[list[SurveyedSymbol]]:
    return [group for group, _ in _Groups(survey, {}).listed()]


def stable_runs(names: Sequence[str], costs: Sequence[int], limit: int) -> list[range]:
    """Divide a sequence into runs that cost at most `limit`, unless one item does.

    Filling runs from the left would let one item's growth shift every later boundary. Instead, a run that is too
    costly is divided before the item whose name has the lowest hash. Where it is divided thus depends on names
    alone, and an edit can only add or remove a boundary near itself.
    """
    ranks = [hashlib.blake2s(name.encode("utf-8", "surrogateescape")).digest() for name in names]
    cost_before = [0, *itertools.accumulate(costs)]

    def fits(start: int, stop: int) -> bool:
        return cost_before[stop] - cost_before[start] <= limit

    def divide(start: int, stop: int) -> list[range]:
        if stop - start <= 1 or fits(start, stop):
            return [range(start, stop)]
        middle = min(range(start + 1, stop), key=ranks.__getitem__)
        left, right = divide(start, middle), divide(middle, stop)
        if fits(left[-1].start, right[0].stop):
            return [*left[:-1], range(left[-1].start, right[0].stop), *right[1:]]
        return left + right

    return divide(0, len(names))


def _assignments(survey: Survey, parts: int, assign: Assign | None) -> dict[str, int]:
    assigned = {}
    for name in (symbol.name for symbol in survey.symbols if is_users(symbol.name)):
        part = assign(name) if assign else None
        if part is None:
            continue
        if not hasattr(part, "__index__") or not 0 <= operator.index(part) < parts:
            raise UsageError(f"assign gave {part!r} for '{name}'; it must give a part from 0 to {parts - 1}, or None")
        assigned[name] = operator.index(part)
    return assigned


def _water_level(loads: Sequence[int], amount: int) -> float:
    """The load that the lighter parts reach when `amount` is poured over all."""
    ascending = sorted(loads)
    totals = itertools.accumulate(ascending)
    return min((total + amount) / count for count, total in enumerate(totals, 1))


def _cost(symbols: Sequence[SurveyedSymbol]) -> int:
    return sum(symbol.cost for symbol in symbols)
