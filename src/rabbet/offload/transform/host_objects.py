"""Taking out of a host what depends on its object's place in the link, before it joins others. Runs in a worker."""

from collections.abc import Collection
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import append_block
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import STRUCTOR_LISTS, UNORDERED_SECTIONS, Module
from rabbet.llvm.values import Function, Global, Linkage, Value, Visibility
from rabbet.toolchain.tools import Toolchain


class Detached(NamedTuple):
    """A host without its lists of constructors and destructors."""

    bitcode: bytes
    lists: bytes
    """An object with those, if it has any."""
    sections: set[str]
    """Those that the source names. What is in them moves with the host."""


def detach_from_object(bitcode: bytes, tag: str, defined_earlier: Collection[str], toolchain: Toolchain) -> Detached:
    """`tag` is this host's alone. Its weak definitions give way to those of the native objects that come earlier."""
    with Context() as context:
        host, lists = context.read_bitcode(bitcode), context.empty_module()
        lists.triple, lists.data_layout = host.triple, host.data_layout
        lists.add_flag("PIC Level", 2)
        for symbol in host.globals():
            if symbol.linkage in (Linkage.WEAK, Linkage.LINKONCE) and symbol.name in defined_earlier:
                host.redirect_uses(symbol, symbol.name)
                symbol.make_internal()
        for table in host.find_all(STRUCTOR_LISTS):
            _move_list(table, host, lists, tag)
        sections = {symbol.section for symbol in (*host.variables(), *host.functions()) if symbol.section}
        code = LibraryBackend(LEVELS["0"]).generate(lists, toolchain) if lists.variables() else b""
        return Detached(host.to_bitcode(), code, sections - UNORDERED_SECTIONS)


def _move_list(table: Global, host: Module, lists: Module, tag: str) -> None:
    rows = [row.elements() for row in table.initializer.elements()]
    # The entries without a key share a section, which stands where the first of them does.
    first_plain = next((at for at, row in enumerate(rows) if row[2].is_null), 0)
    order = sorted(range(len(rows)), key=lambda at: first_plain if rows[at][2].is_null else at)
    moved: list[Value] = []
    with Builder(lists) as builder:
        for at in order:
            priority, function, key = rows[at][0], Global(rows[at][1]), rows[at][2]
            # It now runs even if another object has the variable, whose guard it then finds set.
            if not key.is_null and function.linkage in Linkage.LOCAL:
                function.comdat = 0
            name = f"__rabbet_{table.name.removeprefix('llvm.global_')}_{tag}_{at}"
            _forward(host, name, function)
            moved.append(builder.structure([priority, builder.declare(name, "void"), builder.null()]))
        if moved:
            lists.add_variable(table.name, builder.array(moved), Linkage.APPENDING)
    table.delete_variable()


def _forward(host: Module, name: str, function: Global) -> None:
    """The loader passes a constructor the arguments of `main`, so they are passed on."""
    if function.linkage in Linkage.LOCAL:
        host.add_alias(name, function).visibility = Visibility.HIDDEN
        return
    with Builder(host) as builder:
        (forwarder := Function(host.declare_like(function))).name = name
        forwarder.visibility = Visibility.HIDDEN
        builder.at_end(append_block(forwarder)).forward(forwarder, Function(function))
