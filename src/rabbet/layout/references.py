"""What each block of an object's code refers to, by its relocations."""

import bisect
import os
from collections.abc import Container, Iterator
from functools import cached_property

from rabbet import arch
from rabbet.layout.address_map import MappedFunction, plain_name
from rabbet.system.relocatable import Relocatable

_VARIABLE, _FUNCTION = 1, 2


class References:
    """Of one object."""

    def __init__(self, code: bytes) -> None:
        self._object, self._architecture = Relocatable(code), arch.of_elf(code)
        self._symbols = list(self._object.symbols())
        self._defined = [each for each in self._symbols if each.section and each.kind in (_VARIABLE, _FUNCTION)]
        self._sections = {os.fsdecode(each.name): each.section for each in self._defined}

    def variables(self) -> Iterator[tuple[str, str, int]]:
        """Each one's symbol, and its section's name and size."""
        for symbol in (each for each in self._defined if each.kind == _VARIABLE):
            section = self._object.sections[symbol.section]
            yield os.fsdecode(symbol.name), os.fsdecode(self._object.name_of(section)), section.size

    def callees_of(self, function: MappedFunction, blocks: Container[int]) -> Iterator[tuple[int, str]]:
        calls = self._architecture.relocations.calls if self._architecture else ()
        return ((block, plain_name(symbol)) for block, symbol in self.of(function, blocks, calls))

    def of(
        self, function: MappedFunction, blocks: Container[int], kinds: Container[int] | None = None
    ) -> Iterator[tuple[int, str]]:
        """Each of these blocks with each symbol that it names, by these types of relocation or by any."""
        in_order = function.blocks
        starts, end = [block.address for block in in_order], in_order[-1].address + in_order[-1].size
        for offset, kind, number in self._object.relocations_of(self._sections.get(function.symbol, 0)):
            block = in_order[bisect.bisect_right(starts, offset) - 1].id
            if starts[0] <= offset < end and block in blocks and (kinds is None or kind in kinds):
                yield block, self._names[number]

    @cached_property
    def _names(self) -> list[str]:
        """A local goes by its section."""
        first = {each.section: each.name for each in self._defined if not each.value}
        return [os.fsdecode(first.get(each.section, b"") if each.is_section else each.name) for each in self._symbols]
