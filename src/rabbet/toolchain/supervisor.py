"""A script that runs a shell command, and later ends every process that the command has started.

A process group would not do: `timeout`, `setsid` and daemons leave it, and outside the caller's group a command loses
the terminal. As a subreaper, this process stays the ancestor of them all. It reports the command's status and seconds
on standard output, and ends what is left when standard input has data or closes, as it does however the caller dies.
"""

import ctypes
import os
import select
import signal
import sys
import threading
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 2


def main(command: str, callers_group: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_RDWR, 0) for stream in (0, 1)]
    start = time.perf_counter()
    shell = os.posix_spawn(
        "/bin/sh",
        ["/bin/sh", "-c", command],
        os.environ,
        file_actions=quiet,
        setpgroup=callers_group,
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores these.
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # The caller reads the command's messages until they end.
    reaper = threading.Thread(target=_reap, args=(shell, start), daemon=True)
    reaper.start()
    select.select([0], [], [])
    _signal_descendants(signal.SIGTERM)
    reaper.join(_GRACE_SECONDS)
    # Again and again, since they may fork. One that runs as another user is beyond us.
    deadline = time.monotonic() + _GRACE_SECONDS
    while reaper.is_alive() and time.monotonic() < deadline:
        _signal_descendants(signal.SIGKILL)
        reaper.join(0.02)


def _reap(shell: int, start: float) -> None:
    """Returns when there is no descendant left."""
    with suppress(ChildProcessError):
        while True:
            process, status = os.wait()
            if process == shell:
                with suppress(BrokenPipeError):
                    os.write(1, f"{os.waitstatus_to_exitcode(status)} {time.perf_counter() - start}\n".encode())


def _signal_descendants(number: int) -> None:
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
    waiting = children.pop(os.getpid(), [])
    while waiting:
        process = waiting.pop()
        waiting += children.pop(process, [])
        with suppress(OSError):
            os.kill(process, number)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
