"""Reading what users pass, so that a slip is a clear error."""

import os
from collections.abc import Iterable, Sequence

from rabbet.system.errors import RabbetError, UsageError, cannot

_DEEPEST_RESPONSE_FILE = 32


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


def expand_response_files(arguments: Sequence[str], depth: int = 0) -> list[str]:
    """Replace each `@FILE` with the arguments in it, which are quoted as in a shell."""
    expanded = []
    for argument in arguments:
        if argument.startswith("@") and len(argument) > 1:
            if depth == _DEEPEST_RESPONSE_FILE:
                raise RabbetError(f"the response file '{argument[1:]}' includes itself")
            expanded += expand_response_files(_read_response_file(argument[1:]), depth + 1)
        else:
            expanded.append(argument)
    return expanded


def response_file(arguments: Iterable[str]) -> bytes:
    """The content of one that LLVM's tools read back as these arguments."""
    escaped = (argument.replace("\\", "\\\\").replace('"', '\\"') for argument in arguments)
    return os.fsencode("\n".join(f'"{argument}"' for argument in escaped))


def _read_response_file(path: str) -> list[str]:
    import shlex

    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            text = file.read()
        if "\0" in text:
            raise ValueError("this is not UTF-8 text")
        return shlex.split(text)
    except OSError as error:
        raise cannot(f"read the response file '{path}'", error) from None
    except ValueError as error:
        raise RabbetError(f"{path}: cannot read it as a response file: {error}") from None
