"""A sample of Numba's own tests, which ship in its wheel, with and without Rabbet. The same must pass.

    python -m programs.numba_suite [--each N] [--only stock|rabbet] [MODULE...]

Each module gives a few tests, chosen by a fixed seed, and runs in a process of its own. Results are kept in
`build/programs`, and a module that has one without Rabbet is not run that way again.
"""

import argparse
import importlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import distribution, version
from pathlib import Path

from programs import HOME

# These start debuggers, compilers or whole test runs of their own, none of which goes through Rabbet.
_LEFT_OUT = ("gdb", "pycc", "test_runtests", "test_parallel_backend", "test_num_threads", "test_cli", "test_import")
_SECONDS_FOR_A_TEST = 120


def modules() -> list[str]:
    files = (file for file in distribution("numba").files or () if file.parts[:2] == ("numba", "tests"))
    names = (".".join(file.with_suffix("").parts) for file in files if file.match("test_*.py"))
    return sorted(name for name in names if not any(word in name for word in _LEFT_OUT))


def outcomes(module: str, each: int, arm: str) -> dict[str, str]:
    """A test that ends the process is recorded so, and the others go on in a new one."""
    kept = HOME / f"numba-{version('numba')}" / f"{module}.{each}.{arm}"
    if arm == "rabbet" or not kept.exists():
        kept.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            log, done = Path(scratch, "log"), -1
            log.touch()
            command = [
                sys.executable,
                "-m",
                __spec__.name,
                "--in-process",
                log,
                "--each",
                str(each),
                "--only",
                arm,
                module,
            ]
            settings = {"PYTHONPATH": str(HOME.parent.parent), "NUMBA_CACHE_DIR": "", "OPENBLAS_NUM_THREADS": "1"}
            with kept.with_suffix(f".{arm}.log").open("wb") as messages:
                while done < (done := len(_read(log))) and subprocess.call(
                    command, cwd=scratch, env=os.environ | settings, stdout=messages, stderr=messages
                ):
                    pass
            kept.write_bytes(log.read_bytes())
    return _read(kept)


def run_in_process(module: str, each: int, arm: str, log: Path) -> None:
    if arm == "rabbet":
        assert importlib.import_module("rabbet.numba").enable()
    tests = sorted(_flattened(unittest.defaultTestLoader.loadTestsFromName(module)), key=lambda test: test.id())
    chosen = sorted(random.Random(module).sample(range(len(tests)), min(each, len(tests))))
    with log.open("a", buffering=1) as file:
        for test in (tests[at] for at in chosen if tests[at].id() not in _read(log)):
            print(json.dumps([test.id(), "ended the process"]), file=file)
            signal.alarm(_SECONDS_FOR_A_TEST)
            result = unittest.TextTestRunner().run(unittest.TestSuite([test]))
            outcome = "failed" if not result.wasSuccessful() else "skipped" if result.skipped else "passed"
            print(json.dumps([test.id(), outcome]), file=file)


def _flattened(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for member in suite:
        yield from _flattened(member) if isinstance(member, unittest.TestSuite) else [member]


def _read(log: Path) -> dict[str, str]:
    return dict(map(json.loads, log.read_text().splitlines()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", metavar="MODULE")
    parser.add_argument("--each", type=int, default=7, help="how many tests to take from a module")
    parser.add_argument("--only", choices=("stock", "rabbet"))
    parser.add_argument("--in-process", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.in_process:
        run_in_process(options.modules[0], options.each, options.only, options.in_process)
        return 0
    found = {}
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        for arm in [options.only] if options.only else ["stock", "rabbet"]:
            results = threads.map(lambda name, arm=arm: outcomes(name, options.each, arm), options.modules or modules())
            found[arm] = {test: outcome for result in results for test, outcome in result.items()}
            print(arm, dict(Counter(found[arm].values())), flush=True)
    stock, ours = found.get("stock", {}), found.get("rabbet", {})
    different = [test for test in stock | ours if stock.get(test) != ours.get(test)] if len(found) == 2 else []
    for test in different:
        print(f"{test}: {stock.get(test)} without Rabbet, and {ours.get(test)} with it")
    return bool(different)


if __name__ == "__main__":
    sys.exit(main())
