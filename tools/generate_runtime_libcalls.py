"""Regenerate `rabbet/llvm/_runtime_libcalls.py`: the names in LLVM's own table of runtime library calls.

A JIT needs them in a process that never loads LLVM, with no time to start a tool. Run it with `make bindings`.
"""

import re
import textwrap
from pathlib import Path

from rabbet.toolchain.discovery import find_toolchain
from rabbet.toolchain.tools import HOST_TRIPLE

OUTPUT = Path(__file__).parent.parent / "src/rabbet/llvm/_runtime_libcalls.py"


def runtime_libcalls() -> list[str]:
    module = f'target triple = "{HOST_TRIPLE}"'.encode()
    run = find_toolchain().run("opt", ["-passes=declare-runtime-libcalls", "-S"], module)
    if run.status:
        raise SystemExit(run.messages)
    return sorted(re.findall(r"(?m)^declare .*?@([\w.$]+)\(", run.output.decode()))


if __name__ == "__main__":
    names = textwrap.fill(" ".join(runtime_libcalls()), 120)
    OUTPUT.write_text(f'"""Written by `tools/generate_runtime_libcalls.py`."""\n\nNAMES = """\n{names}\n"""\n')
