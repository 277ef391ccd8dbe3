"""A task's result in two parts: a report in JSON, and its bytes. The cache keeps only bytes."""

import json
from typing import Any


def with_report(report: object, content: bytes) -> bytes:
    return json.dumps(report).encode() + b"\n" + content


def split_report(result: bytes) -> tuple[Any, bytes]:
    report, _, content = result.partition(b"\n")
    return json.loads(report), content
