"""`Profiling` for AArch64: reading llc's text, and the instructions of counters.

No register is known to be free, so a counter borrows two by way of the stack. None of its instructions sets a flag.
"""

import re
from collections.abc import Sequence

from rabbet.arch import counting
from rabbet.arch.counting import AsmInstruction, Flow, IsLive, JumpCounts, plain_symbol
from rabbet.arch.machine_blocks import TAIL_CALLS, CountedPart, Listing, MappedBlock, Steps

# Entries of one or two bytes are chosen before any block has grown or moved.
LLC_FLAGS = ("-aarch64-enable-compress-jump-tables=false",)
# The text does not say which extensions each function has.
ASSEMBLER_FEATURES = "+all"
TIES_JUMP_TABLES = True
PROTECTS_ONLY_PAGES = False  # Memory may be tagged, 16 bytes at a time.
LARGEST_ADDED_BLOCK = 8

_INSTRUCTION_BYTES = 4
_OPPOSITES = {"cbz": "cbnz", "tbz": "tbnz"} | {
    f"b.{one}": f"b.{other}"
    for one, other in (("eq", "ne"), ("hs", "lo"), ("mi", "pl"), ("vs", "vc"), ("hi", "ls"), ("ge", "lt"), ("gt", "le"))
}
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}
# `bti`, and the signing of a return address, which implies it.
_LANDING = re.compile(r"\t(bti|paci[ab]sp|hint\t#(25|27|32|34|36|38)\b)")
# A store between an exclusive load and its store may make them fail for ever.
_EXCLUSIVE_LOAD = r"lda?x[rp]"
# These authenticate their targets, or reach less far than a counter allows for.
_OTHER_JUMPS = r"bl?ra[ab]|bc\.|cb(?!n?z\t)"
_NOT_COUNTED = re.compile(rf"\t({_EXCLUSIVE_LOAD}|{_OTHER_JUMPS})")
_BARE_SYMBOL = re.compile(r"(?m)^(\t(?:bl?\t|(?:adrp?|ldr\w*)\t\w+, ))([A-Za-z]\w{0,3})\b(?![.$])")
_DIRECT_CALL, _DISTANCE_BITS = 0b100101, 26


def add_counters(part: CountedPart, listing: Listing, blocks: Sequence[MappedBlock]) -> list[Steps] | None:
    first, last = listing.blocks[0].line, listing.blocks[-1].line
    while not part.lines[last].startswith(".LBB_END"):
        last += 1
    if any(map(_NOT_COUNTED.match, part.lines[first:last])):
        return None
    return counting.add_counters(part, listing, blocks, _Instructions())


def for_assembler(text: str) -> str:
    """A symbol such as `d2` would be taken for a register."""
    return _BARE_SYMBOL.sub(r'\1"\2"', text)


def has_short_jump(inline_assembly: str) -> bool:
    """Any `asm goto` may have one, and LLVM cannot lengthen it."""
    return ":l}" in inline_assembly


def call_distance(image: bytes, end: int) -> int | None:
    opcode, distance = divmod(int.from_bytes(image[end - _INSTRUCTION_BYTES : end], "little"), 1 << _DISTANCE_BITS)
    signed = distance - (distance >> _DISTANCE_BITS - 1 << _DISTANCE_BITS)
    return (signed - 1) * _INSTRUCTION_BYTES if opcode == _DIRECT_CALL else None


class _Instructions:
    """See `InstructionSet`."""

    comment = "//"

    def read(self, line: str, before: str, block: MappedBlock) -> AsmInstruction:
        mnemonic, operands = _split(line)
        if mnemonic in _OPPOSITES:
            return AsmInstruction(mnemonic, Flow.JUMP | Flow.CONDITIONAL, operands.rpartition(", ")[2])
        if mnemonic == "blr" and before.startswith("\t.tlsdesccall"):
            return AsmInstruction(mnemonic, Flow.CALL)
        if mnemonic not in ("b", "br", "bl", "blr"):
            return AsmInstruction(mnemonic, Flow.LANDING if _LANDING.match(line) else Flow.NONE)
        is_tail_call = block.flags & TAIL_CALLS and not operands.startswith(".LBB")
        flow = Flow.CALL if mnemonic.startswith("bl") else Flow.JUMP | Flow.CALL if is_tail_call else Flow.JUMP
        if mnemonic.endswith("r"):
            return AsmInstruction(mnemonic, flow | Flow.INDIRECT, operands)
        return AsmInstruction(mnemonic, flow, plain_symbol(operands) if Flow.CALL in flow else operands)

    def increment(self, counter: str, is_live: IsLive) -> list[str]:
        place = f"[x16, :lo12:{counter}]"
        return _borrowing("x16", "x17", [f"adrp x16, {counter}", *_adding_one("x17", place)])

    def count_jump(self, target: str, counts: JumpCounts, is_live: IsLive) -> list[str]:
        offset, other = [register for register in ("x15", "x16", "x17") if register != target][:2]
        out = f"{counts.table}_out"
        code = [*_address_in(other, counts.bounds), f"ldp {offset}, {other}, [{other}]"]
        code += [f"sub {offset}, {target}, {offset}", f"sub {other}, {other}, {target}"]
        code += [f"orr {other}, {other}, {offset}", f"tbnz {other}, #63, {out}"]
        code += [*_address_in(other, counts.table), f"add {other}, {other}, {offset}"]
        return _borrowing(offset, other, [*code, *_adding_one(offset, f"[{other}]"), f"{out}:"])

    def count_call(self, target: str, label: str) -> list[str]:
        """The linker may put a thunk into the call, which uses x16 and x17."""
        saving = [f"stp {target}, x30, [sp, #-32]!", "stp x16, x17, [sp, #16]"]
        restoring = ["ldp x16, x17, [sp, #16]", "ldr x30, [sp, #8]", "add sp, sp, #32"]
        return [*saving, "bl __rabbet_count_indirect", f"{label}:", *restoring]

    def jump(self, label: str) -> str:
        return f"b {label}"

    def padding(self, size: int) -> str:
        return "\n\t".join(["nop"] * (size // _INSTRUCTION_BYTES))

    def reaching_further(self, line: str, label: str) -> str:
        """`tbz` reaches 32 KiB, `adr` and the other conditional jumps 1 MiB, and `b` 128 MiB."""
        mnemonic, operands = _split(line)
        *others, target = operands.split(", ")
        if mnemonic in _OPPOSITES:
            return f"\t{_OPPOSITES[mnemonic]} {', '.join([*others, label])}\n\tb {target}\n{label}:"
        if mnemonic == "adr" and target.startswith(".L"):
            return "\n".join(f"\t{each}" for each in _address_in(others[0], target))
        return line


def _split(line: str) -> tuple[str, str]:
    """The mnemonic, and the operands without a comment."""
    mnemonic, _, rest = line.strip().partition("\t")
    quoted = re.match(r'"(?:[^"\\]|\\.)*"\S*', rest) if rest.startswith('"') else None
    return mnemonic.partition(" ")[0], quoted[0] if quoted else rest.partition("//")[0].strip()


def _borrowing(first: str, second: str, code: list[str]) -> list[str]:
    """Linux has no red zone on AArch64."""
    return [f"stp {first}, {second}, [sp, #-16]!", *code, f"ldp {first}, {second}, [sp], #16"]


def _address_in(register: str, label: str) -> list[str]:
    return [f"adrp {register}, {label}", f"add {register}, {register}, :lo12:{label}"]


def _adding_one(register: str, place: str) -> list[str]:
    return [f"ldr {register}, {place}", f"add {register}, {register}, #1", f"str {register}, {place}"]
