"""The files of `--stats` and `--time-trace`."""

import json

from rabbet.builder.result import BuildResult
from rabbet.files import write_file
from rabbet.workers.timeline import Timeline


def write_stats(path: str, result: BuildResult, timeline: Timeline) -> None:
    stats = {
        "parts": result.parts,
        "compiled": result.compiled,
        "cached": result.cached,
        "seconds": round(timeline.now(), 6),
        "seconds_by_action": timeline.seconds_by_action(),
        "recompiled": result.recompiled,
    }
    write_file(path, json.dumps(stats, indent=2).encode() + b"\n")


def write_time_trace(path: str, timeline: Timeline) -> None:
    write_file(path, json.dumps(timeline.chrome_trace()).encode() + b"\n")
