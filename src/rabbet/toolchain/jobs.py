"""The commands that clang's driver would run. It is the only sound reader of its own command line."""

import os
import re

Job = list[str]

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_BANNER_FIELDS = "Target|Thread model|InstalledDir|Build config|.*[Cc]onfiguration file.*"
_BANNER = rf"(?m)^(.*clang version .*|({_BANNER_FIELDS}): .*| \(in-process\))\n"


def read_jobs(printed: bytes) -> tuple[list[Job], str]:
    """The jobs in the output of `clang -###`, and what else the driver said."""
    jobs = []

    def take(line: re.Match[str]) -> str:
        jobs.append([re.sub(r"(?s)\\(.)", r"\1", word[1:-1]) for word in re.findall(_QUOTED, line[0], re.DOTALL)])
        return ""

    rest = re.sub(rf"(?ms)^(?: {_QUOTED})+$\n?", take, os.fsdecode(printed))
    return jobs, re.sub(_BANNER, "", rest)


def split_output(job: Job) -> tuple[list[str], str]:
    """A job's arguments without `-o FILE`, and that file."""
    at = job.index("-o")
    return [*job[1:at], *job[at + 2 :]], job[at + 1]
