"""The files of `--stats` and `--time-trace`."""

import json

from rabbet.builder.result import BuildResult
from rabbet.files import write_file
from rabbet.workers.timeline import CLUSTER_LANE, Timeline


def write_reports(
    result: BuildResult, timeline: Timeline, stats: str = "", time_trace: str = "", **more: object
) -> None:
    if stats:
        summary = {
            **more,
            "output": result.output,
            "parts": result.parts,
            "compiled": result.compiled,
            "cached": result.cached,
            "sent": sum(span.lane == CLUSTER_LANE for span in timeline.spans),
            "seconds": round(timeline.now(), 6),
            "seconds_by_action": timeline.seconds_by_action(),
            "recompiled": result.recompiled,
            "fallbacks": [fallback._asdict() for fallback in result.fallbacks],
        }
        write_file(stats, json.dumps(summary, indent=2).encode() + b"\n")
    if time_trace:
        write_file(time_trace, json.dumps(timeline.chrome_trace()).encode() + b"\n")
