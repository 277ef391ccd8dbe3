"""The order in which a module, compiled whole, would list its undefined symbols.

lld takes earlier members of an archive in that order, and so runs their constructors in it. The assembler lists a
symbol when it first meets it, and meets the module's definitions in the module's order.
"""

import bisect
from collections.abc import Sequence

from rabbet.cutter.promoted_names import without_suffixes
from rabbet.llvm.hacks.linker_symbols import read_linker_symbols
from rabbet.system.relocatable import Relocatable


def imports_in_order(bitcode: bytes, parts: Sequence[bytes | bytearray]) -> list[bytes]:
    """The strong references that no part defines."""
    table = read_linker_symbols(bitcode)
    ranks = {name: rank for rank, name in enumerate(table.names_in_ir())} if table else {}
    in_assembly = table.names_in_assembly() if table else set()
    files = [(file, list(file.symbols())) for file in map(Relocatable, parts)]
    defined = {symbol.name for _, symbols in files for symbol in symbols if symbol.is_defined}
    uses = []
    for file, symbols in files:
        imports = {s.number: s.name for s in symbols if s.name and s.name not in defined and not s.is_weak}
        starts = sorted(((s.section, s.value), s.name) for s in symbols if s.section and not s.is_section)
        # The text at module level comes before all else.
        uses += [(-1, number, name) for number, name in imports.items() if name in in_assembly]
        for number, section, offset in file.uses_of(imports):
            at = bisect.bisect(starts, (section, offset), key=lambda start: start[0])
            holder = starts[at - 1][1] if at and starts[at - 1][0][0] == section else b""
            rank = ranks.get(holder if holder in ranks else without_suffixes(holder), len(ranks))
            uses.append((rank, offset, imports[number]))
    return list(dict.fromkeys(name for *_, name in sorted(uses)))
