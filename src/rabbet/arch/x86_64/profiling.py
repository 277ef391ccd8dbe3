"""`Profiling` for x86-64: reading llc's AT&T syntax, and inserting counters into it.

Few places need one. A block's count is the sum of its incoming edges, unless one of those comes from further down or
from nowhere, so only such blocks have a counter. A conditional jump has one just behind it, and what it took is the
difference. A call has one behind it too, since it may return twice or never. An indirect call goes to a hash
table, under its two addresses (`include/arch_counters.h`). An indirect jump has a table as long as its function, and
counts at its target's offset.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rabbet.arch.machine_blocks import COUNTER_BYTES, LANDING_PAD, CountedPart, Listing, MappedBlock, Step, Steps

ASSEMBLER_PROCESSOR = "x86-64"

_INLINE_ASSEMBLY = "#APP"
_BLOCK_END = re.compile(r"\.LBB_END\d+_\d+:")
_SHORT_JUMP = re.compile(r"\b(j[er]?cxz|loop\w*)\s+\$\{\d+:l\}")
_DIRECT_CALL = 0xE8
_READS_FLAGS = re.compile(
    rf"j(?!mp).*|set.*|f?cmov.*|(adc|sbb|rcl|rcr|adox|lahf|pushf|cmc|c?ccmp|ctest).*|{_INLINE_ASSEMBLY}"
)
# Some of these set only a few. To LLVM the flags are one register, so it relies on none of the others afterwards.
_SETS_FLAGS = re.compile(
    r"(cmp|test|add|sub|andn?|or|xor|neg|i?mul|i?div|inc|dec|sh[lr]d?|sar|ro[lr]|bt[crs]?|bs[fr]|(tz|lz|pop)cnt|call|ret)"
    r"[bwlq]|v?u?comis[sd]|v?ptest|ud2"
)
_OVER_RED_ZONE, _BACK = "leaq -128(%rsp), %rsp", "leaq 128(%rsp), %rsp"


def add_counters(part: CountedPart, listing: Listing, blocks: Sequence[MappedBlock]) -> list[Steps] | None:
    return _CountedFunction(part, listing, blocks).instrument()


def has_short_jump(inline_assembly: str) -> bool:
    return bool(_SHORT_JUMP.search(inline_assembly))


def call_distance(image: bytes, end: int) -> int | None:
    return int.from_bytes(image[end - 4 : end], "little", signed=True) if image[end - 5] == _DIRECT_CALL else None


class _AsmInstruction(NamedTuple):
    """One line of llc's text, or a whole piece of inline assembly, whose mnemonic is `#APP`."""

    first_line: int
    last_line: int
    mnemonic: str
    operands: str
    is_tail_call: bool = False

    @property
    def is_jump_within_function(self) -> bool:
        return self.mnemonic.startswith("jmp") and not self.is_tail_call


class _CountedFunction:
    """One function, while it is instrumented. A `position` is a block's index in the compiler's order."""

    def __init__(self, part: CountedPart, listing: Listing, mapped: Sequence[MappedBlock]) -> None:
        self._part, self._listing, self._mapped = part, listing, mapped
        self._code = [_read_instructions(part.lines, block.line) for block in listing.blocks]
        self._positions = {block.label: position for position, block in enumerate(listing.blocks)}
        self._by_id = {block.id: position for position, block in enumerate(mapped)}
        self._labels: list[str] = []
        self._cells: list[str] = []
        self._bounds: list[str] = []

    def instrument(self) -> list[Steps] | None:
        """For each block, its steps. None if it jumps in a way that we do not follow."""
        blocks = self._listing.blocks
        jumps = (i for code in self._code for i in code if i.mnemonic[0] == "j" and not i.is_tail_call)
        if any(jump.operands not in self._positions and not jump.operands.startswith("*") for jump in jumps):
            return None
        flags, _, tie = self._listing.map_section.partition(",@llvm_bb_addr_map")
        counted, targets = self._blocks_to_count()
        steps = [self._steps(position, is_counted=position in counted) for position in range(len(blocks))]
        steps[0].insert(0, [Step.ENTRY, self._label(blocks[0].label)])
        for position in targets - {len(blocks) - 1}:
            # The counts of two targets must not overlap.
            if (missing := COUNTER_BYTES - self._mapped[position].size) > 0:
                self._part.lines[self._first_line(position)] += f"\n\t.nops {missing}"
        tables = ("rabbet_labels", "a", self._labels), ("rabbet_cells", "a", self._cells)
        for name, access, entries in (*tables, ("rabbet_bounds", "aw", self._bounds)):
            if entries:
                self._part.tables += [f'.section {name},"{access}{flags[1:]},@progbits{tie}', ".p2align 3", *entries]
        return steps

    def _blocks_to_count(self) -> tuple[set[int], set[int]]:
        """Those that need a counter at their start, and those that an indirect jump may reach."""
        counted, targets = {0}, set[int]()
        for position, (code, mapped) in enumerate(zip(self._code, self._mapped, strict=True)):
            successors = {self._by_id[successor] for successor in mapped.successors}
            direct = {self._positions[i.operands] for i in code if i.operands in self._positions}
            counted.update(target for target in direct if target <= position)
            if mapped.flags & LANDING_PAD:
                counted.add(position)
            if any(i.operands.startswith("*") and i.is_jump_within_function for i in code):
                targets |= successors
            if any(instruction.mnemonic == _INLINE_ASSEMBLY for instruction in code):
                counted |= successors  # It may be an `asm goto`.
        return counted, targets

    def _steps(self, position: int, *, is_counted: bool) -> Steps:
        steps: Steps = []
        if is_counted:
            steps.append([Step.START, self._count_after(self._first_line(position), position, 0)])
        for index, instruction in enumerate(self._code[position]):
            mnemonic, operand = instruction.mnemonic, instruction.operands
            if not mnemonic.startswith(("j", "call")):
                continue
            is_indirect = operand.startswith("*") and "@GOTPCREL" not in operand
            if is_indirect and instruction.is_jump_within_function:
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
                continue
            if not is_indirect:
                steps.append([Step.CALL, _callee_in(operand)])
            steps.append([Step.COUNT, counter])
        following = self._mapped[position + 1] if position + 1 < len(self._mapped) else None
        if following and following.id in self._mapped[position].successors and not following.flags & LANDING_PAD:
            steps.append([Step.JUMP, following.id])  # It falls through.
        return steps

    def _first_line(self, position: int) -> int:
        """The line behind which code may be inserted at a block's start."""
        code, lines, line = self._code[position], self._part.lines, self._listing.blocks[position].line
        if code and code[0].mnemonic == "endbr64":
            return code[0].last_line  # A processor that checks indirect jumps wants it first.
        # At the entry, new code must follow `.cfi_startproc`.
        while not lines[line + 1].startswith("\t") or lines[line + 1].startswith(("\t.cfi_", "\t.loc", "\t.file")):
            if lines[line + 1].startswith((".LBB", ".Ltmp")):
                break
            line += 1
        return line

    def _leaving(self, jump: _AsmInstruction) -> list[Any]:
        """The step of a direct jump."""
        if jump.is_tail_call:
            return [Step.CALL, _callee_in(jump.operands)]
        return [Step.JUMP, self._mapped[self._positions[jump.operands]].id]

    def _count_after(self, line: int, position: int, index: int) -> int:
        """Insert a counter behind a line, where the block goes on with the instruction of this index."""
        counter = self._part.new_counter()
        place = f"{self._part.address_of(counter)}(%rip)"
        code = [f"incq {place}"]
        if self._are_flags_live(position, index):
            adding = [f"movq {place}, %rax", "leaq 1(%rax), %rax", f"movq %rax, {place}"]
            code = [_OVER_RED_ZONE, "pushq %rax", *adding, "popq %rax", _BACK]
        self._part.lines[line] += "".join(f"\n\t{instruction}" for instruction in code)
        return counter

    def _count_jump(self, jump: _AsmInstruction, position: int, index: int) -> Steps:
        """Count an indirect jump in a table that parallels the function's code. A cell tells the runtime where."""
        blocks, target = self._listing.blocks, jump.operands[1:]
        begin, table = blocks[0].label, f".Lrabbet_table{self._part.new_counter()}"
        end = begin.replace("begin", "end")
        self._part.tables += [".bss", f"{table}: .fill {end}-{begin}+{COUNTER_BYTES}"]
        self._bounds = [f"{begin}_bounds: .quad {begin}, {end}"]

        def counting(register: str) -> list[str]:
            # Some programs jump to code that they have generated.
            below, above = (f"cmpq {begin}_bounds+{at}(%rip), {register}" for at in (0, 8))
            out = f"{table}_out"
            return [below, f"jb {out}", above, f"ja {out}", f"incq {table}-{begin}({register})", f"{out}:"]

        code = counting(target)
        if (saves_flags := self._are_flags_live(position, index)) or not re.fullmatch(r"%r\w+", target):
            if "(%rsp" in target:
                # The stack pointer will have moved over the red zone, and over what is pushed.
                moved = 128 + (16 if saves_flags else 8)
                target = f"{moved}+0{target}" if target.startswith("(") else f"{moved}+{target}"
            code = ["pushq %rax", f"movq {target}, %rax", *counting("%rax"), "popq %rax"]
            code = [_OVER_RED_ZONE, *(["pushfq", *code, "popfq"] if saves_flags else code), _BACK]
        self._insert_before(jump, code)
        steps = []
        for successor in self._mapped[position].successors:
            counter, label = self._part.new_counter(), blocks[self._by_id[successor]].label
            self._cells.append(f".long {table}-., {label}-., {begin}-., {self._part.address_of(counter)}-.")
            steps.append([Step.INDIRECT_JUMP, successor, counter])
        return steps

    def _count_call(self, call: _AsmInstruction) -> int:
        """Nothing below the stack pointer is in use at a call, and nor are the flags."""
        label = f".Lrabbet_site{self._part.counters}"
        self._insert_before(call, [f"pushq {call.operands[1:]}", "callq __rabbet_count_indirect", f"{label}:"])
        return self._label(label)

    def _insert_before(self, instruction: _AsmInstruction, code: list[str]) -> None:
        lines = self._part.lines
        lines[instruction.first_line] = "".join(f"\t{each}\n" for each in code) + lines[instruction.first_line]

    def _label(self, label: str) -> int:
        """Give an address a number for the profile: that of a counter which nothing else uses."""
        counter = self._part.new_counter()
        self._labels.append(f".long {label}-., {self._part.address_of(counter)}-.")
        return counter

    def _are_flags_live(self, position: int, index: int) -> bool:
        pending, seen = [(position, index)], set[int]()
        while pending:
            position, index = pending.pop()
            for instruction in self._code[position][index:]:
                if _READS_FLAGS.fullmatch(instruction.mnemonic):
                    return True
                if _SETS_FLAGS.fullmatch(instruction.mnemonic):
                    break
            else:
                following = {self._by_id[successor] for successor in self._mapped[position].successors} - seen
                seen |= following
                pending += [(successor, 0) for successor in following]
        return False


def _read_instructions(lines: list[str], label_line: int) -> list[_AsmInstruction]:
    code, number = [], label_line + 1
    while not _BLOCK_END.match(line := lines[number]):
        first = number
        if line == f"\t{_INLINE_ASSEMBLY}":
            number = lines.index("\t#NO_APP", number)
            code.append(_AsmInstruction(first, number, _INLINE_ASSEMBLY, ""))
        elif line.startswith("\t") and line[1:2] not in ".#":
            mnemonic, *operands = line.replace("notrack\t", "").split(None, 1)
            text, is_tail_call = "".join(operands), "# TAILCALL" in line
            quoted = re.match(r'[*(]*"(?:[^"\\]|\\.)*"\S*', text) if '"' in text else None
            operand = quoted[0] if quoted else text.partition("#")[0].strip()
            code.append(_AsmInstruction(first, number, mnemonic, operand, is_tail_call))
        number += 1
    return code


def _callee_in(operand: str) -> str:
    """The symbol that a direct call names."""
    name = re.sub(r"@(PLT|GOTPCREL\(%rip\))$", "", operand.removeprefix("*")).removesuffix("$local")
    if name.startswith('"'):
        return re.sub(r"\\(.)", lambda found: "\n" if found[1] == "n" else found[1], name[1:-1])
    return name.removeprefix(".L") if "$local" in operand else name
