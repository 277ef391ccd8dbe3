"""Which functions cannot wait behind a stub. They go into the eager part, with the module's variables."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from rabbet import arch
from rabbet.cutter.model import is_users
from rabbet.cutter.survey.ties import Ties
from rabbet.jit.protocol.summary import is_linkers_own
from rabbet.llvm.assembly import read_assembly
from rabbet.llvm.module import UNORDERED_SECTIONS
from rabbet.llvm.values import Function, Global, Kind, Linkage


class BodyFacts(NamedTuple):
    """What is known only once the function bodies have been materialized."""

    holders: dict[Global, set[int]]
    """For each symbol that is used, the definitions that use it."""
    annotated: set[int]
    """The functions that have any of `ANNOTATIONS`."""


ANNOTATIONS = ("func_sanitize", "kcfi_type", "pcsections")
"""Metadata that puts data ahead of a function, or lists it in a section."""

# These put code ahead of the function, list it in a section, or call a runtime by a name that only they know.
_INSTRUMENTING = {
    "fentry-call",
    "function-instrument",
    "implicit-section-name",
    "instrument-function-entry-inlined",
    "instrument-function-exit-inlined",
    "patchable-function-entry",
    "patchable-function-prefix",
    "split-stack",
    "xray-instruction-threshold",
}
_SMALL_CODE_MODEL = 1
_STUB_ALIGNMENT = 16


def able_to_wait(ties: Ties, facts: BodyFacts, with_own_tables: Collection[int], *, is_unit: bool) -> set[Global]:
    """The functions, and aliases of them, that can be compiled at their first call.

    `with_own_tables` are tied to a table of labels, which they take along.
    """
    module, holders = ties.module, facts.holders
    code_model = module.flag("Code Model")
    if code_model and code_model.integer > _SMALL_CODE_MODEL:
        return set()
    # Only lld and the dynamic loader can resolve these.
    out_of_reach = [
        symbol
        for symbol, name in ties.names.items()
        if symbol not in ties.bodies and (symbol.is_thread_local or (is_unit and is_linkers_own(name)))
    ]
    held = {symbol for symbol, count in ties.immobile.items() if count > (symbol in with_own_tables)} | facts.annotated
    held.update(holder for symbol in out_of_reach for holder in holders.get(symbol, ()))
    # An operand of inline assembly may have to be an immediate, which the address of a far symbol is not.
    with_operands = {f for f, body in ties.bodies.items() if any("$" in text for text in body.assembly)}
    for symbol, users in holders.items() if with_operands else ():
        if symbol.is_declaration and is_users(ties.names[symbol]):
            held |= users & with_operands
    instrumenting = _Instrumenting()
    functions = {
        function
        for function, body in ties.bodies.items()
        if function not in held and _is_plain(Function(function), body.assembly) and not instrumenting(function)
    }
    aliases = (alias for alias in module.aliases_and_ifuncs() if alias.kind == Kind.ALIAS and alias not in held)
    return {s for s in (*functions, *(a for a in aliases if a.initializer in functions)) if not _needs_its_comdat(s)}


def comdat_name(ties: Ties, members: list[Global]) -> str | None:
    """The name of the comdat that these are in: empty if there is none, and None if it cannot be told.

    LLVM's C API does not give a comdat's name, so likely names are looked up.
    """
    comdats = {member.base.comdat for member in members} - {0}
    if not comdats:
        return ""
    guesses = (guess for member in members for guess in _comdat_guesses(ties.names[member]))
    return next((guess for guess in guesses if {ties.module.comdat_named(guess)} == comdats), None)


def _comdat_guesses(name: str) -> Iterator[str]:
    yield name
    # The variants of a C++ constructor or destructor share a comdat, which is named with C5 or D5.
    for variant in re.finditer(r"(?<=[CD])[012]", name):
        yield f"{name[: variant.start()]}5{name[variant.end() :]}"


def _is_plain(function: Function, assembly: list[str]) -> bool:
    """Whether nothing depends on where its code lies, and its inline assembly names no symbol."""
    if function.has_prefix_data or function.has_collector or function.alignment > _STUB_ALIGNMENT:
        return False
    if (types := arch.host_stubs().EAGER_TYPES) and any(name in function.value_type.spelling for name in types):
        return False
    if (section := function.section) and section not in UNORDERED_SECTIONS:
        return False
    return not (assembly and read_assembly(inline=assembly).mentioned)


def _needs_its_comdat(symbol: Global) -> bool:
    """A stub is not discarded with its function's comdat, so the stub of a strong symbol could be a duplicate."""
    return symbol.linkage == Linkage.EXTERNAL and bool(symbol.base.comdat)


class _Instrumenting:
    """Tells whether a function's attributes ask for instrumentation. Each distinct set of them is read only once."""

    def __init__(self) -> None:
        self._verdicts: dict[Iterable[int], bool] = {}

    def __call__(self, symbol: Global) -> bool:
        attributes = tuple(symbol.attributes_at(-1))
        if attributes not in self._verdicts:
            function = Function(symbol)
            self._verdicts[attributes] = (
                not _INSTRUMENTING.isdisjoint(function.string_attribute_names())
                or function.string_attribute("probe-stack") not in ("", "inline-asm")
                or function.has_attribute("safestack")
            )
        return self._verdicts[attributes]
