"""What each definition refers to."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.cutter.naming import name_globals
from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.body_scan import BodyScan, readers_of
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.bitstream import Body
from rabbet.llvm.reading import bounded_reading
from rabbet.llvm.values import Function, Global, Kind, Linkage, holder_of_each_use
from rabbet.tasks.workers.forking import side_by_side

_CODE_BYTES_PER_STEP = 512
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
    declared: dict[str, int]
    """Like `uses`, for the symbols that the module only declares."""
    written: list[str]
    """The variables that are not locals, and with which it does more than load them."""
    steps: int = 0
    """Its conditional branches, and its calls of functions that the module only declares; or a guess by size."""


def find_references(ties: Ties, planned: Mapping[Global, str], inflation: int, cores: int) -> dict[str, References]:
    size = sum(body.size for body in ties.bodies.values())
    count = min(cores, size // _BYTES_WORTH_A_FORK + 1, _MOST_FORKS)

    def read(start: int) -> dict[str, References]:
        holders = list(planned)[start::count]
        bodies = {holder: ties.bodies[holder] for holder in holders if holder in ties.bodies}
        with bounded_reading(size):
            ties.module.materialize(bodies)
        return _references_of(holders, bodies, ties.names, planned, inflation)

    shares = side_by_side([partial(read, start) for start in range(count)]) if count > 1 else [read(0)]
    return {name: found for share in shares for name, found in share.items()}


def references_in(
    bitcode: bytes, bodies: Mapping[str, Body], planned_names: Collection[str], inflation: int
) -> dict[str, References]:
    """Of only these functions. This is a task."""
    with Context(keep_value_names=False) as context, bounded_reading(len(bitcode)):
        module = context.read_bitcode(bitcode, lazily=True)
        names, _ = name_globals(module)
        planned = {symbol: name for symbol, name in names.items() if name in planned_names}
        held = dict(zip(module.find_all(bodies), bodies.values(), strict=True))
        module.materialize(held)
        return _references_of(list(held), held, names, planned, inflation)


def _references_of(
    holders: Sequence[Global],
    bodies: Mapping[Global, Body],
    names: Mapping[Global, str],
    planned: Mapping[Global, str],
    inflation: int,
) -> dict[str, References]:
    """The functions among the holders are in `bodies`, and have been read.

    Use lists are quicker to walk than operands, and show only the bodies that have been read.
    """
    wanted: dict[int, References] = {holder: References({}, [], [], {}, {}, []) for holder in holders}
    scan = BodyScan(map(Function, bodies))
    steps = Counter(scan.choices)
    for symbol, name in names.items():
        if not symbol.is_used or name.startswith("llvm."):
            continue
        kind, is_planned = symbol.kind, symbol in planned
        users, in_loops, forcing = scan.uses_of(symbol, is_function=kind != Kind.VARIABLE)
        if not is_planned and kind == Kind.FUNCTION:
            steps.update(users)
        if not is_planned and not symbol.is_declaration:
            continue
        using = [holder for user in users for holder in ((user,) if user in planned else _users(user, planned))]
        for holder in using:
            if found := wanted.get(holder):
                counts = found.uses if is_planned else found.declared
                counts[name] = counts.get(name, 0) + 1
        for caller in wanted.keys() & in_loops if in_loops else ():
            wanted[caller].looped.append(name)
        for inliner in wanted.keys() & forcing if forcing and is_planned else ():
            wanted[inliner].forced.append(name)
        if kind == Kind.VARIABLE and not (is_planned and symbol.is_constant_variable):
            loads = Counter(readers_of(symbol))
            if symbol.linkage in Linkage.LOCAL:
                for reader in wanted.keys() & loads:
                    wanted[reader].loads[name] = loads[reader]
            else:
                for writer in wanted.keys() & (Counter(using) - loads):
                    wanted[writer].written.append(name)
    for function, body in bodies.items():
        # The size in bitcode moves with the tool that wrote it, so it counts only for long, straight code.
        steps[function] = max(steps[function], (1 << (body.size // inflation).bit_length()) // _CODE_BYTES_PER_STEP)
    return {planned[holder]: References(*wanted[holder][:-1], steps[holder]) for holder in holders}


def _users(symbol: int, planned: Mapping[Global, str]) -> list[int]:
    # What is not planned is copied to its users, or is a list of used symbols.
    holders = holder_of_each_use([symbol])
    return [user for holder in holders for user in ([holder] if holder in planned else _users(holder, planned))]
