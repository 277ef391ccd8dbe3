"""Run the benchmarks, and print a Markdown table."""

import argparse
import compileall
import tempfile
from functools import partial
from pathlib import Path

import rabbet
from benchmarks.awkward import Awkward
from benchmarks.bench import Row
from benchmarks.crates import Crates
from benchmarks.driving import Driving
from benchmarks.generating import Generating
from benchmarks.giants import Giants
from benchmarks.linking import Linking
from benchmarks.offloading import Offloading
from benchmarks.optimizing import Optimizing
from benchmarks.polybench import PolyBench
from benchmarks.prefetching import Prefetching
from benchmarks.running import Running
from benchmarks.sharing import Sharing
from benchmarks.stale_profiles import StaleProfiles
from benchmarks.tracing_jit import TracingJit
from benchmarks.tuning import Tuning
from benchmarks.tuning_python import TuningPython
from benchmarks.twinning import Twinning
from benchmarks.under_numba import UnderNumba
from programs.rust import RUST_PROGRAMS
from rabbet.tasks.pool import usable_cpus
from rabbet.toolchain.discovery import find_toolchain

BENCHMARKS = {
    "optimize": (Optimizing, Optimizing.cold),
    "optimize-rebuild": (Optimizing, Optimizing.rebuild),
    "rebuild-g": (Optimizing, Optimizing.rebuild_g),
    "memory": (Optimizing, Optimizing.memory),
    "scale": (Optimizing, Optimizing.scale),
    "projection": (Optimizing, Optimizing.projection),
    "many-files": (Awkward, Awkward.many_files),
    "many-constants": (Awkward, Awkward.many_constants),
    "giant": (Giants, Giants.giant),
    "cc": (Driving, Driving.one_file),
    "lto": (Linking, Linking.lua),
    "lto-cpython-thin": (Linking, Linking.cpython_thin),
    "lto-cpython": (Linking, Linking.cpython_full),
    "lto-sharing": (Linking, Linking.second_program),
    **{
        f"cargo-{name}{'-g' * debug}": (Crates, partial(Crates.builds, name=name, debug=debug))
        for name in RUST_PROGRAMS
        for debug in (False, True)
    },
    "shared-cache": (Sharing, Sharing.sqlite),
    "cold": (Generating, Generating.cold),
    "rebuild": (Generating, Generating.rebuild),
    "program": (Generating, Generating.program),
    "split": (Generating, Generating.split),
    "run": (Running, Running.start_up),
    "steady": (Running, Running.steady),
    "long-runs": (Running, Running.long_runs),
    "jit": (Running, Running.from_python),
    "jit-memory": (Running, Running.memory),
    "numba": (UnderNumba, UnderNumba.programs),
    "layout": (Tuning, Tuning.layout),
    "tune": (Tuning, Tuning.tune),
    "tune-cpython": (TuningPython, TuningPython.tuned),
    "stale": (StaleProfiles, StaleProfiles.after_changes),
    "prefetch": (Prefetching, Prefetching.loops),
    "twins": (Twinning, Twinning.running),
    "twinning": (Twinning, Twinning.twinning),
    "tracing-jit": (TracingJit, TracingJit.programs),
    "tracing-lua": (TracingJit, TracingJit.lua),
    "cuda": (Offloading, Offloading.cuda),
    "gpu": (Offloading, Offloading.gpu),
    "openmp": (Offloading, Offloading.openmp),
    "polybench-cuda": (PolyBench, PolyBench.machine_code),
    "polybench-openmp": (PolyBench, PolyBench.on_host),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of: {', '.join(BENCHMARKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command; the median counts (default: 3)")
    options = parser.parse_args()
    if unknown := set(options.names) - BENCHMARKS.keys():
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")

    # As pip does for a wheel; a checkout may have no bytecode.
    compileall.compile_dir(Path(rabbet.__file__).parent, quiet=1)
    library = "the tuned libLLVM" if find_toolchain().tuned else "clang's own libLLVM"
    print(f"On {usable_cpus()} CPUs, with {library}. A ratio is peer / Rabbet, so above 1 is better.\n")
    print("| What | Rabbet | Peer | | Ratio |\n|---|--:|---|--:|--:|")
    for name in options.names or BENCHMARKS:
        bench, benchmark = BENCHMARKS[name]
        with tempfile.TemporaryDirectory() as scratch:
            for row in benchmark(bench(Path(scratch), options.rounds)):
                print(_formatted(row), flush=True)


def _formatted(row: Row) -> str:
    ratio, digits = row.ours and row.peer / row.ours, 2 if row.unit == "s" else 0
    shown = f"{ratio:.{3 if ratio < 1.1 else 2}f}" if row.ours else "-"
    ours, peer = (f"{value:,.{digits}f} {row.unit}" for value in (row.ours, row.peer))
    return f"| {row.what} | {ours} | {row.peer_name} | {peer} | {shown} |"


if __name__ == "__main__":
    main()
