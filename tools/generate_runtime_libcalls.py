"""Regenerate each `rabbet/arch/NAME/_runtime_libcalls.py`: the names in LLVM's own table of runtime library calls.

A JIT needs them in a process that never loads LLVM, with no time to start a tool. Each list has the names of all
versions of LLVM, so all must be installed. Run it with `make bindings`.
"""

import textwrap
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from rabbet import arch
from rabbet.llvm.context import Context
from rabbet.llvm.target import TargetMachine
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.discovery import how_to_get, toolchain_of
from rabbet.toolchain.version import RELEASES


def declared_for(triple: str) -> list[str]:
    with Context() as context:
        module = context.read_text(f'target triple = "{triple}"'.encode())
        with TargetMachine(module) as machine:
            machine.adopt_module()
            module.run_passes("declare-runtime-libcalls", machine=machine.handle)
        return [function.name for function in module.functions()]


def runtime_libcalls(triple: str, majors: Iterable[int] = RELEASES) -> list[str]:
    names = set[str]()
    for major in majors:
        if not (toolchain := toolchain_of(major)):
            raise SystemExit(f"there is no LLVM {major}; {how_to_get(major)}")
        with Session(SessionOptions(toolchain, may_fork=True)) as session:
            names.update(session.wait(Task(partial(declared_for, triple), "read", triple)))
    return sorted(names)


if __name__ == "__main__":
    for architecture in arch.supported():
        listed = textwrap.fill(" ".join(runtime_libcalls(architecture.triple)), 120)
        output = Path(arch.__file__).parent / architecture.name / "_runtime_libcalls.py"
        output.write_text(f'"""Written by `tools/generate_runtime_libcalls.py`."""\n\nNAMES = """\n{listed}\n"""\n')
