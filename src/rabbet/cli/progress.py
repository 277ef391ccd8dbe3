"""A progress bar, shown only on a terminal and only once the work has taken a while."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rabbet.tasks.session import Progress

# A quick rebuild should not pay for importing rich.
_PATIENCE_SECONDS = 0.5
_REDRAW_SECONDS = 0.05


@contextmanager
def progress_bar(action: str) -> Iterator[Progress]:
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    next_draw = time.monotonic() + _PATIENCE_SECONDS
    draw: Progress | None = None

    def report(done: int, total: int) -> None:
        nonlocal draw, next_draw
        if on_terminal and time.monotonic() >= next_draw:
            draw = draw or stack.enter_context(_rich_bar(action))
            draw(done, total)
            next_draw = time.monotonic() + _REDRAW_SECONDS

    with ExitStack() as stack:
        yield report


@contextmanager
def _rich_bar(action: str) -> Iterator[Progress]:
    from rich import console, progress

    columns = (progress.TextColumn(action), progress.BarColumn(), progress.MofNCompleteColumn(), "parts")
    # No refreshing thread: workers are forked from this process.
    with progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False, transient=True) as bar:
        task = bar.add_task(action, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total, refresh=True)
