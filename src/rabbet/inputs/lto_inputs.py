"""Bitcode objects on their way into an LTO link. These run in a worker.

lld keeps a module with a ThinLTO summary out of the joined module, and says nothing. So the summary must go. lld would
also have put such modules after the joined one, which decides the order of constructors. Their entries are therefore
marked, by a priority that no program uses, and moved to the end once the modules are joined.
"""

import json
import os
from collections.abc import Callable

from rabbet import elf
from rabbet.errors import ModuleError
from rabbet.inputs.clashes import all_assembly
from rabbet.llvm.assembly import named_symbols
from rabbet.llvm.bitstream import may_have_thin_summary
from rabbet.llvm.context import Context
from rabbet.llvm.module import STRUCTOR_LISTS, UNORDERED_SECTIONS, Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.values import Linkage, Visibility

_MARK = 1 << 30


def as_full(bitcode: bytes, marked: bool = False) -> bytes:
    """Empty for a file that must not be joined, or holds several modules, as `-fsplit-lto-unit` makes."""
    with Context() as context:
        try:
            module = read_module(context, bitcode)
        except ModuleError:
            return b""
        if may_have_thin_summary(bitcode) and _needs_its_own_object(module, bitcode):
            return b""
        # Thin and full objects disagree on this, and it means nothing without summaries.
        module.zero_flag("EnableSplitLTOUnit")
        if marked:
            _rewrite_structors(module, lambda priority: priority | _MARK)
        return module.to_bitcode()


def as_full_among_full(bitcode: bytes) -> bytes:
    return as_full(bitcode, marked=may_have_thin_summary(bitcode))


def put_thin_structors_last(joined: bytes) -> bytes:
    with Context() as context:
        module = context.read_bitcode(joined)
        _rewrite_structors(module, lambda priority: priority & ~_MARK)
        return module.to_bitcode()


def visibilities(bitcode: bytes) -> bytes:
    """The symbols, defined or not, whose visibility is not the default."""
    with Context(keep_value_names=False) as context:
        symbols = context.read_bitcode(bitcode, lazily=True).globals()
        restricted = (symbol for symbol in symbols if symbol.visibility != Visibility.DEFAULT)
        return json.dumps({symbol.name.removeprefix("\1"): symbol.visibility for symbol in restricted}).encode()


def read_visibilities(listed: bytes) -> list[tuple[bytes, int]]:
    """As ELF numbers them."""
    pairs = json.loads(listed).items()
    return [(os.fsencode(name), elf.HIDDEN if kind == Visibility.HIDDEN else elf.PROTECTED) for name, kind in pairs]


def _needs_its_own_object(module: Module, bitcode: bytes) -> bool:
    """Joining renames locals behind the back of assembly text, and changes the order within a section."""
    symbols = {symbol.name: symbol for symbol in module.globals()}
    if any(symbol.section and symbol.section not in UNORDERED_SECTIONS for symbol in symbols.values()):
        return True
    text = all_assembly(module, bitcode)
    named = (symbol for word in text.mentioned for symbol in named_symbols(word, symbols))
    return bool(text.defined or text.sections or text.generates_names) or any(s.linkage in Linkage.LOCAL for s in named)


def _rewrite_structors(module: Module, new_priority: Callable[[int], int]) -> None:
    """Marked entries go last."""
    for table in module.find_all(STRUCTOR_LISTS):
        rows = sorted((row.elements() for row in table.initializer.elements()), key=lambda row: row[0].integer & _MARK)
        module.set_rows(table, [[first.with_integer(new_priority(first.integer)), *rest] for first, *rest in rows])
