"""What assembly text ties together, whether it is the module's or inline in a function."""

from typing import NamedTuple

from rabbet.cutter.survey.ties import Ties
from rabbet.llvm.assembler import MODULE, ModuleAssembly
from rabbet.llvm.assembly import NOTES_ON_THE_OBJECT, named_symbols
from rabbet.llvm.library_calls import may_be_added
from rabbet.llvm.module import UNORDERED_SECTIONS
from rabbet.llvm.values import Global, Linkage


class AssemblyNeeds(NamedTuple):
    """What a module's assembly text asks of the cut, beyond its ties."""

    shared_text: str
    weak_declarations: list[str]
    reads_files: list[Global]
    kept_whole: str
    """Why the module cannot be cut at all."""


def tie_assembly(ties: Ties) -> AssemblyNeeds:
    assembly = ties.assembly
    definers: dict[str, list[Global]] = {}
    for holder, text in assembly.texts.items():
        for word in text.defined:
            definers.setdefault(word, []).append(holder)
    weak: dict[str, None] = {}
    versions: dict[str, None] = {}
    for holder, text in assembly.texts.items():
        for word in sorted(text.mentioned & definers.keys()):
            # Tying to the first definer is enough: the others mention the word too, and so are tied to it.
            ties.tie([holder, definers[word][0]], f"assembly text defines '{word}' for its own object alone")
        if not assembly.may_be_copied(holder) or assembly.reads_files(holder):
            ties.immobile[holder] += 1
        for section in sorted(text.sections - UNORDERED_SECTIONS):
            ties.sections.setdefault(section, []).append(holder)
        # These forms of `.symver` take the plain name away from other objects.
        withdrawn = {word for word, statement in text.versioned if "@@@" in statement or "remove" in statement}
        for word in sorted(text.mentioned):
            for symbol in named_symbols(word, ties.by_name):
                alters_it = word in text.defined or word in withdrawn
                _tie_named(ties, holder, symbol, alters_it or (word in text.qualified and symbol.is_declaration))
                if symbol.linkage == Linkage.EXTERNAL_WEAK:
                    weak[ties.names[symbol]] = None
        for word, statement in text.versioned:
            # Any part may refer to it, if only by a call that code generation adds.
            if word not in definers and all(s.is_declaration for s in named_symbols(word, ties.by_name)):
                versions[f"{statement}\n"] = None
    if assembly.entangled:
        ties.tie([MODULE, *assembly.entangled], "assembly text shares macros or other state")
    if reason := _governs_everything(assembly):
        ties.pinned.update(symbol for symbol in ties.definitions if symbol.linkage in Linkage.LOCAL)
        ties.tie([MODULE, *ties.definitions], reason)
        versions.clear()
    return AssemblyNeeds("".join(versions), list(weak), list(filter(assembly.reads_files, assembly.texts)), reason)


def _governs_everything(assembly: ModuleAssembly) -> str:
    text = assembly.whole
    if assembly.opaque:
        return f"only the whole module shows what `{assembly.opaque}` does in its assembly text"
    if names := sorted(filter(may_be_added, (text.defined - text.exported) | (text.weakened - text.defined))):
        return f"its assembly text redefines '{names[0]}', which LLVM may come to call from any function"
    if notes := text.sections & NOTES_ON_THE_OBJECT:
        return f"its assembly text fills '{min(notes)}', which speaks for the whole object"
    return ""


def _tie_named(ties: Ties, holder: Global, symbol: Global, alters_it: bool) -> None:
    name = ties.names[symbol]
    if symbol.linkage in Linkage.LOCAL:
        ties.pin(symbol, f"assembly text names the local '{name}'", holder)
    elif alters_it:
        ties.tie([holder, symbol, *ties.users(symbol)], f"assembly text defines '{name}' for its own object")
    else:
        ties.tie([holder, symbol], f"assembly text names '{name}'")
