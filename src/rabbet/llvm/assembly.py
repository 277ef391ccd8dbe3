"""What a piece of assembly text may do to symbols.

LLVM treats assembly as opaque, yet it can define a symbol that only its own object sees, or name a local of the
IR. This reads it word by word, for any architecture. It errs towards seeing too much, since a false link only
keeps two symbols together.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_WORD = r'"(?:[^"\\\n]|\\.)*"|(?:[A-Za-z_.]|[^\x00-\x7f])(?:[\w.$]|[^\x00-\x7f])*'
_OPERAND_WORD = rf"(?<![%\w.])(?:{_WORD})"
_LABEL = rf"\s*({_WORD}|\d+|[\w.]*\\[\w.\\()@]+)\s*:"
_ASSIGNMENT = rf"\s*({_WORD})\s*="
_STRING_OR_COMMENT = r'(?s)("(?:[^"\\\n]|\\.)*")|/\*.*?\*/'
_EXPANDED = r"[\w.]*\$\{[^}]*\}[\w.]*"

_DEFINING = {".set", ".equ", ".equiv", ".eqv", ".comm", ".lcomm", ".local", ".weakref", ".macro", ".thumb_set"}
_EXPORTING = {".globl", ".global", ".weak"}
_QUALIFYING = {".hidden", ".protected", ".internal", ".type", *_EXPORTING}
_GENERATING = {".macro", ".irp", ".irpc", ".include"}
_READING = r"(?i)\.inc(bin|lude)"


class Assembly(NamedTuple):
    mentioned: set[str]
    """Every word that could be a symbol."""
    invoked: set[str]
    """Mnemonics, any of which could be a macro."""
    defined: set[str]
    """Labels, variables and macros."""
    exported: set[str]
    qualified: set[str]
    """Symbols whose binding or visibility is changed, for every reference in the same object."""
    sections: set[str]
    versioned: list[tuple[str, str]]
    """Each `.symver`: its symbol, and the whole statement."""
    generates_names: bool
    """Whether macros may define any of the mentioned words."""
    reads_files: bool


def read_assembly(module_level: str = "", *, inline: Sequence[str] = ()) -> Assembly:
    found = Assembly(set(), set(), set(), set(), set(), set(), [], False, False)
    if not module_level and not inline:
        return found
    # In inline assembly, `${:uid}` makes a label unique to one use, and `$$` is an escaped dollar.
    text = "\n".join([module_level, *(re.sub(_EXPANDED, "0", piece).replace("$$", "$") for piece in inline)])
    for statement in re.split(r"[\n;]", re.sub(_STRING_OR_COMMENT, r"\1 ", text)):
        _read_statement(statement, found)
    found.mentioned.update(found.defined)
    return found._replace(
        generates_names=not _GENERATING.isdisjoint(found.invoked), reads_files=bool(re.search(_READING, text))
    )


def _read_statement(statement: str, found: Assembly) -> None:
    while label := re.match(_LABEL, statement):
        if not label[1].isdigit() and "\\" not in label[1]:
            found.defined.add(label[1].strip('"'))
        statement = statement[label.end() :]
    words = [word.strip('"') for word in re.findall(_OPERAND_WORD, statement)]
    if not words:
        return
    if re.match(_ASSIGNMENT, statement):
        found.defined.add(words[0])
        found.mentioned.update(words)
        return
    mnemonic, *operands = words
    directive = mnemonic.lower()
    found.invoked.add(directive)
    found.mentioned.update(operands)
    if directive in _DEFINING:
        found.defined.update(operands[:1])
    if directive in _EXPORTING:
        found.exported.update(operands)
    if directive in _QUALIFYING:
        found.qualified.update(operands[:1] if directive == ".type" else operands)
    if directive in (".section", ".pushsection"):
        found.sections.update(operands[:1])
    if directive == ".symver" and operands:
        found.versioned.append((operands[0], statement.strip()))


def named_symbols(word: str, symbols: Mapping[str, T]) -> list[T]:
    """The IR symbols that a word may stand for: verbatim, with Mach-O's underscore, or with a private prefix."""
    names = {word, f"\1{word}", word.removeprefix("_"), word.removeprefix(".L"), word.removeprefix("L")}
    return [symbols[name] for name in sorted(names) if name and name in symbols]
