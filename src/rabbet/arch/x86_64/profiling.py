"""`Profiling` for x86-64: reading llc's AT&T syntax, and the instructions of counters."""

import re
from collections.abc import Sequence

from rabbet.arch import counting
from rabbet.arch.counting import AsmInstruction, Flow, IsLive, JumpCounts, plain_symbol
from rabbet.arch.machine_blocks import CountedPart, Listing, MappedBlock, Steps

LLC_FLAGS = ()
ASSEMBLER_FEATURES = ""
TIES_JUMP_TABLES = False
PROTECTS_ONLY_PAGES = True
LARGEST_ADDED_BLOCK = -1

_SHORT_JUMP = re.compile(r"\b(j[er]?cxz|loop\w*)\s+\$\{\d+:l\}")
_DIRECT_CALL = 0xE8
_READS_FLAGS = re.compile(r"j(?!mp).*|set.*|f?cmov.*|(adc|sbb|rcl|rcr|adox|lahf|pushf|cmc|c?ccmp|ctest).*")
# Some of these set only a few. To LLVM the flags are one register, so it relies on none of the others afterwards.
_SETS_FLAGS = re.compile(
    r"(cmp|test|add|sub|andn?|or|xor|neg|i?mul|i?div|inc|dec|sh[lr]d?|sar|ro[lr]|bt[crs]?|bs[fr]|(tz|lz|pop)cnt|call|ret)"
    r"[bwlq]|v?u?comis[sd]|v?ptest|ud2"
)
_OVER_RED_ZONE, _BACK = "leaq -128(%rsp), %rsp", "leaq 128(%rsp), %rsp"


def add_counters(part: CountedPart, listing: Listing, blocks: Sequence[MappedBlock]) -> list[Steps] | None:
    return counting.add_counters(part, listing, blocks, _Instructions())


def for_assembler(text: str) -> str:
    return text


def has_short_jump(inline_assembly: str) -> bool:
    return bool(_SHORT_JUMP.search(inline_assembly))


def call_distance(image: bytes, end: int) -> int | None:
    return int.from_bytes(image[end - 4 : end], "little", signed=True) if image[end - 5] == _DIRECT_CALL else None


class _Instructions:
    """See `InstructionSet`."""

    comment = "#"

    def read(self, line: str, before: str, block: MappedBlock) -> AsmInstruction:
        mnemonic, *operands = line.replace("notrack\t", "").split(None, 1)
        if not mnemonic.startswith(("j", "call")):
            return AsmInstruction(mnemonic, Flow.LANDING if mnemonic == "endbr64" else Flow.NONE)
        text = "".join(operands)
        quoted = re.match(r'[*(]*"(?:[^"\\]|\\.)*"\S*', text) if '"' in text else None
        operand = quoted[0] if quoted else text.partition("#")[0].strip()
        flow = Flow.CALL if mnemonic[0] == "c" else Flow.JUMP | Flow.CALL if "# TAILCALL" in line else Flow.JUMP
        if mnemonic[0] == "j" and not mnemonic.startswith("jmp"):
            flow |= Flow.CONDITIONAL
        if "@TLSCALL" in operand:
            return AsmInstruction(mnemonic, flow)
        if operand.startswith("*") and "@GOTPCREL" not in operand:
            return AsmInstruction(mnemonic, flow | Flow.INDIRECT, operand[1:])
        callee = re.sub(r"@(PLT|GOTPCREL\(%rip\))$", "", operand.removeprefix("*"))
        return AsmInstruction(mnemonic, flow, plain_symbol(callee) if Flow.CALL in flow else operand)

    def increment(self, counter: str, is_live: IsLive) -> list[str]:
        place = f"{counter}(%rip)"
        if not is_live(_READS_FLAGS, _SETS_FLAGS):
            return [f"incq {place}"]
        adding = [f"movq {place}, %rax", "leaq 1(%rax), %rax", f"movq %rax, {place}"]
        return [_OVER_RED_ZONE, "pushq %rax", *adding, "popq %rax", _BACK]

    def count_jump(self, target: str, counts: JumpCounts, is_live: IsLive) -> list[str]:
        def counting_by(register: str) -> list[str]:
            below, above = (f"cmpq {counts.bounds}+{at}(%rip), {register}" for at in (0, 8))
            out = f"{counts.table}_out"
            adding = f"incq {counts.table}-{counts.begin}({register})"
            return [below, f"jb {out}", above, f"ja {out}", adding, f"{out}:"]

        if not (saves_flags := is_live(_READS_FLAGS, _SETS_FLAGS)) and re.fullmatch(r"%r\w+", target):
            return counting_by(target)
        if "(%rsp" in target:
            # The stack pointer will have moved over the red zone, and over what is pushed.
            moved = 128 + (16 if saves_flags else 8)
            target = f"{moved}+0{target}" if target.startswith("(") else f"{moved}+{target}"
        code = ["pushq %rax", f"movq {target}, %rax", *counting_by("%rax"), "popq %rax"]
        return [_OVER_RED_ZONE, *(["pushfq", *code, "popfq"] if saves_flags else code), _BACK]

    def count_call(self, target: str, label: str) -> list[str]:
        """Nothing below the stack pointer is in use at a call, and nor are the flags."""
        return [f"pushq {target}", "callq __rabbet_count_indirect", f"{label}:"]

    def jump(self, label: str) -> str:
        return f"jmp {label}"

    def padding(self, size: int) -> str:
        return f".nops {size}"

    def reaching_further(self, line: str, label: str) -> str:
        return line  # The assembler chooses each jump's size.
