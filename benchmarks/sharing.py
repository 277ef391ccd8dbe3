"""A fresh machine with a shared cache in S3, behind a proxy that delays each request."""

import os
from collections.abc import Iterator
from functools import partial

import programs
from benchmarks.bench import Bench, Row
from benchmarks.edits import edited_modules, reassembled
from benchmarks.measure import interleaved
from programs import s3

LATENCY = 0.05


class Sharing(Bench):
    def sqlite(self) -> Iterator[Row]:
        module = reassembled(programs.sqlite(optimized=False), self.scratch / "sqlite.bc")
        edited = self.scratch / "edited.bc"
        with s3.s3_server(self.scratch, "team") as (direct, _), s3.proxy(direct, latency=LATENCY) as port:
            os.environ |= s3.environment_for(port)
            prefixes = iter(range(self.rounds))

            def build(location: str, source: os.PathLike[str] = module) -> float:
                os.environ["RABBET_SHARED_CACHE"] = location
                try:
                    return self.cold_build(source)
                finally:
                    del os.environ["RABBET_SHARED_CACHE"]

            contenders = [
                partial(build, ""),
                lambda: build(f"s3://team/{next(prefixes)}"),
                partial(build, "s3://team/0"),
            ]
            cold, filling, full = interleaved(contenders, self.rounds)
            edits = sorted(build("s3://team/0", edited) for _ in edited_modules(module, 5, edited))
        for what, time in (("full", full), ("full, after an edit", edits[2]), ("empty", filling)):
            yield Row(f"SQLite: the shared cache is {what}", time, "no cache", cold)
