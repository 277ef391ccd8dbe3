"""Trying one case: both sides are built and run, and then compared."""

import enum
import json
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fuzz.case import EXIT_STATUS, Case
from fuzz.compare import differences
from fuzz.folder import REFUSED, SCRIPT, Tools, write_folder
from fuzz.jobs import JOBS, STATS

_SECONDS_FOR_A_SIDE = 120


class Verdict(enum.Enum):
    SAME = "same"
    DIFFERENT = "different"
    REFUSED = "refused"
    NO_REFERENCE = "no reference"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    aspect: str = ""
    """What differs."""
    detail: str = ""
    was_cut: bool = False
    fallbacks: tuple[str, ...] = ()
    """The reasons for which a stock tool did some of the work."""


def try_case(case: Case, tools: Tools) -> Outcome:
    with tempfile.TemporaryDirectory(prefix="fuzz-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        write_folder(case, tools, folder)
        status, log = _run_side(folder, "reference")
        if status:
            return Outcome(Verdict.NO_REFERENCE, "build", log)
        if (ending := _last_line(folder / "reference/output")) != f"exit status {EXIT_STATUS}":
            return Outcome(Verdict.NO_REFERENCE, "run", f"{log}\n{ending}".strip())

        status, log = _run_side(folder, "subject")
        if status:
            return Outcome(Verdict.REFUSED if status == REFUSED else Verdict.DIFFERENT, "build", log)
        job, fallbacks = JOBS[case.job], _fallbacks(case, folder / "subject" / STATS)
        was_cut = (folder / "subject/was-cut").exists() or (job.always_cuts and not fallbacks)
        for aspect, detail in differences(folder / "reference", folder / "subject", job.ignored):
            return Outcome(Verdict.DIFFERENT, aspect, f"{detail}\n{log}".strip(), was_cut, fallbacks)
        return Outcome(Verdict.SAME, was_cut=was_cut, fallbacks=fallbacks)


def _run_side(folder: Path, side: str) -> tuple[int, str]:
    """The exit status, and the messages."""
    with open(folder / f"{side}.log", "w+", errors="replace") as log:
        # A pipe would stay open for as long as the JIT's server lingers.
        script = subprocess.Popen(
            ["bash", folder / SCRIPT, side],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            start_new_session=True,
        )
        try:
            status = script.wait(_SECONDS_FOR_A_SIDE)
        except subprocess.TimeoutExpired:
            return 1, f"no end after {_SECONDS_FOR_A_SIDE} seconds"
        finally:
            if script.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(script.pid, signal.SIGKILL)
                script.wait()
        log.seek(0)
        return status, log.read().strip()


def _last_line(path: Path) -> str:
    return path.read_text(errors="replace").splitlines()[-1]


def _fallbacks(case: Case, stats: Path) -> tuple[str, ...]:
    written = json.loads(stats.read_text()) if stats.exists() else {}
    reasons = tuple(fallback["reason"] for fallback in written.get("fallbacks", ()))
    is_small_file = case.parts == 1
    if reasons or written.get("parts") or is_small_file or not JOBS[case.job].writes_stats:
        return reasons
    return ("no reason was given",)
