"""What a run prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import indent

from fuzz.jobs import JOBS
from fuzz.trial import Outcome, Verdict

_LINES_OF_DETAIL = 8


@dataclass(frozen=True)
class Result:
    seed: int
    job: str
    outcome: Outcome
    cpu_seconds: float


def describe(result: Result) -> str:
    outcome = result.outcome
    detail = "\n".join(outcome.detail.splitlines()[:_LINES_OF_DETAIL])
    return f"seed {result.seed} ({result.job}): {outcome.verdict.value}: {outcome.aspect}\n{indent(detail, '    ')}"


def summarize(results: Sequence[Result]) -> str:
    headings = ["job", "programs", *(verdict.value for verdict in Verdict), "cut", "fell back", "CPU s each"]
    groups = {job: [result for result in results if result.job == job] for job in JOBS} | {"all": list(results)}
    rows = [headings, *([name, *_counts(group)] for name, group in groups.items() if group)]
    lines = [
        row[0].ljust(10) + "".join(cell.rjust(len(top) + 2) for cell, top in zip(row[1:], headings[1:], strict=True))
        for row in rows
    ]
    reasons = Counter((result.job, reason) for result in results for reason in set(result.outcome.fallbacks))
    lines += [f"{job} fell back {count}x: {reason}" for (job, reason), count in reasons.most_common()]
    return "\n".join(lines)


def _counts(results: Sequence[Result]) -> list[str]:
    outcomes = [result.outcome for result in results]
    counts = [len(results), *(sum(outcome.verdict is verdict for outcome in outcomes) for verdict in Verdict)]
    counts += [sum(outcome.was_cut for outcome in outcomes), sum(bool(outcome.fallbacks) for outcome in outcomes)]
    return [*map(str, counts), f"{sum(result.cpu_seconds for result in results) / len(results):.2f}"]
