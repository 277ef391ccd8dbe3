"""What a piece of assembly text may do to symbols.

LLVM treats assembly as opaque, yet it can define a symbol that only its own object sees, or name a local of the
IR. This reads it word by word, for any architecture, and knows only statements that mean what they spell: labels,
instructions, and the directives below. It errs towards seeing too much, since a false link only keeps two symbols
together. Anything else is `unread`, and `assembler.py` asks the assembler.
"""

import re
from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")

ANY_MACRO = "*"
"""Among macros, stands for those whose names the text does not spell."""

NOTES_ON_THE_OBJECT = frozenset((".note.gnu.property", ".note.GNU-split-stack", ".note.GNU-no-split-stack"))
"""A linker reads these sections as a statement about all the code in their object."""
OPERAND, UNIQUE = "\0", "\1"
"""These stand for what the compiler fills in: an operand, and the number that makes a label unique."""

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_WORD = rf"{_STRING}|(?:[A-Za-z_.]|[^\x00-\x7f])(?:[\w.$\x01]|[^\x00-\x7f])*"
_OPERAND_WORD = rf"(?<![%\w.])(?:{_WORD})"
# Behind a number, a bracket or a word that is no mnemonic, `%` does not start a register's name.
_REMAINDER = r"((?<=[^\w.])[\w.]+\s*|\)\s*)%"
_LABEL = rf"\s*({_WORD}|\d+)\s*:"
_ASSIGNMENT = rf"\s*({_WORD})\s*="
_STRING_OR_COMMENT = rf"(?s)({_STRING})|/\*.*?\*/"
_ESCAPE = r"\$(\$|\{:\w+\}|\{\d+(:\w)?\}|\d+)"
_DIALECTS = r"(?<!\$)\$\((.*?)(?:\$\|(.*?))?\$\)"
# A label or a variable whose name is not a word.
_ODD_NAME = r"[^\s,%{]*[^\w\s][^\s,]*?\s*(:(?!:)\s|:$|=)"
# A macro's argument, or a name that is made of an operand.
_UNSPELLED = rf"\\|(?<![%\w.])[A-Za-z_.][\w.]*{OPERAND}|{OPERAND}[A-Za-z_{OPERAND}]"
_UNIQUE_NUMBER = rf"(?<![\w.$])\d*{UNIQUE}\d*(?=[bf]\b|:)"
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
    |ident|file|loc|lto_discard|cfi_(?!sections)\w+|seh_\w+|fnstart|fnend|cantunwind|thumb_func|variant_pcs
    |localentry|arch|cpu|fpu|arch_extension|rept|endr|if\w*|else(if)?|endif|err(or)?|warning
    |reg|pragma|param|def|scl|endef)"""


class Assembly:
    """What some assembly text does to symbols and sections."""

    def __init__(self, *texts: "Assembly") -> None:
        """The union of these texts' effects."""
        self.mentioned: set[str] = {word for text in texts for word in text.mentioned}
        """Every word that could be a symbol."""
        self.invoked: set[str] = {word for text in texts for word in text.invoked}
        """Mnemonics and directives, any of which could be a macro."""
        self.defined: set[str] = {word for text in texts for word in text.defined}
        """Labels and variables."""
        self.exported: set[str] = {word for text in texts for word in text.exported}
        self.weakened: set[str] = {word for text in texts for word in text.weakened}
        self.qualified: set[str] = {word for text in texts for word in text.qualified}
        """Symbols whose binding or visibility is changed, for every reference in the same object."""
        self.sections: set[str] = {word for text in texts for word in text.sections}
        self.macros: set[str] = {word for text in texts for word in text.macros}
        self.versioned: list[tuple[str, str]] = [pair for text in texts for pair in text.versioned]
        """Each `.symver`: its symbol, and the whole statement."""
        self.unread_statements: list[str] = [statement for text in texts for statement in text.unread_statements]

    @property
    def unread(self) -> str:
        """A statement whose effect only the assembler knows. Empty if there is none."""
        return next(iter(self.unread_statements), "").replace(OPERAND, "%").replace(UNIQUE, "%=")[:60]

    @property
    def modes(self) -> set[str]:
        """The directives that change how the rest of the same text is assembled."""
        return {directive for directive in self.invoked if re.fullmatch(_MODES, directive)}

    def may_invoke(self, macros: set[str]) -> bool:
        if not macros or not self.invoked:
            return False
        return ANY_MACRO in macros or ANY_MACRO in self.invoked or not macros.isdisjoint(self.invoked)


def read_assembly(module_level: str = "", *, inline: Sequence[str] = ()) -> Assembly:
    found = Assembly()
    if not module_level and not inline:
        return found
    text = "\n".join([module_level, *(spelling for piece in inline for spelling in spellings(piece))])
    found.unread_statements.extend(each[0] for each in re.finditer(_AMBIGUOUS, re.sub(_STRING, '""', text)))
    text = re.sub(_STRING_OR_COMMENT, r"\1 ", text)
    numbered: set[str] = set()
    for statement in re.split(r"[\n\r;]", text):
        _read_statement(statement, found, numbered)
    # A reference such as `1b` to a label that is not in this text is to another function's, or to none.
    strays = (each for each in re.finditer(r"(?<![\w.$])(\d+)[bf]\b", _bare(text)) if each[1] not in numbered)
    found.unread_statements.extend(each[0] for each in strays)
    found.mentioned.update(found.defined)
    # A label with `${:uid}` is private to one use of the inline assembly.
    for names in (found.mentioned, found.defined):
        names -= {name for name in names if UNIQUE in name}
    return found


def spellings(piece: str) -> list[str]:
    """Inline assembly with its `$` escapes expanded, once for each dialect. OPERAND and UNIQUE mark what is unknown."""
    meanings = {"$": "$", "{:private}": ".L", "{:comment}": "#", "{:uid}": UNIQUE}
    texts = dict.fromkeys(re.sub(_DIALECTS, choice, piece) for choice in (r"\1", r"\2"))

    def meaning(escape: re.Match[str]) -> str:
        # `${0:z}` is the letter for an operand's size, which ends a mnemonic.
        return meanings.get(escape[1], f" {OPERAND}" if escape[2] == ":z" else OPERAND)

    return [re.sub(_UNIQUE_NUMBER, "0", re.sub(_ESCAPE, meaning, text)) for text in texts]


def _bare(text: str) -> str:
    """Without strings, and without lines that are comments for every target."""
    return re.sub(rf"(?m){_STRING}|^\s*(#|//).*", "", text)


def _read_statement(statement: str, found: Assembly, numbered: set[str]) -> None:
    while label := re.match(_LABEL, statement):
        (numbered if label[1].isdigit() else found.defined).add(label[1].strip('"'))
        if "\\" in label[1]:
            found.unread_statements.append(label[0])
        statement = statement[label.end() :]
    statement = statement.strip()
    if not statement or statement.startswith(("#", "//")):
        return
    words = [word.strip('"') for word in re.findall(_OPERAND_WORD, re.sub(_REMAINDER, r"\1 ", statement))]
    if re.match(_ASSIGNMENT, statement):
        found.defined.add(words[0])
        found.mentioned.update(words)
        is_understood = not re.search(_UNSPELLED, statement)
    else:
        mnemonic, *operands = words or [""]
        _note_operation(statement, mnemonic.lower(), operands, found)
        is_understood = _means_what_it_spells(statement, mnemonic.lower())
    if not is_understood:
        found.unread_statements.append(statement)


def _note_operation(statement: str, operation: str, operands: list[str], found: Assembly) -> None:
    head, first, *_ = [*re.findall(rf"{_STRING}|[^\s,]+", statement), "", ""]
    found.invoked.add(operation if _is_spelled(head) else ANY_MACRO)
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
        found.sections.add(first.strip('"'))
    if operation == ".symver" and operands:
        found.versioned.append((operands[0], statement))
    if operation in (".macro", ".include"):
        found.macros.add(first.lower() if operation == ".macro" and _is_spelled(first) else ANY_MACRO)


def _means_what_it_spells(statement: str, operation: str) -> bool:
    if operation in _NAMING:
        # The first operand is a name, and so are the others but for a value.
        names = statement if operation in _QUALIFYING | {".symver"} else statement.partition(",")[0]
        if not _is_spelled(names) or re.search(r"[\s,]\$", names):
            return False
    elif statement.startswith(".") and operation not in _SECTIONS and not re.fullmatch(_PLAIN, operation):
        return False
    bare = re.sub(_STRING, '""', statement)
    # An operand may complete a mnemonic, as a condition does.
    return not re.match(_ODD_NAME, bare) and not re.search(_UNSPELLED, re.sub(r"^[\w\0]+", "", bare))


def _is_spelled(name: str) -> bool:
    return "\\" not in name and OPERAND not in name


def named_symbols(word: str, symbols: Mapping[str, T]) -> list[T]:
    """The IR symbols that a word may stand for: verbatim, with Mach-O's underscore, or with a private prefix."""
    names = {word, f"\1{word}", f"${word}", word.removeprefix("_"), word.removeprefix(".L"), word.removeprefix("L")}
    return [symbols[name] for name in sorted(names) if name and name in symbols]
