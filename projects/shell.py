"""Running a script within limits: a miscompiled program may never end, or take all memory."""

import os
import signal
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from projects.errors import ProjectError

_SECONDS = 60 * 60
_KIB_FOR_EACH_PROCESS = 4 << 20


def run_script(script: str, *, directory: Path, environment: Mapping[str, str], log: Path) -> int:
    with log.open("wb") as output:
        shell = subprocess.Popen(
            ["sh", "-ec", f"ulimit -d {_KIB_FOR_EACH_PROCESS}; ulimit -c 0; {script}"],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        return shell.wait(_SECONDS)
    except subprocess.TimeoutExpired:
        raise ProjectError(f"no end after {_SECONDS} seconds; see {log}") from None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()
