"""Putting counters into a part's assembly, after all code generation, so that they count the very blocks that run.

Few places need one. A block's count is the sum of its incoming edges, unless one of those comes from further down or
from nowhere, so only such blocks have a counter. A conditional jump has one just behind it, and what it took is the
difference. A call has one behind it too, since it may return twice or never. An indirect call goes to a hash
table, under its two addresses. An indirect jump has a table as long as its function, and counts at its target's
offset. The schema says which counter is which; `tally.py` does the sums.
"""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

from rabbet.layout.address_map import LANDING_PAD, MappedFunction, plain_name
from rabbet.layout.assembly import INLINE_ASSEMBLY, Instruction, Listing, read_instructions, read_listings, symbol_in
from rabbet.layout.profile.counters import Step
from rabbet.layout.profile.counts import FunctionCounts
from rabbet.system.errors import ModuleError

_READS_FLAGS = re.compile(
    rf"j(?!mp).*|set.*|f?cmov.*|(adc|sbb|rcl|rcr|adox|lahf|pushf|cmc|c?ccmp|ctest).*|{INLINE_ASSEMBLY}"
)
# Some of these set only a few. To LLVM the flags are one register, so it relies on none of the others afterwards.
_SETS_FLAGS = re.compile(
    r"(cmp|test|add|sub|andn?|or|xor|neg|i?mul|i?div|inc|dec|sh[lr]d?|sar|ro[lr]|bt[crs]?|bs[fr]|(tz|lz|pop)cnt|call|ret)"
    r"[bwlq]|v?u?comis[sd]|v?ptest|ud2"
)
_COUNTERS, _COUNTER_BYTES = ".Lrabbet_counters", 8
_OVER_RED_ZONE, _BACK = "leaq -128(%rsp), %rsp", "leaq 128(%rsp), %rsp"


def add_counters(assembly: str, functions: Sequence[MappedFunction], left_alone: set[str]) -> str:
    """`functions` is the map of the same code as an object."""
    lines = assembly.split("\n")
    part = _Part(lines)
    schemas = []
    for listing, function in zip(read_listings(lines), functions, strict=True):
        if [block.id for block in listing.blocks] != [block.id for block in function.blocks]:
            raise ModuleError(f"internal error (two listings of '{function.name}' differ); please report it")
        steps = None if function.symbol in left_alone else _Function(part, listing, function).instrument()
        counts = FunctionCounts.empty(function)
        schemas.append(
            {"name": counts.name, "fingerprint": counts.fingerprint, "blocks": counts.blocks, "steps": steps}
        )
    schema = zlib.compress(json.dumps({"counters": part.counters, "functions": schemas}).encode())
    schema = len(schema).to_bytes(8, "little") + schema + bytes(-len(schema) % 8)
    words = (f".quad {int.from_bytes(schema[at : at + 8], 'little')}" for at in range(0, len(schema), 8))
    # Both sections list the parts in the order of the link.
    tables = ['.section rabbet_counters,"awR",@nobits', ".p2align 3", f"{_COUNTERS}: .zero {8 * part.counters}"]
    tables += ['.section rabbet_schemas,"aR",@progbits', ".p2align 3", *words]
    return "\n".join([*lines, *part.tables, *tables, ""])


class _Part:
    def __init__(self, lines: list[str]) -> None:
        self.lines, self.counters = lines, 0
        self.tables: list[str] = []

    def new_counter(self) -> int:
        self.counters += 1
        return self.counters - 1


class _Function:
    def __init__(self, part: _Part, listing: Listing, function: MappedFunction) -> None:
        self._part, self._listing, self._mapped = part, listing, function.blocks
        self._labels: list[str] = []
        self._cells: list[str] = []
        self._bounds: list[str] = []
        self._positions = {block.label: position for position, block in enumerate(listing.blocks)}
        self._by_id = {block.id: position for position, block in enumerate(self._mapped)}
        for block in listing.blocks:
            read_instructions(part.lines, block)

    def instrument(self) -> list[list[list[Any]]] | None:
        """For each block, its steps. None if it jumps in a way that we do not follow."""
        blocks = self._listing.blocks
        jumps = (i for block in blocks for i in block.instructions if i.mnemonic[0] == "j" and not i.is_tail_call)
        if any(jump.operands not in self._positions and not jump.operands.startswith("*") for jump in jumps):
            return None
        flags, _, tie = self._listing.map_section.partition(",@llvm_bb_addr_map")
        counted, targets = self._blocks_to_count()
        steps = [self._steps(position, position in counted) for position in range(len(blocks))]
        steps[0].insert(0, [Step.ENTRY, self._label(blocks[0].label)])
        for position in targets - {len(blocks) - 1}:
            # The counts of two targets must not overlap.
            if (missing := _COUNTER_BYTES - self._mapped[position].size) > 0:
                self._part.lines[self._first_line(position)] += f"\n\t.nops {missing}"
        tables = ("rabbet_labels", "a", self._labels), ("rabbet_cells", "a", self._cells)
        for name, access, entries in (*tables, ("rabbet_bounds", "aw", self._bounds)):
            if entries:
                self._part.tables += [f'.section {name},"{access}{flags[1:]},@progbits{tie}', ".p2align 3", *entries]
        return steps

    def _blocks_to_count(self) -> tuple[set[int], set[int]]:
        """Those that need a counter at their start, and those that an indirect jump may reach."""
        counted, targets = {0}, set[int]()
        for position, (listed, mapped) in enumerate(zip(self._listing.blocks, self._mapped, strict=True)):
            successors = {self._by_id[successor] for successor in mapped.successors}
            direct = {self._positions[i.operands] for i in listed.instructions if i.operands in self._positions}
            counted.update(target for target in direct if target <= position)
            counted.update([position] if mapped.flags & LANDING_PAD else [])
            if any(i.operands.startswith("*") and _stays_within(i) for i in listed.instructions):
                targets |= successors
            if any(instruction.mnemonic == INLINE_ASSEMBLY for instruction in listed.instructions):
                counted |= successors  # It may be an `asm goto`.
        return counted, targets

    def _steps(self, position: int, is_counted: bool) -> list[list[Any]]:
        block, steps = self._listing.blocks[position], list[list[Any]]()
        if is_counted:
            steps.append([Step.START, self._count_after(self._first_line(position), position, 0)])
        for index, instruction in enumerate(block.instructions):
            mnemonic, operand = instruction.mnemonic, instruction.operands
            if not mnemonic.startswith(("j", "call")):
                continue
            is_indirect = operand.startswith("*") and "@GOTPCREL" not in operand
            if is_indirect and _stays_within(instruction):
                return steps + self._count_jump(instruction, position, index)
            if is_indirect and "@TLSCALL" not in operand:
                steps.append([Step.INDIRECT_CALL, self._count_call(instruction)])
            if mnemonic.startswith("jmp"):
                if not is_indirect:
                    steps.append(self._leaving(instruction))
                return steps
            counter = self._count_after(instruction.last_line, position, index + 1)
            if mnemonic.startswith("j"):
                steps.append([*self._leaving(instruction), counter])
            else:
                steps += [[Step.CALL, plain_name(symbol_in(operand))]] * (not is_indirect) + [[Step.COUNT, counter]]
        if position + 1 < len(self._mapped) and self._mapped[position + 1].id in self._mapped[position].successors:
            falls = not self._mapped[position + 1].flags & LANDING_PAD
            steps += [[Step.JUMP, self._mapped[position + 1].id]] * falls
        return steps

    def _first_line(self, position: int) -> int:
        """The one behind which a block's own instructions may be preceded by others."""
        block, lines = self._listing.blocks[position], self._part.lines
        if block.instructions and block.instructions[0].mnemonic == "endbr64":
            return block.instructions[0].last_line  # A processor that checks indirect jumps wants it first.
        line = block.line
        # At the entry, the frame information must have begun.
        while not lines[line + 1].startswith("\t") or lines[line + 1].startswith(("\t.cfi_", "\t.loc", "\t.file")):
            if lines[line + 1].startswith((".LBB", ".Ltmp")):
                break
            line += 1
        return line

    def _leaving(self, jump: Instruction) -> list[Any]:
        if jump.is_tail_call:
            return [Step.CALL, plain_name(symbol_in(jump.operands))]
        return [Step.JUMP, self._mapped[self._positions[jump.operands]].id]

    def _count_after(self, line: int, position: int, index: int) -> int:
        counter = self._part.new_counter()
        place = f"{_COUNTERS}+{8 * counter}(%rip)"
        code = [f"incq {place}"]
        if self._are_flags_live(position, index):
            adding = [f"movq {place}, %rax", "leaq 1(%rax), %rax", f"movq %rax, {place}"]
            code = [_OVER_RED_ZONE, "pushq %rax", *adding, "popq %rax", _BACK]
        self._part.lines[line] += "".join(f"\n\t{instruction}" for instruction in code)
        return counter

    def _count_jump(self, jump: Instruction, position: int, index: int) -> list[list[Any]]:
        blocks, target = self._listing.blocks, jump.operands[1:]
        begin, table = blocks[0].label, f".Lrabbet_table{self._part.new_counter()}"
        end = begin.replace("begin", "end")
        self._part.tables += [".bss", f"{table}: .fill {end}-{begin}+{_COUNTER_BYTES}"]
        self._bounds = [f"{begin}_bounds: .quad {begin}, {end}"]

        def counting(register: str) -> list[str]:
            # Some programs jump to code that they have generated.
            below, above = (f"cmpq {begin}_bounds+{at}(%rip), {register}" for at in (0, 8))
            out = f"{table}_out"
            return [below, f"jb {out}", above, f"ja {out}", f"incq {table}-{begin}({register})", f"{out}:"]

        code = counting(target)
        if (saves := self._are_flags_live(position, index)) or not re.fullmatch(r"%r\w+", target):
            if "(%rsp" in target:
                target = f"{128 + 8 + 8 * saves}+{'0' * target.startswith('(')}{target}"
            code = ["pushq %rax", f"movq {target}, %rax", *counting("%rax"), "popq %rax"]
            code = [_OVER_RED_ZONE, *["pushfq"] * saves, *code, *["popfq"] * saves, _BACK]
        self._insert_before(jump, code)
        steps = []
        for successor in self._mapped[position].successors:
            counter, label = self._part.new_counter(), blocks[self._by_id[successor]].label
            self._cells.append(f".long {table}-., {label}-., {begin}-., {_COUNTERS}+{8 * counter}-.")
            steps.append([Step.INDIRECT_JUMP, successor, counter])
        return steps

    def _count_call(self, call: Instruction) -> int:
        """Nothing below the stack pointer is in use at a call, and nor are the flags."""
        label = f".Lrabbet_site{self._part.counters}"
        self._insert_before(call, [f"pushq {call.operands[1:]}", "callq __rabbet_count_indirect", f"{label}:"])
        return self._label(label)

    def _insert_before(self, instruction: Instruction, code: list[str]) -> None:
        lines = self._part.lines
        lines[instruction.first_line] = "".join(f"\t{each}\n" for each in code) + lines[instruction.first_line]

    def _label(self, label: str) -> int:
        """An address goes into the profile as the number of a counter that nothing else uses."""
        counter = self._part.new_counter()
        self._labels.append(f".long {label}-., {_COUNTERS}+{8 * counter}-.")
        return counter

    def _are_flags_live(self, position: int, index: int) -> bool:
        pending, seen = [(position, index)], set[int]()
        while pending:
            position, index = pending.pop()
            for instruction in self._listing.blocks[position].instructions[index:]:
                if _READS_FLAGS.fullmatch(instruction.mnemonic):
                    return True
                if _SETS_FLAGS.fullmatch(instruction.mnemonic):
                    break
            else:
                following = {self._by_id[successor] for successor in self._mapped[position].successors} - seen
                seen |= following
                pending += [(successor, 0) for successor in following]
        return False


def _stays_within(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith("jmp") and not instruction.is_tail_call
