"""Reading where LLVM has put its counters, and what each block holds. This runs in workers."""

import zlib
from functools import cache

from rabbet.layout.pgo.clang_runs import Optimizer, ir_with_counters
from rabbet.layout.profile import ir_graphs
from rabbet.layout.profile.ir_graphs import IN_BLOCK, ON_SELECT, IrBlock, IrFunction, IrModule
from rabbet.layout.stale.functions import stem_of
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Block, Instruction, Op, blocks_of
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value
from rabbet.toolchain.tools import Toolchain

_COUNTER, _SELECT_COUNTER, _VALUE_SITE = (
    f"llvm.instrprof.{name}" for name in ("increment", "increment.step", "value.profile")
)
_KINDS_OF_VALUES = 3
# These come and go with changes elsewhere, or with the counters.
_IGNORED = frozenset((Op.PHI, Op.ALLOCA, Op.ZERO_EXTEND, Op.POINTER_TO_INTEGER))
_IGNORED_CALLS = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.")


def survey_counters(optimizer: Optimizer, bitcode: bytes, digest: str, toolchain: Toolchain) -> bytes:
    """One `IrModule`, packed."""
    text = ir_with_counters(optimizer, bitcode, toolchain)
    with Context() as context:
        reader = _Reader()
        functions = map(reader.function, context.read_text(text).defined_functions())
        return ir_graphs.pack([IrModule(digest, tuple(filter(None, functions)))])


class _Content:
    """Of one block."""

    def __init__(self) -> None:
        self.exact: list[object] = []
        self.opcodes: list[int] = []
        self.callees: list[str] = []
        self.probes: list[tuple[str, Instruction]] = []

    def signatures(self) -> tuple[int, ...]:
        """With constants and globals; with opcodes and callees; and with only the callees, if it has any."""
        stems = list(map(stem_of, self.callees))
        views = (self.exact, self.opcodes, stems), (self.opcodes, stems), stems or self.opcodes
        return tuple(zlib.crc32(ascii(view).encode()) for view in views)


class _Reader:
    def __init__(self) -> None:
        self._spelling_of = cache(_spelling_of)
        self._name_of = cache(lambda callee: callee.name if callee.kind in Kind.GLOBALS else "")

    def function(self, function: Function) -> IrFunction | None:
        """None if it has no counters."""
        contents = {block: self._content_of(block) for block in blocks_of(function)}
        probe = next((call for each in contents.values() for name, call in each.probes if name == _COUNTER), None)
        if not probe:
            return None
        places, successors = _without_forwarders(contents)
        counters, sites = (
            [(0, IN_BLOCK)] * probe.operand(2).integer,
            [dict[int, int]() for _ in range(_KINDS_OF_VALUES)],
        )
        for block, content in contents.items():
            number, position = places[block]
            for name, call in content.probes:
                if name == _VALUE_SITE:
                    sites[call.operand(3).integer][call.operand(4).integer] = number
                else:
                    counters[call.operand(3).integer] = number, position if name == _COUNTER else ON_SELECT
        blocks = tuple(
            IrBlock(contents[block].signatures(), targets, len(contents[block].opcodes), _is_dead_end(block))
            for block, targets in successors.items()
        )
        calls = tuple((places[block][0], name) for block in successors for name in contents[block].callees if name)
        name = Global(probe.operand(0)).initializer.data.decode("utf-8", "surrogateescape")
        in_order = tuple(tuple(block for _, block in sorted(of_kind.items())) for of_kind in sites)
        return IrFunction(name, probe.operand(1).integer, blocks, tuple(counters), in_order, calls)

    def _content_of(self, block: Block) -> _Content:
        content = _Content()
        for instruction in block.instructions():
            if (opcode := instruction.opcode) in _IGNORED:
                continue
            if opcode in Op.CALLS:
                if (name := self._name_of(instruction.callee)) in (_COUNTER, _SELECT_COUNTER, _VALUE_SITE):
                    content.probes.append((name, instruction))
                    continue
                if name.startswith(_IGNORED_CALLS):
                    continue
                content.callees.append(name)
            elif opcode == Op.COMPARE:
                content.exact.append(instruction.predicate)
            content.opcodes.append(opcode)
            content.exact += map(self._spelling_of, instruction.operands())
        return content


def _spelling_of(operand: Value) -> int | str | None:
    if (kind := operand.kind) == Kind.INTEGER:
        return operand.integer if operand.type.bits <= 64 else None
    return stem_of(operand.name) if kind in Kind.GLOBALS and Global(operand).linkage != Linkage.PRIVATE else None


def _without_forwarders(
    contents: dict[Block, _Content],
) -> tuple[dict[Block, tuple[int, int]], dict[Block, tuple[int, ...]]]:
    """Each block's place, as for a counter, and the successors of those that stay.

    LLVM splits an edge where it needs room for a counter, and after an edit those are other edges.
    """
    targets = {block: block.successors() for block in contents}
    sources: dict[Block, list[Block]] = {block: [] for block in contents}
    for block, following in targets.items():
        for target in following:
            sources[target].append(block)

    def only_forwards(block: Block) -> bool:
        is_bare = len(contents[block].opcodes) == len(targets[block]) == len(sources[block]) == 1
        return is_bare and not contents[block].callees and len(targets[sources[block][0]]) > 1

    numbers = {block: number for number, block in enumerate(each for each in contents if not only_forwards(each))}
    places = {block: (number, IN_BLOCK) for block, number in numbers.items()}
    for block, number in numbers.items():
        places |= {target: (number, at) for at, target in enumerate(targets[block]) if target not in numbers}
    return places, {b: tuple(numbers[t if t in numbers else targets[t][0]] for t in targets[b]) for b in numbers}


def _is_dead_end(block: Block) -> bool:
    before = block.start.preceding
    return block.terminator.opcode == Op.UNREACHABLE or bool(before and before.opcode == Op.LANDING_PAD)
