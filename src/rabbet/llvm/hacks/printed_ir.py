"""Renaming within the IR text that LLVM has printed.

The C API can rename neither types, comdats nor named metadata, and the linker merges and reorders what it is given.
LLVM's own printing is regular enough for those names to be found as tokens. LLVM parses the result.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from rabbet.llvm.library import encode

_NAME = r'"[^"]*"|[-\w$.\\]+'
_TOKEN = re.compile(
    rf'^(?P<label>{_NAME}):|(?P<sigil>[@%$!#]|identifier: )(?P<name>{_NAME})|"[^"]*"|[A-Za-z_][-\w$.]*|;.*',
    re.MULTILINE | re.ASCII,
)
_STATEMENT = re.compile(r"^define .*\n(?:[^}\n].*\n|\n)*}$|^[^;\n].*(?:\n +.*)*", re.MULTILINE)
_FUNCTION_STARTS = ("define ", "declare ")

LABEL = ":"


class Token(NamedTuple):
    """A name in IR text, with the sigil that says what kind of name it is."""

    sigil: str
    """`@`, `%`, `$`, `!`, `#`, `LABEL`, or the keyword before the unique name of a type in debug info."""
    name: str
    """As it is spelled, perhaps in quotes."""


class Statement(NamedTuple):
    """A line outside functions, or a whole function."""

    subject: Token
    """What it defines. For the lines of the header, the sigil is empty and the name is the keyword."""
    text: str

    @property
    def is_function(self) -> bool:
        return self.text.startswith(_FUNCTION_STARTS)


def statements_of(text: str) -> list[Statement]:
    return [Statement(_subject_of(statement), statement) for statement in _STATEMENT.findall(text)]


def renamed(text: str, rename: Callable[[Token], str]) -> str:
    def replace(found: re.Match[str]) -> str:
        if label := found["label"]:
            return rename(Token(LABEL, label)) + LABEL
        return found["sigil"] + rename(Token(found["sigil"], found["name"])) if found["sigil"] else found[0]

    return _TOKEN.sub(replace, text)


def nodes_named_in(text: str) -> list[str]:
    """The numbers of the metadata that it refers to."""
    return [number for number in re.findall(r'"[^"]*"|!(\d+)', text) if number]


def quoted(text: str) -> str:
    """A string as IR text spells it."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in encode(text)) + '"'


def _subject_of(statement: str) -> Token:
    wanted = "@" if statement.startswith(_FUNCTION_STARTS) else "@%$!#"
    if statement.startswith(("source_filename", "target ", "module asm")):
        return Token("", statement.partition(' "')[0].removesuffix(" ="))
    found = next(each for each in _TOKEN.finditer(statement) if each["sigil"] and each["sigil"] in wanted)
    return Token(found["sigil"], found["name"])
