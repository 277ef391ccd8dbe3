"""Static counts of the machine code of a CUDA program."""

import re
from pathlib import Path
from typing import NamedTuple

from programs.gpu import cuobjdump


class Code(NamedTuple):
    instructions: int
    loads: int
    """These and the stores are those of global memory, in the innermost loops."""
    registers: int
    stores: int


def machine_code(program: Path) -> dict[str, Code]:
    usage = cuobjdump("--dump-resource-usage", program)
    registers = dict(re.findall(r"Function (\S+):\s+REG:(\d+)", usage))
    _, *parts = re.split(r"Function : (\S+)", cuobjdump("--dump-sass", program))
    found = {}
    for symbol, text in zip(parts[::2], parts[1::2], strict=True):
        listed = {int(at, 16): line for at, line in re.findall(r"/\*([0-9a-f]{4,})\*/\s+([^;]+);", text)}
        # A kernel is padded with these.
        code = {at: line for at, line in listed.items() if line.strip() not in ("NOP", f"BRA {at:#x}")}
        found[symbol] = Code(
            len(code), _in_inner_loops("LDG", code), int(registers[symbol]), _in_inner_loops("STG", code)
        )
    return found


def _in_inner_loops(name: str, code: dict[int, str]) -> int:
    targets = {at: int(found[1], 16) for at, line in code.items() if (found := re.search(r"BRA.* (0x\w+)", line))}
    loops = [range(start, end + 1) for end, start in targets.items() if start <= end]
    inner = [loop for loop in loops if not any(o != loop and o.start in loop and o[-1] in loop for o in loops)]
    return sum(name in line and any(at in loop for loop in inner) for at, line in code.items())
