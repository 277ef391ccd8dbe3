"""A tracing JIT for the interpreter in `dowel.c`.

usage: python examples/dowel/jit.py [--plain] PROGRAM.dowel
"""

import sys
from pathlib import Path

from assembler import INSTRUCTION, assemble

import rabbet

INTERPRETER = Path(__file__).with_name("dowel.c")


def add_tracing_interpreter(jit: rabbet.JIT, fail_if: str = "", **when: int) -> None:
    earlier: list[rabbet.Trace] = []

    def compile_trace(trace: rabbet.Trace) -> int:
        name = f"trace{len(earlier)}"
        # With the earlier traces, new code also has the paths that this one has happened not to take.
        jit.add(trace.to_ir(name, also=earlier, fail_if=fail_if))
        earlier.append(trace)
        return jit.address(name)

    jit.add(rabbet.twin(INTERPRETER, control_points="marked"))
    jit.on_trace(compile_trace, **when)


def run(jit: rabbet.JIT, text: str) -> int:
    code = assemble(text)
    return jit.function("dowel")(code, len(code) // INSTRUCTION.size)


def main(*arguments: str) -> int:
    with rabbet.JIT(tiers=False, defines=["UNMARKED"]) as jit:
        if "--plain" in arguments:
            jit.add(INTERPRETER)
        else:
            add_tracing_interpreter(jit)
        return run(jit, Path(arguments[-1]).read_text())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
