"""A case as a folder: its sources, and the script that builds and runs them. A trial runs that very script."""

import shlex
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from fuzz.case import VERSION_SCRIPT, Case
from fuzz.jobs import JOBS, STATS

SCRIPT = "repro.sh"
REFUSED = 100
"""The script's exit status if Rabbet has declined what its manual says that it may."""

_TEMPLATE = """\
#!/bin/bash
# Builds and runs the program with clang and lld, and with Rabbet ({job}). Exits with 0 if there is no difference.
# RABBET_BIN chooses another Rabbet. An argument, `reference` or `subject`, runs one side only.
set -eu
cd "$(dirname "$0")"
HERE=$PWD
LLVM=${{LLVM:-{llvm}}}
RABBET_BIN=${{RABBET_BIN:-{rabbet}}}
export PATH=$LLVM/bin:$PATH RABBET_LLVM=$LLVM RABBET_CACHE_DIR=$HERE/subject/cache RABBET_STATS={stats} MAKEFLAGS=-j1
ulimit -c 0 -d 4000000 -f 200000 -t 30

finely() {{ "$RABBET_BIN/python" "$HERE/cut_finely.py" {parts} "$RABBET_BIN/$1" "${{@:2}}"; }}
rabbet() {{ finely rabbet "$@"; }}
rabbet-cc() {{ finely rabbet-cc "$@"; }}
rabbet-c++() {{ finely rabbet-c++ "$@"; }}
may_refuse() {{ "$@" 2>refusal || {{ cat refusal >&2; grep -q '^rabbet: error: cannot' refusal && exit {refused}; }}; }}
run() {{ local status=0; "$@" >>output || status=$?; echo "exit status $status" >>output; }}
start_from() {{ rm -rf "$2"; cp -r "$1" "$2"; cd "$2"; }}

reference() (
  start_from sources common
{common}
  start_from ../common ../reference
{reference}
)

subject() (
  start_from common subject
{subject}
)

if [ $# = 1 ]; then
  "$1"
else
  reference
  subject
  {python} compare.py reference subject {ignored}
fi
"""


@dataclass(frozen=True)
class Tools:
    llvm: Path
    """The prefix of clang and lld."""
    rabbet: Path
    """The directory that has `rabbet`, `rabbet-cc` and their `python`."""


def write_folder(case: Case, tools: Tools, folder: Path) -> None:
    sources = folder / "sources"
    sources.mkdir(parents=True)
    for unit in case.units:
        (sources / case.file_of(unit)).write_text(case.source_of(unit))
    if any("exports.map" in flag for flag in case.link_flags):
        (sources / "exports.map").write_text(VERSION_SCRIPT)
    for helper in ("compare.py", "cut_finely.py"):
        shutil.copy(Path(__file__).with_name(helper), folder)
    (folder / SCRIPT).write_text(_script(case, tools))
    (folder / SCRIPT).chmod(0o755)


def _script(case: Case, tools: Tools) -> str:
    def block(steps: list[str]) -> str:
        return "\n".join(f"  {step}" for step in steps)

    job = JOBS[case.job]
    recipe = job.recipe(case)
    return _TEMPLATE.format(
        job=case.job,
        parts=case.parts,
        stats=STATS,
        ignored=" ".join(job.ignored),
        refused=REFUSED,
        llvm=shlex.quote(str(tools.llvm)),
        rabbet=shlex.quote(str(tools.rabbet)),
        python=shlex.quote(sys.executable),
        common=block(recipe.common),
        reference=block(recipe.reference),
        subject=block(recipe.rabbet),
    )
