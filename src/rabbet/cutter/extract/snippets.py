"""Putting one of LTO's parts together from its own cutout and the snippets that it imports. Runs in a worker."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rabbet.cutter.extract import optimizer_hints
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.values import Linkage, Visibility


class Resolved(NamedTuple):
    """What the link has decided about a part's symbols. It stays out of the cutouts, which thus change less often."""

    internal: list[str]
    hidden: list[str]
    final: list[str]
    """They cannot be preempted."""
    programs_own: list[str]
    """Declarations and copies of what other parts define."""
    aliases: list[str]
    """Those among them that are aliases there."""


def assemble_part(context: Context, own: bytes, snippets: Sequence[bytes], resolved: Resolved) -> Module:
    module = read_module(context, own)
    if snippets:
        _import_into(module, (read_module(context, snippet) for snippet in snippets))
    for symbol in module.find_all(resolved.final):
        symbol.mark_dso_local()
    for symbol in module.find_all(resolved.hidden):
        symbol.visibility = Visibility.HIDDEN
    for symbol in module.find_all(resolved.internal):
        symbol.linkage = Linkage.INTERNAL
    for symbol in module.find_all(resolved.aliases):
        # Otherwise LLVM would conclude that the alias and its aliasee have different addresses.
        symbol.mark_unnamed_addr()
    optimizer_hints.mark_as_programs_own(module, resolved.programs_own)
    optimizer_hints.hide_constructors(module, has_others=True)
    return module


def _import_into(module: Module, snippets: Iterable[Module]) -> None:
    # Each link walks all of its destination, so the snippets meet in a small module first.
    together = None
    for snippet in snippets:
        for symbol in snippet.globals():
            if symbol.linkage == Linkage.AVAILABLE_EXTERNALLY:
                # LLVM's linker would skip it unless it is used already. Two snippets may hold the same local.
                symbol.linkage = Linkage.WEAK_ODR
        if together is None:
            together = snippet
        else:
            together.absorb(snippet)
    assert together
    imported = [symbol.name for symbol in together.globals() if symbol.linkage == Linkage.WEAK_ODR]
    held = [symbol for symbol in module.find_all(imported) if not symbol.is_declaration]
    linkages = dict.fromkeys(imported, Linkage.AVAILABLE_EXTERNALLY) | {s.name: s.linkage for s in held}
    for symbol in held:
        symbol.linkage = Linkage.EXTERNAL  # So that it prevails.
    module.absorb(together)
    for symbol, linkage in zip(module.find_all(linkages), linkages.values(), strict=True):
        symbol.linkage = linkage
