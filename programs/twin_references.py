"""What twins are compared with: a program that tests a flag in every block, and one that is always traced.

Each has a single body, and the indices of the twins. Run as `python -m programs.twin_references flag|always IN OUT`,
since it loads LLVM.
"""

import sys
from pathlib import Path

from rabbet import arch
from rabbet.llvm.context import Context, load_library
from rabbet.llvm.instructions import blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.toolchain.discovery import find_toolchain
from rabbet.twins.table import Table
from rabbet.twins.transform.block_table import describe_functions
from rabbet.twins.transform.hooks import Hooks, ways_from
from rabbet.twins.transform.pipeline import remove_scaffolding
from rabbet.twins.transform.preparation import prepare


def reference(bitcode: bytes, tests_flag: bool) -> bytes:
    with Context() as context, Builder(module := context.read_bitcode(bitcode)) as builder:
        indices, skipped = prepare(builder)
        table, hooks, polls = (
            Table("", describe_functions(module, indices), skipped, []),
            Hooks(builder, arch.host()),
            {},
        )
        for function, index in indices.items():
            for number, block in enumerate(blocks_of(function)):
                start = block.start
                while number == 0 and start.is_static_alloca:
                    start = start.following
                if tests_flag:
                    polls[hooks.poll(start)] = index, number
                else:
                    builder.before(start)
                    hooks.record(index, number)
            module.run_passes_on(function, "lower-guard-intrinsic")
        for poll, place in polls.items():
            onward, recording = ways_from(poll)
            builder.at_end(recording)
            builder.branch(hooks.record(*place), onward, onward)
        remove_scaffolding(module)
        hooks.describe_module(table.pack(), list(map(len, table.functions)))
        module.verify()
        return module.to_bitcode()


if __name__ == "__main__":
    kind, source, output = sys.argv[1:]
    load_library(find_toolchain().library)
    Path(output).write_bytes(reference(Path(source).read_bytes(), tests_flag=kind == "flag"))
