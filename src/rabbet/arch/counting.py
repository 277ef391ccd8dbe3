"""Where a function's counters go in llc's text. Each architecture supplies the instructions, as an `InstructionSet`.

Few places need one. A block's count is the sum of its incoming edges, unless one of those comes from further down or
from nowhere, so only such blocks have a counter. A conditional jump has one on the side that the compiler thinks
rarer, and the other side is the difference. A call has one behind it, since it may return twice or never. An indirect
call goes to a hash table, under its two addresses (`arch_counters.h`). An indirect jump has a table as long as its
function, and counts at its target's offset.
"""

import bisect
import enum
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

from rabbet.arch.machine_blocks import COUNTER_BYTES, LANDING_PAD, CountedPart, Listing, MappedBlock, Step, Steps

# A detour costs a jump besides its counter, so a mere hunch of the compiler's is not enough.
_RARE = 0.3
_BLOCK_END = re.compile(r"\.LBB_END\d+_\d+:")


class Flow(enum.Flag):
    """What an instruction does to the flow of control. A tail call is both a jump and a call."""

    NONE = 0
    JUMP = enum.auto()
    CALL = enum.auto()
    CONDITIONAL = enum.auto()
    INDIRECT = enum.auto()
    LANDING = enum.auto()
    """A processor that checks indirect jumps wants this at their targets, ahead of all else."""
    INLINE_ASSEMBLY = enum.auto()


class AsmInstruction(NamedTuple):
    """One line of llc's text, or a whole piece of inline assembly."""

    mnemonic: str
    flow: Flow = Flow.NONE
    target: str = ""
    """A label, a callee's name or, if it is indirect, the operand. Empty for a call that is no function's."""
    first_line: int = 0
    last_line: int = 0

    @property
    def stays_within(self) -> bool:
        return Flow.JUMP in self.flow and Flow.CALL not in self.flow

    @property
    def never_falls_through(self) -> bool:
        return self.mnemonic in ("ret", "retq") or self.flow & (Flow.JUMP | Flow.CONDITIONAL) is Flow.JUMP


class JumpCounts(NamedTuple):
    """The labels with which an indirect jump is counted."""

    table: str
    begin: str
    """That of the function."""
    bounds: str
    """Two words with its first and its last address. Some programs jump to code that they have generated."""


IsLive = Callable[[re.Pattern[str], re.Pattern[str]], bool]
"""Whether a mnemonic that reads something may run from here on, before one that sets it."""


class InstructionSet(Protocol):
    """All code that it gives must leave registers, flags and the stack as the program had them."""

    comment: str

    def read(self, line: str, before: str, block: MappedBlock) -> AsmInstruction:
        """`before` is the line ahead of it."""

    def increment(self, counter: str, is_live: IsLive) -> list[str]: ...

    def count_jump(self, target: str, counts: JumpCounts, is_live: IsLive) -> list[str]: ...

    def count_call(self, target: str, label: str) -> list[str]:
        """`label` must come to stand for the call in `arch_counters.h`."""

    def jump(self, label: str) -> str: ...

    def padding(self, size: int) -> str: ...

    def reaching_further(self, line: str, label: str) -> str:
        """The same instruction, such that counters cannot put its target out of range. It may define `label`."""


def add_counters(
    part: CountedPart, listing: Listing, blocks: Sequence[MappedBlock], instructions: InstructionSet
) -> list[Steps] | None:
    """For each block, its steps. None if the function jumps in a way that we do not follow."""
    return _CountedFunction(part, listing, blocks, instructions).instrument()


def plain_symbol(spelled: str) -> str:
    """The name of a callee, as llc has spelled it."""
    name = spelled.removesuffix("$local")
    if name.startswith('"'):
        return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], name[1:-1])
    return name.removeprefix(".L") if "$local" in spelled else name


class _CountedFunction:
    """One function, while it is instrumented. A `position` is a block's index in the compiler's order."""

    def __init__(
        self, part: CountedPart, listing: Listing, mapped: Sequence[MappedBlock], instructions: InstructionSet
    ) -> None:
        self._part, self._listing, self._mapped, self._instructions = part, listing, mapped, instructions
        self._code = [self._read(block.line, each) for block, each in zip(listing.blocks, mapped, strict=True)]
        self._positions = {block.label: position for position, block in enumerate(listing.blocks)}
        self._by_id = {block.id: position for position, block in enumerate(mapped)}
        self._labels: list[str] = []
        self._cells: list[str] = []
        self._bounds: list[str] = []
        everything = [each for code in self._code for each in code]
        span = range(listing.blocks[0].line, everything[-1].last_line if everything else 0)
        self._frame_changes = [at for at in span if part.lines[at].startswith("\t.cfi_")]
        has_handlers = any(part.lines[at].startswith("\t.cfi_lsda") for at in self._frame_changes)
        self._gaps = [each.last_line for each in everything if each.never_falls_through and not has_handlers]

    def instrument(self) -> list[Steps] | None:
        blocks, lines = self._listing.blocks, self._part.lines
        jumps = (each for code in self._code for each in code if each.stays_within)
        if any(jump.target not in self._positions and Flow.INDIRECT not in jump.flow for jump in jumps):
            return None
        for at in (each.first_line for code in self._code for each in code):
            lines[at] = self._instructions.reaching_further(lines[at], f".Lrabbet_near{at}")
        flags, _, tie = self._listing.map_section.partition(",@llvm_bb_addr_map")
        counted, targets = self._blocks_to_count()
        steps = [self._steps(position, is_counted=position in counted) for position in range(len(blocks))]
        steps[0].insert(0, [Step.ENTRY, self._label(blocks[0].label)])
        for position in targets - {len(blocks) - 1}:
            # The counts of two targets must not overlap.
            if (missing := COUNTER_BYTES - self._mapped[position].size) > 0:
                lines[self._first_line(position)] += f"\n\t{self._instructions.padding(missing)}"
        tables = ("rabbet_labels", "a", self._labels), ("rabbet_cells", "a", self._cells)
        for name, access, entries in (*tables, ("rabbet_bounds", "aw", self._bounds)):
            if entries:
                self._part.tables += [f'.section {name},"{access}{flags[1:]},@progbits{tie}', ".p2align 3", *entries]
        return steps

    def _read(self, label_line: int, block: MappedBlock) -> list[AsmInstruction]:
        lines, comment = self._part.lines, self._instructions.comment
        code, number = [], label_line + 1
        while not _BLOCK_END.match(line := lines[number]):
            first = number
            if line == f"\t{comment}APP":
                number = lines.index(f"\t{comment}NO_APP", number)
                code.append(AsmInstruction("APP", Flow.INLINE_ASSEMBLY, "", first, number))
            elif line.startswith("\t") and not line.startswith(("\t.", f"\t{comment}")) and line[1:]:
                found = self._instructions.read(line, lines[number - 1], block)
                code.append(AsmInstruction(*found[:3], number, number))
            number += 1
        return code

    def _blocks_to_count(self) -> tuple[set[int], set[int]]:
        """Those that need a counter at their start, and those that an indirect jump may reach."""
        counted, targets = {0}, set[int]()
        for position, (code, mapped) in enumerate(zip(self._code, self._mapped, strict=True)):
            successors = {self._by_id[successor] for successor in mapped.successors}
            direct = {self._positions[i.target] for i in code if i.stays_within and i.target in self._positions}
            counted.update(target for target in direct if target <= position)
            if mapped.flags & LANDING_PAD:
                counted.add(position)
            if any(each.stays_within and Flow.INDIRECT in each.flow for each in code):
                targets |= successors
            if any(each.flow is Flow.INLINE_ASSEMBLY for each in code):
                counted |= successors  # It may be an `asm goto`.
        return counted, targets

    def _steps(self, position: int, *, is_counted: bool) -> Steps:
        steps: Steps = []
        if is_counted:
            steps.append([Step.START, self._count_after(self._first_line(position), position, 0)])
        for index, instruction in enumerate(code := self._code[position]):
            flow = instruction.flow
            if not flow & (Flow.JUMP | Flow.CALL):
                continue
            if Flow.INDIRECT in flow:
                if instruction.stays_within:
                    return steps + self._count_jump(instruction, position, index)
                steps.append([Step.INDIRECT_CALL, self._count_call(instruction)])
            is_named = instruction.target and Flow.INDIRECT not in flow
            if Flow.JUMP in flow and Flow.CONDITIONAL not in flow:
                return [*steps, self._leaving(instruction)] if is_named else steps
            if (
                instruction.stays_within
                and self._is_rare(instruction, position)
                and (gap := self._gap_for(instruction))
            ):
                steps.append(self._count_on_the_way(instruction, gap))
                continue
            # `longjmp` comes back by an indirect jump.
            last = next((each for each in code[index + 1 : index + 2] if each.flow is Flow.LANDING), instruction)
            counter = self._count_after(last.last_line, position, index + 1)
            if Flow.JUMP in flow:
                steps.append([*self._leaving(instruction), counter])
            else:
                steps += [self._leaving(instruction), [Step.COUNT, counter]] if is_named else [[Step.COUNT, counter]]
        following = self._mapped[position + 1] if position + 1 < len(self._mapped) else None
        if following and following.id in self._mapped[position].successors and not following.flags & LANDING_PAD:
            steps.append([Step.JUMP, following.id])  # It falls through.
        return steps

    def _first_line(self, position: int) -> int:
        """The line behind which code may be inserted at a block's start."""
        code, lines, line = self._code[position], self._part.lines, self._listing.blocks[position].line
        if code and code[0].flow is Flow.LANDING:
            return code[0].last_line
        # At the entry, new code must follow `.cfi_startproc`, and at a landing pad, the label that the unwinder knows.
        is_pad = self._mapped[position].flags & LANDING_PAD
        while not lines[line + 1].startswith("\t") or lines[line + 1].startswith(("\t.cfi_", "\t.loc", "\t.file")):
            if lines[line + 1].startswith(".LBB") or (lines[line + 1].startswith(".Ltmp") and not is_pad):
                break
            line += 1
        return line

    def _leaving(self, instruction: AsmInstruction) -> list[Any]:
        """The step of a direct jump or call."""
        if Flow.CALL in instruction.flow:
            return [Step.CALL, instruction.target]
        return [Step.JUMP, self._mapped[self._positions[instruction.target]].id]

    def _count_after(self, line: int, position: int, index: int) -> int:
        """Insert a counter behind a line, where the block goes on with the instruction of this index."""
        counter = self._part.new_counter()
        code = self._instructions.increment(self._part.address_of(counter), partial(self._is_live, position, index))
        self._part.lines[line] += "".join(f"\n\t{instruction}" for instruction in code)
        return counter

    def _is_rare(self, jump: AsmInstruction, position: int) -> bool:
        target = self._mapped[self._positions[jump.target]].id
        return self._mapped[position].successors.get(target, 1) < _RARE

    def _gap_for(self, jump: AsmInstruction) -> int:
        """A line near it that nothing runs on from, and where an unwinder finds the same frame. Zero if none."""
        at, frame = bisect.bisect(self._gaps, jump.first_line), bisect.bisect(self._frame_changes, jump.first_line)
        nearest = reversed(self._gaps[max(at - 1, 0) : at + 1])
        return next((line for line in nearest if bisect.bisect(self._frame_changes, line) == frame), 0)

    def _count_on_the_way(self, jump: AsmInstruction, gap: int) -> list[Any]:
        """Send a conditional jump through a counter behind that line."""
        counter, target, lines = self._part.new_counter(), self._positions[jump.target], self._part.lines
        code = self._instructions.increment(self._part.address_of(counter), partial(self._is_live, target, 0))
        label = f".Lrabbet_way{counter}"
        lines[jump.first_line] = lines[jump.first_line].replace(jump.target, label)
        lines[gap] += "\n\t".join([f"\n{label}:", *code, self._instructions.jump(jump.target)])
        return [Step.RARE_JUMP, self._mapped[target].id, counter]

    def _count_jump(self, jump: AsmInstruction, position: int, index: int) -> Steps:
        """Count an indirect jump in a table that parallels the function's code. A cell tells the reader where."""
        blocks = self._listing.blocks
        begin, table = blocks[0].label, f".Lrabbet_table{self._part.new_counter()}"
        end, counts = begin.replace("begin", "end"), JumpCounts(table, begin, f"{begin}_bounds")
        self._part.tables += ['.section rabbet_jumps,"awR",@nobits', f"{table}: .fill {end}-{begin}+{COUNTER_BYTES}"]
        self._bounds = [f"{counts.bounds}: .quad {begin}, {end}"]
        code = self._instructions.count_jump(jump.target, counts, partial(self._is_live, position, index))
        self._insert_before(jump, code)
        steps = []
        for successor in self._mapped[position].successors:
            counter, label = self._part.new_counter(), blocks[self._by_id[successor]].label
            self._cells.append(f".long {table}-., {label}-., {begin}-., {self._part.address_of(counter)}-.")
            steps.append([Step.INDIRECT_JUMP, successor, counter])
        return steps

    def _count_call(self, call: AsmInstruction) -> int:
        label = f".Lrabbet_site{self._part.counters}"
        self._insert_before(call, self._instructions.count_call(call.target, label))
        return self._label(label)

    def _insert_before(self, instruction: AsmInstruction, code: list[str]) -> None:
        lines = self._part.lines
        lines[instruction.first_line] = "".join(f"\t{each}\n" for each in code) + lines[instruction.first_line]

    def _label(self, label: str) -> int:
        """Give an address a number for the profile: that of a counter which nothing else uses."""
        counter = self._part.new_counter()
        self._labels.append(f".long {label}-., {self._part.address_of(counter)}-.")
        return counter

    def _is_live(self, position: int, index: int, readers: re.Pattern[str], setters: re.Pattern[str]) -> bool:
        pending, seen = [(position, index)], set[int]()
        while pending:
            position, index = pending.pop()
            for instruction in self._code[position][index:]:
                if instruction.flow is Flow.INLINE_ASSEMBLY or readers.fullmatch(instruction.mnemonic):
                    return True
                if setters.fullmatch(instruction.mnemonic):
                    break
            else:
                following = {self._by_id[successor] for successor in self._mapped[position].successors} - seen
                seen |= following
                pending += [(successor, 0) for successor in following]
        return False
