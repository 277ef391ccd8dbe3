"""Putting one of LTO's parts together from its own cutout and the snippets that it imports. Runs in a worker."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rabbet.cutter.extract import optimizer_hints
from rabbet.cutter.model import Scalar
from rabbet.llvm.context import Context
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.values import Kind, Linkage, Visibility

_JOINED_ONE_BY_ONE = 64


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
    constants: dict[str, Scalar]
    """Variables that nothing writes."""


def assemble_part(context: Context, own: bytes, snippets: Sequence[bytes], resolved: Resolved) -> Module:
    module = read_module(context, own)
    if snippets:
        _import_into(module, [read_module(context, snippet) for snippet in snippets])
    for symbol in module.find_all(resolved.final):
        symbol.mark_dso_local()
    for symbol in module.find_all(resolved.hidden):
        symbol.visibility = Visibility.HIDDEN
    for symbol in module.find_all(resolved.internal):
        symbol.linkage = Linkage.INTERNAL
    for symbol in module.find_all(resolved.aliases):
        # Otherwise LLVM would conclude that the alias and its aliasee have different addresses.
        symbol.mark_unnamed_addr()
    if resolved.constants:
        _reveal_values(module, resolved.constants)
    optimizer_hints.mark_as_programs_own(module, resolved.programs_own)
    optimizer_hints.hide_constructors(module, has_others=True)
    return module


def _reveal_values(module: Module, constants: Mapping[str, Scalar]) -> None:
    with Builder(module) as builder:
        for variable in module.find_all(constants):
            spelling, bits = constants[variable.name]
            if variable.kind == Kind.VARIABLE and variable.value_type.spelling == spelling:
                if variable.is_declaration:
                    variable.linkage = Linkage.AVAILABLE_EXTERNALLY
                variable.initializer = builder.from_bits(bits, variable.value_type)
                variable.mark_constant()


def _joined(snippets: Sequence[Module]) -> Module:
    """By halves, since each link walks all of its destination."""
    if len(snippets) <= _JOINED_ONE_BY_ONE:
        together, *others = snippets
    else:
        together, *others = _joined(snippets[: len(snippets) // 2]), _joined(snippets[len(snippets) // 2 :])
    for other in others:
        together.absorb(other)
    return together


def _import_into(module: Module, snippets: Sequence[Module]) -> None:
    for symbol in (symbol for snippet in snippets for symbol in snippet.globals()):
        if symbol.linkage == Linkage.AVAILABLE_EXTERNALLY:
            # LLVM's linker would skip it unless it is used already. Two snippets may hold the same local.
            symbol.linkage = Linkage.WEAK_ODR
    together = _joined(snippets)
    imported = [symbol.name for symbol in together.globals() if symbol.linkage == Linkage.WEAK_ODR]
    held = [symbol for symbol in module.find_all(imported) if not symbol.is_declaration]
    linkages = dict.fromkeys(imported, Linkage.AVAILABLE_EXTERNALLY) | {s.name: s.linkage for s in held}
    for symbol in held:
        symbol.linkage = Linkage.EXTERNAL  # So that it prevails.
    module.absorb(together)
    for symbol, linkage in zip(module.find_all(linkages), linkages.values(), strict=True):
        symbol.linkage = linkage
