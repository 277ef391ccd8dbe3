"""Who did what when, for `--time-trace` and `--stats`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

CALLER_LANE = 0


class Span(NamedTuple):
    action: str
    subject: str
    lane: int
    start: float
    end: float


class Timeline:
    def __init__(self) -> None:
        self._origin = time.monotonic()
        self.spans: list[Span] = []

    def now(self) -> float:
        return time.monotonic() - self._origin

    def record(self, action: str, subject: str, lane: int, start: float) -> None:
        self.spans.append(Span(action, subject, lane, start, self.now()))

    @contextmanager
    def span(self, action: str, subject: str) -> Iterator[None]:
        start = self.now()
        yield
        self.record(action, subject, CALLER_LANE, start)

    def seconds_by_action(self) -> dict[str, float]:
        seconds: dict[str, float] = {}
        for span in self.spans:
            seconds[span.action] = round(seconds.get(span.action, 0) + span.end - span.start, 6)
        return seconds

    def chrome_trace(self) -> dict[str, object]:
        lanes = [
            {
                "ph": "M",
                "name": "thread_name",
                "pid": 1,
                "tid": lane,
                "ts": 0,
                "args": {"name": "rabbet" if lane == CALLER_LANE else f"worker {lane}"},
            }
            for lane in sorted({span.lane for span in self.spans})
        ]
        spans = [
            {
                "ph": "X",
                "name": f"{span.action} {span.subject}",
                "cat": span.action,
                "pid": 1,
                "tid": span.lane,
                "ts": round(span.start * 1e6),
                "dur": round((span.end - span.start) * 1e6),
            }
            for span in self.spans
        ]
        return {"traceEvents": [*lanes, *spans], "displayTimeUnit": "ms"}
