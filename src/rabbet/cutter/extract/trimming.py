"""Taking back, after the optimizer, what the cut did for the sake of other parts.

A local is promoted because another part calls it. If that part then inlines every call, or finds them dead, the whole
module would have lost the function, and all that only it needed, undefined symbols included. So each optimized part
reports what it still uses, and before code generation it drops what no living code does.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rabbet.cutter.extract.binding import bind
from rabbet.cutter.extract.optimizer_hints import restore_constructors
from rabbet.cutter.model import Bindings, Plan, Role, Survey
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Linkage, holder_of_each_use

Needs = dict[str, list[str]]
"""For each of a part's definitions, the symbols that must exist if it does."""

_ALWAYS = ""
"""Stands for the definitions that are kept whoever uses them."""


class Trimming(NamedTuple):
    """What is done to one optimized part just before code generation."""

    unwanted: list[str]
    """Shared for the sake of other parts, which turned out not to need them."""
    bindings: Bindings
    suffix: str


def optional_definitions(survey: Survey, plan: Plan, suffix: str) -> list[list[str]]:
    """For each part, the definitions that only the cut keeps alive. None are known without a call graph."""
    graph = survey.graph
    return [
        [s.name_in_parts(suffix) for s in share.symbols if s.shared and graph[s.name].role is Role.ON_DEMAND]
        if graph
        else []
        for share in plan
    ]


def plan_trimmings(
    optional: Sequence[list[str]], parts: Sequence[Needs], bindings: Bindings, suffix: str
) -> list[Trimming]:
    wanted = _wanted_by_other_parts(optional, parts)
    if len(parts) == 1:
        bindings = Bindings([], [])  # A module of one part is never cut.
    return [
        Trimming(
            [name for name in names if name not in wanted],
            bindings.among({name for needed in needs.values() for name in needed}),
            suffix,
        )
        for names, needs in zip(optional, parts, strict=True)
    ]


def _wanted_by_other_parts(optional: Sequence[list[str]], parts: Sequence[Needs]) -> set[str]:
    owners = {name: index for index, names in enumerate(optional) for name in names}
    wanted = set()
    pending = [(index, _ALWAYS) for index in range(len(parts))]
    living: list[set[str]] = [set() for _ in parts]
    while pending:
        index, user = pending.pop()
        for name in parts[index].get(user, ()):
            owner = owners.get(name, index)
            if owner != index:
                wanted.add(name)
            if name not in living[owner]:
                living[owner].add(name)
                pending.append((owner, name))
    return wanted


def needs_of(module: Module, optional: Collection[str]) -> Needs:
    # The optimizer names the locals that it makes, and another part may have a symbol of that name.
    names = {s: f"\0{at}" if s.linkage in Linkage.LOCAL else s.name for at, s in enumerate(module.globals())}
    needs: dict[int, set[str]] = {symbol: set() for symbol in names}
    always = []
    comdats: dict[int, Global] = {}
    for symbol, name in names.items():
        for holder in holder_of_each_use([symbol]):
            needs[holder].add(name)
        if not symbol.is_declaration:
            if symbol.linkage not in Linkage.DROPPABLE and name not in optional:
                always.append(name)
            if (comdat := symbol.base.comdat) and (first := comdats.setdefault(comdat, symbol)) != symbol:
                needs[first].add(name)
                needs[symbol].add(names[first])
    return {_ALWAYS: always} | {name: sorted(needs[symbol]) for symbol, name in names.items() if needs[symbol]}


def trim(module: Module, trimming: Trimming) -> None:
    """Give unwanted definitions their old linkage back, and delete those that are then unused."""
    droppable = {kept: linkage for linkage, kept in Linkage.UNDROPPABLE.items()}
    for symbol in module.find_all(trimming.unwanted):
        symbol.linkage = droppable.get(symbol.linkage, Linkage.INTERNAL)
    if trimming.unwanted:
        module.run_passes("globaldce")
    restore_constructors(module)
    bind(module, trimming.bindings, trimming.suffix)
