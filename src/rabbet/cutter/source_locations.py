"""Places in the source that a module holds outside its debug info. An edit above one of them moves it.

Rust has a constant with the file, the line and the column of each place that may panic, and names it by its content.
Code only passes its address on, so nothing is lost if it is declared there and defined elsewhere. All of these go into
one part without code, under names that say who uses them.

clang marks inline assembly with its offset in the source. That number is of no use without clang's own tables.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rabbet.cutter.model import Graph, Import, PartPlan, Plan, Survey, SurveyedSymbol
from rabbet.llvm.instructions import calls_in
from rabbet.llvm.metadata import erase_from
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value

# The length of the file's name, which is as large as a pointer, and then the line and the column.
_NUMBER_BYTES = (12, 16)
_PREFIX = "location.h"


def panic_locations(movable: Iterable[Global]) -> dict[Global, Global]:
    """Each with the constant that holds its file's name."""
    found = {}
    for symbol in filter(_is_anonymous_constant, movable):
        if symbol.initializer.kind == Kind.STRUCTURE and len(symbol.value_type.members()) == 2:
            file, numbers = symbol.initializer.elements()
            if numbers.kind == Kind.DATA_ARRAY and len(numbers.data) in _NUMBER_BYTES and _names_rust_file(file):
                found[symbol] = Global(file)
    return found


def name_by_files(symbols: Sequence[SurveyedSymbol], files: Mapping[str, bytes]) -> list[SurveyedSymbol]:
    """Rename the locations that `files` lists, by their file and their rank there."""
    return _name_by_owners(symbols, files)


def with_locations_by_users(survey: Survey, graph: Graph) -> Survey:
    """Their first users give steadier names than their files. No part may import one."""
    if not survey.locations:
        return survey
    locations = {symbol.name for symbol in survey.symbols if symbol.stable_name.startswith(_PREFIX)}
    owners = {
        name: ascii(user.stable_name).encode()
        for user in reversed(survey.symbols)
        for name in locations.intersection(graph[user.name].uses)
    }
    graph = graph | {name: graph[name]._replace(imported=Import.NEVER) for name in locations}
    return survey._replace(symbols=_name_by_owners(survey.symbols, owners), graph=graph)


def set_locations_apart(plan: Plan, survey: Survey) -> Plan:
    """The plan, with a last part for the survey's locations."""
    if not survey.locations or len(plan) == 1:
        return plan
    apart = set(survey.locations)
    placed = {symbol.name for share in plan for symbol in share.symbols}
    last = [symbol for symbol in survey.symbols if symbol.name in apart and symbol.name in placed]
    others = (
        PartPlan(*([symbol for symbol in listed if symbol.name not in apart] for listed in share)) for share in plan
    )
    return [share for share in (*others, PartPlan(last)) if share.symbols]


def forget_source_offsets(functions: Iterable[Global]) -> None:
    """For those that have inline assembly. Any that has not been read is left as it is."""
    for function in map(Function, functions):
        erase_from((call for call in calls_in(function) if call.callee.kind == Kind.ASSEMBLY), "srcloc")


def _name_by_owners(symbols: Sequence[SurveyedSymbol], owners: Mapping[str, bytes]) -> list[SurveyedSymbol]:
    ranks, renamed = Counter[bytes](), []
    for symbol in symbols:
        if owner := owners.get(symbol.name):
            ranks[owner] += 1
            name = f"{_PREFIX}{hashlib.blake2s(owner, digest_size=8).hexdigest()}.{ranks[owner]}"
            symbol = symbol._replace(stable_name=name)
        renamed.append(symbol)
    return renamed


def _is_anonymous_constant(symbol: Global) -> bool:
    return symbol.is_constant_variable and symbol.linkage == Linkage.PRIVATE and symbol.has_unnamed_addr


def _names_rust_file(value: Value) -> bool:
    if value.kind != Kind.VARIABLE or not _is_anonymous_constant(file := Global(value)):
        return False
    return file.initializer.kind == Kind.DATA_ARRAY and file.initializer.data.endswith((b".rs", b".rs\0"))
