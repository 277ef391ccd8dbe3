"""Who did what when, for `--time-trace` and `--stats`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

CALLER_LANE, CLUSTER_LANE = 0, -1


class Span(NamedTuple):
    """One task, or one step of the caller's own. Lanes above zero are workers."""

    action: str
    subject: str
    lane: int
    start: float
    end: float


class Timeline:
    """The spans of a session, in seconds from its start."""

    def __init__(self, *, is_recording: bool = True) -> None:
        self._origin, self._is_recording = time.monotonic(), is_recording
        self.spans: list[Span] = []

    def now(self) -> float:
        return time.monotonic() - self._origin

    def record(self, action: str, subject: str, lane: int, start: float) -> None:
        if self._is_recording:
            self.spans.append(Span(action, subject, lane, start, self.now()))

    @contextmanager
    def span(self, action: str, subject: str) -> Iterator[None]:
        start = self.now()
        yield
        self.record(action, subject, CALLER_LANE, start)

    def summary(self) -> dict[str, object]:
        """Its fields in `--stats`."""
        if not self._is_recording:
            return {}
        seconds: dict[str, float] = {}
        for span in self.spans:
            seconds[span.action] = round(seconds.get(span.action, 0) + span.end - span.start, 6)
        sent = sum(span.lane == CLUSTER_LANE for span in self.spans)
        return {"sent": sent, "seconds": round(self.now(), 6), "seconds_by_action": seconds}

    def chrome_trace(self) -> bytes:
        """The file of `--time-trace`."""
        import json

        spans = self._in_lanes()
        lanes = [
            {"ph": "M", "name": "thread_name", "pid": 1, "tid": number, "ts": 0, "args": {"name": name}}
            for number, name in sorted({(number, name) for number, name, _ in spans})
        ]
        events = [
            {
                "ph": "X",
                "name": f"{span.action} {span.subject}",
                "cat": span.action,
                "pid": 1,
                "tid": number,
                "ts": round(span.start * 1e6),
                "dur": round((span.end - span.start) * 1e6),
            }
            for number, _, span in spans
        ]
        return json.dumps({"traceEvents": [*lanes, *events], "displayTimeUnit": "ms"}).encode() + b"\n"

    def _in_lanes(self) -> list[tuple[int, str, Span]]:
        """Spans in one lane must not overlap, so the cluster gets as many lanes as it needs."""
        placed = []
        first_free = max((span.lane for span in self.spans), default=0) + 1
        busy_until: list[float] = []
        for span in sorted(self.spans, key=lambda span: span.start):
            if span.lane == CLUSTER_LANE:
                free = next((at for at, end in enumerate(busy_until) if end <= span.start), len(busy_until))
                busy_until[free : free + 1] = [span.end]
                placed.append((first_free + free, f"cluster {free + 1}", span))
            else:
                placed.append((span.lane, "rabbet" if span.lane == CALLER_LANE else f"worker {span.lane}", span))
        return placed
