"""What each definition refers to. Bodies are read only if an earlier build has not seen them."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.cutter.model import Fingerprints, SurveyResources
from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.reading import bounded_reading
from rabbet.llvm.values import Function, Global, Kind, Linkage, function_of, holder_of_each_use
from rabbet.tasks.cache.results import Entry
from rabbet.tasks.workers.forking import side_by_side

# If only a few bodies are new, reading them next time costs less than writing the cache's entry again.
_SHARE_WORTH_RECORDING = 0.02
_BYTES_WORTH_A_FORK, _MOST_FORKS = 200 << 10, 16


class References(NamedTuple):
    """What one definition's body or initializer refers to."""

    uses: dict[str, int]
    """The definitions that it refers to, and how often."""
    looped: list[str]
    """The functions among them that it uses within a loop."""
    forced: list[str]
    """Those that it calls with `alwaysinline` at the call site."""
    loads: dict[str, int]
    """How many of its uses of a local variable only read it."""
    steps: int = 0
    """Its conditional branches, and its calls of functions that the module only declares."""


def find_references(
    ties: Ties, planned: Mapping[Global, str], prints: Fingerprints | None, resources: SurveyResources
) -> dict[str, References]:
    if not prints or not resources.cache:
        return _read_all_but({}, ties, planned, resources.cores)
    key = resources.cache.key("references", prints.frame)
    recorded = json.loads(entry.value) if (entry := resources.cache.find(key)) else {}
    labels = {name: f"{name} {body.hex()}" for name, body in prints.bodies.items()}
    known = {name: References(*recorded[label]) for name, label in labels.items() if label in recorded}
    found = _read_all_but(known, ties, planned, resources.cores)
    if len(labels) - len(known) > len(labels) * _SHARE_WORTH_RECORDING:
        resources.cache.keep(
            key, Entry(json.dumps({label: found[name] for name, label in labels.items()}).encode(), [])
        )
        resources.cache.evict_if_full()
    return found


def _read_all_but(
    known: dict[str, References], ties: Ties, planned: Mapping[Global, str], cores: int
) -> dict[str, References]:
    unknown = [symbol for symbol, name in planned.items() if name not in known]
    size = sum(ties.bodies[symbol].size for symbol in unknown if symbol in ties.bodies)
    count = min(cores, size // _BYTES_WORTH_A_FORK + 1, _MOST_FORKS)
    readers = [partial(_read, unknown[start::count], ties, planned) for start in range(count)]
    for found in side_by_side(readers) if count > 1 else [readers[0]()]:
        known = known | found
    return known


def _read(holders: Sequence[Global], ties: Ties, planned: Mapping[Global, str]) -> dict[str, References]:
    """Use lists are quicker to walk than operands, and show only the bodies that have been read."""
    wanted: dict[int, References] = {holder: References({}, [], [], {}) for holder in holders}
    functions = [Function(holder) for holder in holders if holder in ties.bodies]
    with bounded_reading(sum(ties.bodies[function].size for function in functions)):
        ties.module.materialize(functions)
    steps, looping = Counter[int](), set()
    for function in functions:
        steps[function], blocks = function.control_flow()
        looping |= blocks
    for symbol, name in ties.names.items():
        if symbol not in planned and symbol.is_used and symbol.kind == Kind.FUNCTION and not name.startswith("llvm."):
            steps.update(holder_of_each_use([symbol]))
    for symbol, name in planned.items():
        if symbol.is_used:
            for user in _users(symbol, planned):
                if found := wanted.get(user):
                    found.uses[name] = found.uses.get(name, 0) + 1
            if symbol.kind != Kind.VARIABLE:
                for caller in set(map(function_of, looping.intersection(symbol.using_blocks()))):
                    wanted[caller].looped.append(name)
                for inliner in set(symbol.callers_that_inline()) & wanted.keys():
                    wanted[inliner].forced.append(name)
            elif symbol.linkage in Linkage.LOCAL and not symbol.is_constant_variable:
                for reader, count in Counter(symbol.readers()).items():
                    if found := wanted.get(reader):
                        found.loads[name] = count
    return {planned[holder]: wanted[holder]._replace(steps=steps[holder]) for holder in holders}


def _users(symbol: int, planned: Mapping[Global, str]) -> list[int]:
    # What is not planned is copied to its users, or is a list of used symbols.
    holders = holder_of_each_use([symbol])
    return [user for holder in holders for user in ([holder] if holder in planned else _users(holder, planned))]
