"""Making ThinLTO objects fit to join full ones. These run in a worker.

lld keeps a module with a ThinLTO summary out of the joined module, and says nothing. So the summary must go. lld would
also have put such modules after the joined one, which decides the order of constructors. Their entries are therefore
marked, by a priority that no program uses, and moved to the end once the modules are joined.
"""

from collections.abc import Callable

from rabbet.errors import ModuleError
from rabbet.llvm.bitstream import may_have_thin_summary
from rabbet.llvm.context import Context
from rabbet.llvm.module import STRUCTOR_LISTS, Module
from rabbet.llvm.reading import read_module

_MARK = 1 << 30


def as_full(bitcode: bytes, marked: bool = False) -> bytes:
    """Empty for a file of several modules, as `-fsplit-lto-unit` makes."""
    with Context() as context:
        try:
            module = read_module(context, bitcode)
        except ModuleError:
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


def _rewrite_structors(module: Module, new_priority: Callable[[int], int]) -> None:
    """Marked entries go last."""
    for table in module.find_all(STRUCTOR_LISTS):
        rows = sorted((row.elements() for row in table.initializer.elements()), key=lambda row: row[0].integer & _MARK)
        module.set_rows(table, [[first.with_integer(new_priority(first.integer)), *rest] for first, *rest in rows])
