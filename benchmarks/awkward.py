"""Inputs with next to no code, on which only Rabbet's own overhead shows. These are CPU times."""

import random
import shutil
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import Command, cpu_seconds, interleaved
from programs import run, tool

FILES, CONSTANTS = 50, 20_000


class Awkward(Bench):
    def many_files(self) -> Iterator[Row]:
        sources = [self.scratch / f"{number}.c" for number in range(FILES)]
        for number, source in enumerate(sources):
            source.write_text(f"int {f'give{number}' if number else 'main'}(void) {{ return {number}; }}")
        build: Command = [RABBET, "build", *sources, "-o", self.ours]
        run(*build)
        clang: Command = [*tool("clang"), "-O2", *sources, "-o", self.theirs]
        ours, theirs = interleaved([partial(cpu_seconds, build), partial(cpu_seconds, clang)], self.rounds)
        yield Row(f"{FILES} tiny sources, unchanged", ours, "clang -O2, from scratch", theirs)

    def many_constants(self) -> Iterator[Row]:
        source, module, chance = self.scratch / "tree.c", self.scratch / "tree.bc", random.Random(0)
        nodes = (f'const struct node n{at} = {{&n{chance.randrange(at)}, "{at}"}};' for at in range(1, CONSTANTS))
        head = "const struct node { const struct node *parent; const char *name; } n0;"
        source.write_text("\n".join([head, *nodes, "int main(void) { return !n1.parent; }"]))
        run(*tool("clang"), "-O2", "-fPIE", "-Xclang", "-disable-llvm-passes", "-c", "-emit-llvm", source, "-o", module)

        def cold() -> float:
            shutil.rmtree(self.cache, ignore_errors=True)
            return cpu_seconds(self.build(module))

        clang: Command = [*tool("clang"), "-O2", module, "-o", self.theirs]
        ours, theirs = interleaved([cold, partial(cpu_seconds, clang)], self.rounds)
        yield Row(f"{CONSTANTS:,} constants that point to each other, cold", ours, "clang -O2", theirs)
