"""What assembly text ties together, whether it is the module's or inline in a function."""

from functools import cache
from typing import NamedTuple

from rabbet.cutter.ties import MODULE, Ties
from rabbet.llvm.assembly import Assembly, named_symbols, read_assembly
from rabbet.llvm.values import Global, Linkage


class AssemblyNeeds(NamedTuple):
    shared_text: str
    weak_declarations: list[str]
    reads_files: list[Global]


def tie_assembly(ties: Ties) -> AssemblyNeeds:
    texts = _read_all(ties)
    definers = _definers(texts)
    weak: dict[str, None] = {}
    versions: dict[str, None] = {}
    for holder, text in texts.items():
        for word in sorted(text.mentioned | text.invoked):
            if word in definers:
                # The first definer stands for all, since each of the others mentions the word too.
                ties.tie([holder, definers[word][0]], f"assembly text defines '{word}' for its own object alone")
        if text.sections or text.reads_files or text.versioned:
            ties.immobile.add(holder)
        for section in sorted(text.sections):
            ties.sections.setdefault(section, []).append(holder)
        # These forms of `.symver` take the plain name away from other objects.
        withdrawn = {word for word, statement in text.versioned if "@@@" in statement or "remove" in statement}
        for word in sorted(text.mentioned):
            for symbol in named_symbols(word, ties.by_name):
                alters_it = holder in definers.get(word, ()) or word in withdrawn
                _tie_named(ties, holder, symbol, alters_it or (word in text.qualified and symbol.is_declaration))
                if symbol.linkage == Linkage.EXTERNAL_WEAK:
                    weak[ties.names[symbol]] = None
        for word, statement in text.versioned:
            # Any part may refer to it, if only by a call that code generation adds.
            if word not in definers and all(s.is_declaration for s in named_symbols(word, ties.by_name)):
                versions[f"{statement}\n"] = None
    return AssemblyNeeds("".join(versions), list(weak), [h for h, text in texts.items() if text.reads_files])


def _tie_named(ties: Ties, holder: Global, symbol: Global, alters_it: bool) -> None:
    name = ties.names[symbol]
    if symbol.linkage in Linkage.LOCAL:
        ties.pin(symbol, f"assembly text names the local '{name}'", holder)
    elif alters_it:
        ties.tie([holder, symbol, *ties.users(symbol)], f"assembly text defines '{name}' for its own object")
    else:
        ties.tie([holder, symbol], f"assembly text names '{name}'")


def _read_all(ties: Ties) -> dict[Global, Assembly]:
    @cache
    def read_inline(pieces: tuple[str, ...]) -> Assembly:
        return read_assembly(inline=pieces)

    texts = {MODULE: read_assembly(ties.module.assembly)}
    texts.update((holder, read_inline(tuple(body.assembly))) for holder, body in ties.bodies.items() if body.assembly)
    return texts


def _definers(texts: dict[Global, Assembly]) -> dict[str, list[Global]]:
    """Who may define each word. A macro may make a label of any word that it is given."""
    possible_macros = {word.lower() for text in texts.values() if text.generates_names for word in text.defined}
    definers: dict[str, list[Global]] = {}
    for holder, text in texts.items():
        generates = text.generates_names or not possible_macros.isdisjoint(text.invoked)
        words = (text.mentioned | {word.lower() for word in text.defined}) if generates else text.defined
        for word in words:
            definers.setdefault(word, []).append(holder)
    return definers
