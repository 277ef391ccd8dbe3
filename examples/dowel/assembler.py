"""Dowel's assembly text: a line is a label, or an instruction such as `add r1 r1 r2` or `less r1 r2 loop`."""

import struct

OPERATIONS = "set move add sub mul mod and xor shr half load store jump less equal call return print halt"
INSTRUCTION = struct.Struct("BBBBi")


def assemble(text: str) -> bytes:
    lines, labels = [], {}
    for line in filter(None, (line.partition("#")[0].split() for line in [*text.splitlines(), "halt"])):
        if line[0].endswith(":"):
            labels[line[0][:-1]] = len(lines)
        else:
            lines.append(line)
    code = b""
    for at, (operation, *operands) in enumerate(lines):
        registers = [int(word[1:]) for word in operands if word not in labels and word[0] == "r"]
        others = [
            labels[word] - at if word in labels else int(word) for word in operands if word in labels or word[0] != "r"
        ]
        a, b, c = [*registers, 0, 0, 0][:3]
        code += INSTRUCTION.pack(
            OPERATIONS.split().index(operation), a, b, at in labels.values(), others[0] if others else c
        )
    return code
