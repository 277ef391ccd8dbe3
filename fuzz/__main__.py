"""`python -m fuzz`."""

import argparse
import os
import sys
from pathlib import Path

from fuzz import campaign
from fuzz.folder import SCRIPT, Tools
from fuzz.generator import generate, job_of
from fuzz.jobs import JOBS
from fuzz.report import Result, describe, summarize
from fuzz.trial import Verdict
from rabbet.toolchain.discovery import find_toolchain

# Beyond this share of seeds without a reference, it is the machine or the generator that is broken.
_MOST_WITHOUT_REFERENCE = 0.1


def main() -> int:
    options = _parser().parse_args()
    tools = Tools(Path(find_toolchain().prefix), options.rabbet.absolute())
    seeds = [seed for seed in options.seeds if not options.job or job_of(seed).name in options.job]
    results: list[Result] = []
    with campaign.own_environment():
        campaign.check_tools(tools)
        for result in campaign.try_seeds(seeds, tools, options.j):
            results.append(result)
            if result.outcome.verdict is not Verdict.SAME:
                print(describe(result), flush=True)
        print(summarize(results), flush=True)
        failures = [result for result in results if result.outcome.verdict is Verdict.DIFFERENT]
        for rank, failure in enumerate(failures):
            case, folder = generate(failure.seed), options.output / f"seed-{failure.seed}"
            if rank < options.shrink:
                case = campaign.shrink_failure(case, failure.outcome, tools)
            campaign.keep(case, tools, folder)
            print(f"to repeat seed {failure.seed}{', shrunk' * (rank < options.shrink)}: {folder / SCRIPT}", flush=True)
    unchecked = sum(result.outcome.verdict is Verdict.NO_REFERENCE for result in results)
    return int(bool(failures) or not results or unchecked > _MOST_WITHOUT_REFERENCE * len(results))


def _seeds(text: str) -> range:
    start, is_range, stop = text.partition(":")
    return range(int(start), int(stop) if is_range else int(start) + 1)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m fuzz", description="Test Rabbet against clang and lld, by generation.")
    add = parser.add_argument
    add("--seeds", metavar="A:B", type=_seeds, default="0:3000", help="from A up to B, or only A (default: 0:3000)")
    add("--job", action="append", choices=JOBS, metavar="NAME", help=f"only the seeds of a job: {', '.join(JOBS)}")
    add("-j", metavar="N", type=int, default=len(os.sched_getaffinity(0)), help="how many seeds to try at once")
    add("--rabbet", metavar="BIN_DIRECTORY", type=Path, default=Path(sys.executable).parent, help="another Rabbet")
    add("--shrink", metavar="N", type=int, default=0, help="shrink the first N failures, in about a minute each")
    add("--output", metavar="DIR", type=Path, default=Path("build/fuzz"), help="for failures (default: build/fuzz)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
