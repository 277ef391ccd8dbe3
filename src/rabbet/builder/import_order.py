"""The order in which a module, compiled whole, would list its undefined symbols.

lld takes earlier members of an archive in that order, and so runs their constructors in it. The assembler lists a
symbol when it first meets it, and meets the module's definitions in the module's order.
"""

import bisect
from collections.abc import Sequence

from rabbet.builder.stand_ins import without_suffixes
from rabbet.llvm.linker_symbols import read_linker_symbols
from rabbet.relocatable import Relocatable


def imports_in_order(bitcode: bytes, parts: Sequence[bytes | bytearray]) -> list[bytes]:
    """Those that no part defines, and that `--undefined` can stand for: it has no type, and is never weak."""
    table = read_linker_symbols(bitcode)
    ranks = {name: rank for rank, name in enumerate(table.names)} if table else {}
    files = [(file, list(file.symbols())) for file in map(Relocatable, parts)]
    defined = {symbol.name for _, symbols in files for symbol in symbols if symbol.is_defined}
    first_uses: dict[bytes, tuple[int, int]] = {}
    for file, symbols in files:
        imports = {s.number: s.name for s in symbols if s.name and s.name not in defined and s.is_plain}
        starts = sorted(((s.section, s.value), s.name) for s in symbols if s.section and not s.is_section)
        for number, section, offset in file.uses_of(imports):
            at = bisect.bisect(starts, (section, offset), key=lambda start: start[0])
            holder = starts[at - 1][1] if at and starts[at - 1][0][0] == section else b""
            use = ranks.get(holder if holder in ranks else without_suffixes(holder), len(ranks)), offset
            first_uses[imports[number]] = min(use, first_uses.get(imports[number], use))
    return sorted(first_uses, key=first_uses.__getitem__)
