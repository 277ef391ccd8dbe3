"""Checking what callers of the library pass, so that a slip is a clear error."""

import os
from collections.abc import Iterable

from rabbet.errors import UsageError


def as_text(keyword: str, value: object) -> str:
    """A string or path that can stand in a command."""
    if not isinstance(value, str | bytes | os.PathLike):
        raise UsageError(f"{keyword} takes text or a path, not {value!r}")
    try:
        raw = os.fsencode(value)
    except UnicodeEncodeError:
        raw = b""
    if not raw or b"\0" in raw:
        raise UsageError(f"{keyword} cannot be {value!r}")
    return os.fsdecode(raw)


def as_texts(keyword: str, values: object) -> list[str]:
    """None, one, or several."""
    if values is None:
        return []
    if isinstance(values, Iterable) and not isinstance(values, str | bytes):
        return [as_text(keyword, value) for value in values]
    return [as_text(keyword, values)]
