"""PolyBench without a GPU: what is proved, CUDA's machine code, and OpenMP's time on the host, beside `clang -O3`."""

import json
import os
import re
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import change_between
from benchmarks.sass import machine_code
from programs import run, tool
from programs.gpu import clang_for_cuda
from rabbet.arch import HOST_TRIPLE
from rabbet.toolchain.discovery import find_toolchain

_CUDA, _OPENMP = (Path(__file__).parent / "kernels" / name for name in ("polybench.cu", "polybench.c"))
_FORMS = {"fixed sizes": ["-DFIXED"], "sizes read": []}
_COUNTS = {"instructions": "SASS instructions", "loads": "loads in inner loops", "stores": "stores in inner loops"}
_PEER = "clang -O3"


class PolyBench(Bench):
    def machine_code(self) -> Iterator[Row]:
        for form, flags in _FORMS.items():
            self._build(_CUDA, "sm_80", flags)
            run(*clang_for_cuda("sm_80", self.scratch, _CUDA, *flags), "-o", self.theirs)
            both = machine_code(self.ours), machine_code(self.theirs)
            for problem in _problems():
                start = f"_ZN{len(problem)}{problem}"
                for field, unit in _COUNTS.items():
                    ours, theirs = (
                        sum(getattr(c, field) for name, c in each.items() if name.startswith(start)) for each in both
                    )
                    proved = f" ({self._proved(start)})" if field == "instructions" else ""
                    yield Row(f"{form}: `{problem}`{proved}", ours, _PEER, theirs, unit)

    def on_host(self) -> Iterator[Row]:
        os.environ["OMP_TARGET_OFFLOAD"] = "MANDATORY"
        stock = [*tool("clang"), "-O3", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", _OPENMP, "-lm"]
        for form, flags in _FORMS.items():
            self._build(_OPENMP, HOST_TRIPLE, [*flags, "-lm"])
            run(*stock, *flags, f"-Wl,-rpath,{find_toolchain().prefix}/lib", "-o", self.theirs)
            medians = []
            for problem in _problems():
                runs = [
                    [run(each, problem, "1").split() for each in (self.ours, self.theirs)]
                    for _ in range(10 * self.rounds)
                ]
                if len({result for pair in runs for _, result in pair}) > 1:
                    raise SystemExit(f"the results of {problem} differ")
                ours, theirs = ([1e3 * float(time) for time, _ in column] for column in zip(*runs, strict=True))
                medians.append((statistics.median(ours), statistics.median(theirs)))
                what = f"{form}: `{problem}` ({self._proved(f'_{problem}_')}), {change_between(theirs, ours)}"
                yield Row(what, medians[-1][0], _PEER, medians[-1][1], "ms")
            means = [statistics.geometric_mean(column) for column in zip(*medians, strict=True)]
            yield Row(f"{form}: geometric mean", means[0], _PEER, means[1], "ms")

    def _build(self, source: Path, target: str, flags: list[str]) -> None:
        run(
            RABBET, "offload", "build", source, *flags, "-o", self.ours, "--offload-arch", target, "--stats", self.stats
        )

    def _proved(self, in_name: str) -> str:
        """Counted over the launches of the kernels that have this in their names."""
        launches = [each for each in json.loads(self.stats.read_text())["launches"] if in_name in each["kernel"]]
        obstacles = (
            found
            for each in launches
            for text in each["obstacles"]
            if (found := re.match("no noalias for (.*?):", text))
        )
        pointers, constants = (sum(len(each[key]) for each in launches) for key in ("noalias", "constants"))
        unproved = sum(found[1].count(",") + 1 for found in obstacles)
        return f"noalias {pointers} of {pointers + unproved}, {constants} constants"


def _problems() -> list[str]:
    return re.findall(r"(?m)^namespace (\w+)", _CUDA.read_text())
