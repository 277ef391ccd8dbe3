"""Laying a program out: planning the order of its hot code, generating that, and checking the link."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from rabbet import arch
from rabbet.arch.interface import Profiling
from rabbet.arch.machine_blocks import JUMPS_INDIRECTLY
from rabbet.cutter.promoted_names import numbered
from rabbet.layout.address_map import MappedFunction, read_address_map
from rabbet.layout.emit import tasks
from rabbet.layout.emit.block_sections import follows
from rabbet.layout.emit.mapped_parts import MappedPart, PartGenerator
from rabbet.layout.options import LayoutTransforms
from rabbet.layout.order.plan import FunctionPlan, ProgramPlan, order_blocks, plan_program
from rabbet.layout.profile.counts import FunctionCounts, Key
from rabbet.linker.line import LinkLine, Object
from rabbet.llvm.module import UNORDERED_SECTIONS
from rabbet.system import elf
from rabbet.system.errors import warn
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

_ORDERING_TASKS = 16
_OWN_SECTION = re.compile(r"\.text\.(?:(?:hot|unlikely|startup|exit|unknown)\.)?(.+)")
# The address that debug info has for a folded function. With lld's zero, they all overlap there. -1 is what LLVM's
# reader skips, and -2 in the two lists of DWARF 4, where -1 starts another kind of entry.
_TOMBSTONES = {"info": -1, "addr": -1, "rnglists": -1, "loclists": -1, "ranges": -2, "loc": -2}


class ProgramOrder:
    """The plan for one link. It grows with each `lay_out`, since bitcode from archives comes in a second round."""

    def __init__(self, features: LayoutTransforms) -> None:
        self.plan = ProgramPlan({}, [])
        self._features = features
        self._symbols: dict[Key, list[str]] = {}
        """What the linker calls each planned function. Several modules may have a local one with the same key."""

    def lay_out(
        self,
        parts: Sequence[MappedPart],
        counts: Mapping[Key, FunctionCounts],
        generator: PartGenerator,
        session: Session,
    ) -> Flow[list[MappedPart]]:
        """The same parts. Those with hot functions are generated again, in the planned order."""
        functions = {key: function for part in parts for key, function in part.functions.items()}
        pinned = {name for part in parts for name in _pinned(part.functions.values(), part.code)}
        movable = (key for key in functions if key[0] not in pinned and key not in self.plan.functions)
        hot = [each for each in map(counts.get, movable) if each and each.runs]
        ties_tables = any(_profiling_of(part.code).TIES_JUMP_TABLES for part in parts[:1])
        tied = {key: _around_jump_tables(function) for key, function in functions.items() if ties_tables}
        plan = plan_program(hot, (yield from _order_blocks(hot, session)), self._features, tied)
        self.plan = ProgramPlan(self.plan.functions | plan.functions, self.plan.order + plan.order)

        def generate(part: MappedPart) -> Flow[MappedPart]:
            plans: dict[str, FunctionPlan] = {}
            for key, function in part.functions.items():
                if key in plan.functions:
                    plans[function.symbol] = plan.functions[key]
                    self._symbols.setdefault(key, []).append(numbered(function.symbol, part.module_number))
            if not plans:
                return part
            names = tuple(name for name, _ in part.functions)
            return (yield from generator.generate(part, tasks.lay_out_part, plans, names=names))

        return (yield from session.gather(map(generate, parts)))

    def link_flags(self) -> LinkLine:
        """What makes lld fold identical code, and keep the planned order."""
        names = (_cluster_symbol(symbol, n) for key, n in self.plan.order for symbol in self._symbols[key])
        listing = "".join(f"{name}\n" for name in dict.fromkeys(names)).encode("utf-8", "surrogateescape")
        tombstones = (f"-zdead-reloc-in-nonalloc=.debug_{name}={value % 2**64}" for name, value in _TOMBSTONES.items())
        flags = ("--icf=safe", *tombstones, "--no-warn-symbol-ordering", "--symbol-ordering-file")
        return LinkLine.of_flags(flags) + LinkLine([Object("the order of symbols", listing)])

    def check(self, linked: bytes) -> None:
        """Warn if the linker has not kept the planned order."""
        # Functions that the linker has folded, or taken from elsewhere, are left out.
        found: dict[str, list[MappedFunction]] = {}
        for function in read_address_map(linked):
            found.setdefault(function.name, []).append(function)
        keys = [key for key in self.plan.functions if len(found.get(key[0], ())) == 1]
        profiling = _profiling_of(linked)
        followed = {key for key in keys if follows(found[key[0]][0], self.plan.functions[key], profiling)}
        starts = [found[key[0]][0].clusters[n][0].address for key, n in self.plan.order if key in followed]
        # A folded function lies at the earlier of two places, so a few steps back are as planned.
        if (misplaced := sum(a > b for a, b in itertools.pairwise(starts))) > len(starts) // 10 + 1:
            warn(f"the linker has not kept the planned order of functions in {misplaced} places; check the -Wl flags")


def _order_blocks(hot: list[FunctionCounts], session: Session) -> Flow[dict[Key, list[int]]]:
    """In workers. The functions are dealt out by size, so that the tasks take about as long as each other."""
    by_size = sorted(hot, key=lambda counts: -len(counts.runs))
    shares = [by_size[start::_ORDERING_TASKS] for start in range(min(_ORDERING_TASKS, len(hot)))]
    found = yield from session.gather(Task(partial(_orders_of, share), "order", "the hot blocks") for share in shares)
    return {key: order for orders in found for key, order in orders.items()}


def _pinned(functions: Iterable[MappedFunction], code: bytes) -> Iterator[str]:
    """The names of an object's functions that must stay where they are."""
    symbols = {name for name, _, _ in elf.function_symbols(code)}
    for function in functions:
        # The order within a section that the program has named is the program's own.
        own = _OWN_SECTION.fullmatch(function.section)
        is_unordered = function.section in UNORDERED_SECTIONS - {".text"} or (own and own[1] in symbols)
        # llc's directives and lld's list of symbols have no way to quote a name.
        if not is_unordered or not re.fullmatch(r"[\w.$]+", function.symbol, re.ASCII):
            yield function.name


def _profiling_of(image: bytes) -> Profiling:
    architecture = arch.of_elf(image)
    assert architecture  # Any other has been refused before it was compiled.
    return architecture.load_profiling()


def _around_jump_tables(function: MappedFunction) -> list[int]:
    """The blocks that jump indirectly, and their targets."""
    jumping = [block for block in function.blocks if block.flags & JUMPS_INDIRECTLY and block.successors]
    tied = {each for block in jumping for each in (block.id, *block.successors)}
    return [block.id for block in function.blocks if block.id in tied]


def _cluster_symbol(symbol: str, number: int) -> str:
    return f"{symbol}.__part.{number}" if number else symbol


def _orders_of(functions: Sequence[FunctionCounts]) -> dict[Key, list[int]]:
    return {counts.key: order_blocks(counts) for counts in functions}
