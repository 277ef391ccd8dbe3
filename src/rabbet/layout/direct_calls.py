"""Which functions each block of an object calls, by its relocations."""

import bisect
import os
from collections.abc import Container, Iterator

from rabbet import arch
from rabbet.layout.address_map import MappedFunction, plain_name
from rabbet.system import elf
from rabbet.system.relocatable import Relocatable


class DirectCalls:
    """Of one object."""

    def __init__(self, code: bytes) -> None:
        symbols, known = list(elf.function_symbols(code)), arch.of_elf(code)
        self._object, self._kinds = Relocatable(code), known.relocations.calls if known else ()
        self._sections = {name: section for name, _, section in symbols}
        self._names = {(section, value): name for name, value, section in symbols}

    def of(self, function: MappedFunction, blocks: Container[int]) -> Iterator[tuple[int, str]]:
        """Each of these blocks, with each of its callees."""
        in_order = function.blocks
        starts, end = [block.address for block in in_order], in_order[-1].address + in_order[-1].size
        for offset, kind, number in self._object.relocations_of(self._sections.get(function.symbol, 0)):
            block = in_order[bisect.bisect_right(starts, offset) - 1].id
            if starts[0] <= offset < end and block in blocks and kind in self._kinds:
                # A local function goes by its section.
                symbol = self._object.symbol(number)
                yield block, plain_name(self._names.get((symbol.section, symbol.value)) or os.fsdecode(symbol.name))
