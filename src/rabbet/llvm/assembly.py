"""What a piece of assembly text may do to symbols.

LLVM treats assembly as opaque, yet it can define a symbol that only its own object sees, or name a local of the
IR. This reads it word by word, for any architecture, and knows only statements that mean what they spell: labels,
instructions, and the directives below. It errs towards seeing too much, since a false link only keeps two symbols
together. Anything else is `unread`, and `assembler.py` asks the assembler.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

ANY_MACRO = "*"
"""Among macros, stands for those whose names the text does not spell."""

_OPERAND = "\0"  # Stands for what the compiler fills in.
_STRING = r'"(?:[^"\\\n]|\\.)*"'
_WORD = rf"{_STRING}|(?:[A-Za-z_.]|[^\x00-\x7f])(?:[\w.$\x01]|[^\x00-\x7f])*"
_OPERAND_WORD = rf"(?<![%\w.])(?:{_WORD})"
_LABEL = rf"\s*({_WORD}|\d+)\s*:"
_ASSIGNMENT = rf"\s*({_WORD})\s*="
_STRING_OR_COMMENT = rf"(?s)({_STRING})|/\*.*?\*/"
_ESCAPE = r"\$(\$|\{:\w+\}|\{\d+(:\w)?\}|\d+)"
_DIALECTS = r"(?<!\$)\$\((.*?)(?:\$\|(.*?))?\$\)"
_UNIQUE = "\1"
# A label or a variable whose name is not a word.
_ODD_NAME = r"[^\s,%{]*[^\w\s][^\s,]*?\s*(:(?!:)\s|:$|=)"
# A macro's argument, or a name that is made of an operand.
_UNSPELLED = rf"\\|(?<![%\w.])[A-Za-z_.][\w.]*{_OPERAND}|{_OPERAND}[A-Za-z_{_OPERAND}]"
_UNIQUE_NUMBER = rf"(?<![\w.$])\d*{_UNIQUE}\d*(?=[bf]\b|:)"
# A line comment or a character constant may hide the start of a block comment or of a string.
_AMBIGUOUS = r'(#|//).*/\*|\'"'

_DEFINING = {".set", ".equ", ".equiv", ".eqv", ".comm", ".common", ".lcomm", ".local", ".weakref", ".thumb_set"}
_EXPORTING = {".globl", ".global", ".weak"}
_QUALIFYING = {".hidden", ".protected", ".internal", ".private_extern", ".type", *_EXPORTING}
_SECTIONS = {".text", ".data", ".bss", ".rodata", ".tdata", ".tbss"}
_NAMING = {".section", ".pushsection", ".symver", *_DEFINING, *_QUALIFYING}
_MODES = r"\.(code(16|16gcc|32|64)?|(att|intel)_syntax|syntax|thumb|arm|option|machine)"
_PLAIN = rf"""(?x){_MODES} | \.(
    [248]?byte|short|[hxd]?word|value|int|long|quad|octa|float|single|double|[su]leb128|asci[iz]|string|zero|skip|space
    |fill|nops|inst(\.[nw])?|insn|incbin|org|reloc|(p2|b)?align[wl]?|ltorg|popsection|previous|subsection|size|extern
    |ident|file|loc|cfi_(?!sections)\w+|seh_\w+|fnstart|fnend|cantunwind|thumb_func|variant_pcs|localentry|arch|cpu|fpu
    |arch_extension|rept|endr|if\w*|else(if)?|endif|err(or)?|warning|reg|pragma|param|def|scl|endef)"""


class Assembly(NamedTuple):
    mentioned: set[str]
    """Every word that could be a symbol."""
    invoked: set[str]
    """Mnemonics and directives, any of which could be a macro."""
    defined: set[str]
    """Labels and variables."""
    exported: set[str]
    weakened: set[str]
    qualified: set[str]
    """Symbols whose binding or visibility is changed, for every reference in the same object."""
    sections: set[str]
    macros: set[str]
    versioned: list[tuple[str, str]]
    """Each `.symver`: its symbol, and the whole statement."""
    unread_statements: list[str]

    @classmethod
    def of_all(cls, texts: Iterable["Assembly"] = ()) -> "Assembly":
        whole = cls(set(), set(), set(), set(), set(), set(), set(), set(), [], [])
        for text in texts:
            for ours, theirs in zip(whole[:-2], text[:-2], strict=True):
                ours.update(theirs)
            whole.versioned.extend(text.versioned)
            whole.unread_statements.extend(text.unread_statements)
        return whole

    @property
    def unread(self) -> str:
        """A statement whose effect only the assembler knows. Empty if there is none."""
        return next(iter(self.unread_statements), "").replace(_OPERAND, "%").replace(_UNIQUE, "%=")[:60]

    @property
    def modes(self) -> set[str]:
        """The directives that change how the rest of the same text is assembled."""
        return {directive for directive in self.invoked if re.fullmatch(_MODES, directive)}

    def may_invoke(self, macros: set[str]) -> bool:
        if not macros or not self.invoked:
            return False
        return ANY_MACRO in macros or ANY_MACRO in self.invoked or not macros.isdisjoint(self.invoked)


def read_assembly(module_level: str = "", *, inline: Sequence[str] = ()) -> Assembly:
    found = Assembly.of_all()
    if not module_level and not inline:
        return found
    text = "\n".join([module_level, *(spelling for piece in inline for spelling in _spellings(piece))])
    found.unread_statements.extend(each[0] for each in re.finditer(_AMBIGUOUS, re.sub(_STRING, '""', text)))
    text = re.sub(_UNIQUE_NUMBER, "0", re.sub(_STRING_OR_COMMENT, r"\1 ", text))
    numbered: set[str] = set()
    for statement in re.split(r"[\n\r;]", text):
        _read_statement(statement, found, numbered)
    # Such a label is in another function, or in none.
    strays = (each for each in re.finditer(r"(?<![\w.$])(\d+)[bf]\b", _bare(text)) if each[1] not in numbered)
    found.unread_statements.extend(each[0] for each in strays)
    found.mentioned.update(found.defined)
    # Each use of inline assembly has such labels to itself.
    for names in (found.mentioned, found.defined):
        names -= {name for name in names if _UNIQUE in name}
    return found


def without_operands(piece: str) -> str | None:
    """Inline assembly as the assembler gets it. None if that depends on the compiler."""
    text = _spellings(piece)[0]
    return None if _OPERAND in text or _UNIQUE in text else text


def _spellings(piece: str) -> list[str]:
    """In each dialect."""
    meanings = {"$": "$", "{:private}": ".L", "{:comment}": "#", "{:uid}": _UNIQUE}
    texts = dict.fromkeys(re.sub(_DIALECTS, choice, piece) for choice in (r"\1", r"\2"))

    def meaning(escape: re.Match[str]) -> str:
        # `${0:z}` is the letter for an operand's size, which ends a mnemonic.
        return meanings.get(escape[1], f" {_OPERAND}" if escape[2] == ":z" else _OPERAND)

    return [re.sub(_ESCAPE, meaning, text) for text in texts]


def _bare(text: str) -> str:
    """Without strings, and without lines that are comments for every target."""
    return re.sub(rf"(?m){_STRING}|^\s*(#|//).*", "", text)


def _read_statement(statement: str, found: Assembly, numbered: set[str]) -> None:
    while label := re.match(_LABEL, statement):
        (numbered if label[1].isdigit() else found.defined).add(label[1].strip('"'))
        found.unread_statements.extend([label[0]] * ("\\" in label[1]))
        statement = statement[label.end() :]
    statement = statement.strip()
    if not statement or statement.startswith(("#", "//")):
        return
    words = [word.strip('"') for word in re.findall(_OPERAND_WORD, statement)]
    if re.match(_ASSIGNMENT, statement):
        found.defined.add(words[0])
        found.mentioned.update(words)
        is_understood = not re.search(_UNSPELLED, statement)
    else:
        is_understood = _read_operation(statement, words, found)
    found.unread_statements.extend([statement] * (not is_understood))


def _read_operation(statement: str, words: list[str], found: Assembly) -> bool:
    mnemonic, *operands = words or [""]
    operation = mnemonic.lower()
    found.invoked.add(ANY_MACRO if re.match(rf"\S*[\\{_OPERAND}]", statement) else operation)
    found.mentioned.update(operands)
    if operation in _DEFINING:
        found.defined.update(operands[:1])
    if operation in _EXPORTING:
        found.exported.update(operands)
    if operation == ".weak":
        found.weakened.update(operands)
    if operation in _QUALIFYING:
        found.qualified.update(operands[:1] if operation == ".type" else operands)
    if operation in _SECTIONS:
        found.sections.add(operation)
    if operation in (".section", ".pushsection"):
        found.sections.update(
            name.strip('"') for name in re.findall(rf"{_STRING}|[^\s,]+", statement[len(mnemonic) :])[:1]
        )
    if operation == ".symver" and operands:
        found.versioned.append((operands[0], statement))
    if operation in (".macro", ".include"):
        is_spelled = operation == ".macro" and operands and not re.match(rf"\S+\s+[^\s,]*[\\{_OPERAND}]", statement)
        found.macros.add(operands[0].lower() if is_spelled else ANY_MACRO)
    if operation in _NAMING:
        # The first operand is a name, and so are the others but for a value.
        names = statement if operation in _QUALIFYING | {".symver"} else statement.partition(",")[0]
        is_known = _OPERAND not in names and not re.search(r"\\|[\s,]\$", names)
    else:
        is_directive = statement.startswith(".")
        is_known = not is_directive or operation in _SECTIONS or bool(re.fullmatch(_PLAIN, operation))
    bare = re.sub(_STRING, '""', statement)
    # An operand may complete a mnemonic, as a condition does.
    return is_known and not re.match(_ODD_NAME, bare) and not re.search(_UNSPELLED, re.sub(r"^[\w\0]+", "", bare))


def named_symbols(word: str, symbols: Mapping[str, T]) -> list[T]:
    """The IR symbols that a word may stand for: verbatim, with Mach-O's underscore, or with a private prefix."""
    names = {word, f"\1{word}", f"${word}", word.removeprefix("_"), word.removeprefix(".L"), word.removeprefix("L")}
    return [symbols[name] for name in sorted(names) if name and name in symbols]
