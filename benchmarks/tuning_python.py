"""CPython, trained on its own PGO task and measured on other work, beside clang's PGO with ThinLTO, and BOLT."""

import os
import re
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path

import rabbet
from benchmarks.bench import RABBET, Bench, Row
from benchmarks.measure import change_between, cpu_times, seconds
from benchmarks.tuning import BOLT_FLAGS
from programs import run, tool
from programs.cpython import WholeCPython

_WORK = Path(__file__).with_name("python_work.py")
# A cache whose lines are pages is a TLB.
_CACHES = {"instruction-cache misses": (32 << 10, 8, 64), "page misses": (64 << 12, 8, 4096)}
_THIN = ("-flto=thin", "-fuse-ld=lld")


class TuningPython(Bench):
    def __init__(self, scratch: Path, rounds: int) -> None:
        super().__init__(scratch, rounds)
        self._python = WholeCPython()
        # An interpreter finds its modules only from within the tree.
        self.ours, self._pgo, self._bolted, self._other = (
            self._python.tree / f"python-{name}" for name in ("ours", "pgo", "bolt", "other")
        )
        link = self._python.link_arguments("thin", _THIN[:1])
        self._link = ["-flto", *(word.replace("-rdynamic", "-Wl,-E") for word in link)]
        os.environ["PYTHONHASHSEED"] = "0"

    def tuned(self) -> Iterator[Row]:
        profile, training = self.scratch / "profile", " ".join(["{}", *self._python.PGO_TASK, "|| true"])
        tuning = ["--train", training, "--measure", "0", "--save-profile", profile]
        run(RABBET, "tune", *self._link, "-o", self.ours, *tuning)
        failing = self._build_with_pgo()
        self._bolt()
        if self._train(self.ours) != failing or len({run(each, _WORK, "1") for each in (self.ours, self._pgo)}) > 1:
            raise SystemExit("the tuned interpreter does not behave as clang's does")
        yield from self._compare({"PGO + ThinLTO": self._pgo, "and BOLT": self._bolted})
        yield from self._costs(profile)

    def _train(self, program: Path, *settings: str) -> list[str]:
        """Some tests fail with any build, in a tree or as root. Returns those."""
        done = subprocess.run(["env", *settings, program, *self._python.PGO_TASK], capture_output=True, text=True)
        return re.findall(r"(test_\w+) failed", done.stdout)

    def _build_with_pgo(self) -> list[str]:
        raw, counts = self.scratch / "raw", self.scratch / "profdata"
        counting = self._python.link_arguments("counting", ["-fprofile-generate"])
        run(*tool("clang"), *counting, "-fprofile-generate", "-fuse-ld=lld", "-o", self._other)
        self._train(self._other, f"LLVM_PROFILE_FILE={raw}/%m.profraw")
        run(*tool("llvm-profdata"), "merge", raw, "-o", counts)
        link = self._python.compile_into(self.scratch / "objects", [f"-fprofile-use={counts}", _THIN[0]])
        run(*tool("clang"), *link, *_THIN, "-Wl,-q", "-o", self._pgo)
        return self._train(self._pgo)

    def _bolt(self) -> None:
        (raw := self.scratch / "bolt").mkdir()
        counting = ["-instrument", f"-instrumentation-file={raw}/counts", "-instrumentation-file-append-pid"]
        run(*tool("llvm-bolt"), self._pgo, *counting, "-o", self._other)
        self._train(self._other)
        run(*tool("merge-fdata"), *raw.iterdir(), "-o", counts := self.scratch / "fdata")
        run(*tool("llvm-bolt"), self._pgo, f"-data={counts}", *BOLT_FLAGS, "-o", self._bolted)

    def _compare(self, peers: dict[str, Path]) -> Iterator[Row]:
        contenders = [self.ours, *peers.values()]
        ours, *others = cpu_times([[program, _WORK, "10"] for program in contenders], 50 * self.rounds)
        for peer, theirs in zip(peers, others, strict=True):
            means = [statistics.geometric_mean(each) * 1e3 for each in (ours, theirs)]
            yield Row(f"CPython: CPU time, {change_between(theirs, ours)}", means[0], peer, means[1], "ms")
        for what, shape in _CACHES.items():
            our_misses, *misses = (self._misses(program, *shape) for program in contenders)
            yield from (Row(f"CPython: {what}", our_misses, *each, "K") for each in zip(peers, misses, strict=True))

    def _misses(self, program: Path, size: int, ways: int, line: int) -> float:
        report = self.scratch / "cachegrind"
        caches = (f"--I1={size},{ways},{line}", f"--D1={size},{ways},{line}", f"--LL={32 << 20},16,{line}")
        flags = ("--tool=cachegrind", "--cache-sim=yes", *caches, f"--cachegrind-out-file={report}")
        run("valgrind", *flags, program, _WORK, "3")
        return int(re.findall(r"(?m)^summary: \d+ (\d+)", report.read_text(errors="replace"))[0]) / 1e3

    def _costs(self, profile: Path) -> Iterator[Row]:
        """For the relink, each function that has run gets one more hot block, so that its layout is new."""
        build = [RABBET, "build", *self._link, "-o", self._other]
        shutil.rmtree(self.cache)
        cold = seconds([*build, "--profile", profile])
        changed = rabbet.Profile.load(profile)
        for counts in changed.hottest():
            counts.runs.update([block.id for block in counts.blocks if block.id not in counts.runs][:1])
        changed.save(profile)
        yield Row("CPython: relinking", seconds([*build, "--profile", profile]), "a cold build", cold)

        run(RABBET, "build", *self._link, "-o", self._bolted, "--address-map")
        run(*build, "--instrument")
        os.environ["RABBET_PROFILE"] = str(self.scratch / "unused")
        plain, counting = cpu_times(
            [[program, _WORK, "10"] for program in (self._bolted, self._other)], 10 * self.rounds
        )
        yield Row("CPython: the counting build", statistics.median(counting), "plain", statistics.median(plain))
