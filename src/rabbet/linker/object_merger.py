"""One object from several, which any linker treats as it treats the compiler's own.

`ld.lld -r` does the work, and changes four things that are put right here. It merges all sections of one name, so that
`--gc-sections` keeps or drops them together. It drops the flags of `.note.GNU-stack`, and the bitcode of a fat object.
And it leaves the table of significant addresses with symbol numbers that no longer hold.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rabbet.system import relocatable
from rabbet.system.relocatable import ADDRESS_SIGNIFICANCE, OS_ABI_OFFSET, Relocatable, SectionHeader

_STACK_NOTE = b".note.GNU-stack"
_MARK = b"\x01rabbet"
_PROGRAM_DATA, _FAT_BITCODE = 1, 0x6FFF4C0C
# lld keeps these apart by itself, or the final link merges them anyway.
_LEFT_TO_LLD = relocatable.IN_GROUP | relocatable.LINK_ORDER
_MADE_ANEW = (b".eh_frame", b".note.gnu.", b".MIPS.", b".reginfo")


class UniqueSections(NamedTuple):
    """Whether each function, and each variable, has a section of its own whose name does not show that."""

    of_code: bool = False
    of_data: bool = False


class ObjectMerger:
    """Give lld the `inputs`, and its output to `finish`."""

    def __init__(self, objects: Sequence[tuple[object, bytes | bytearray]], unique: UniqueSections) -> None:
        """Each comes with the module that it is a part of."""
        self._stack_flags = self._os_abi = 0
        self._significant: set[tuple[bool, bytes]] | None = set()
        self._fat_sections: set[bytes] = set()
        self._places: dict[bytes, dict[object, int]] = {}
        self._kinds: dict[bytes, int] = {}
        self._unique = unique
        self.inputs = [self._prepare(module, Relocatable(code)) for module, code in objects]

    def finish(self, linked: bytes, has_other_inputs: bool) -> bytes:
        file = Relocatable(linked)
        file.image[OS_ABI_OFFSET] = file.image[OS_ABI_OFFSET] or self._os_abi
        for section in file.sections:
            name = file.name_of(section)
            if name == _STACK_NOTE:
                section.flags = self._stack_flags
            elif name in self._fat_sections:
                section.kind = _FAT_BITCODE
            elif section.kind == ADDRESS_SIGNIFICANCE:
                self._list_significant(file, section, has_other_inputs)
        for symbol in file.symbols(globals_only=True) if self._kinds else ():
            # A symbol that `--undefined` has put in its place has no type, not even a thread-local one.
            if not symbol.is_defined and not symbol.is_weak and symbol.name in self._kinds:
                file.make_strong(symbol, self._kinds[symbol.name])
        names = file.section_names
        # Only the first byte changes: another name may share the mark's tail.
        file.set_content(names, file.content(names).replace(_MARK, b"\0" + _MARK[1:]))
        return file.to_bytes()

    def _prepare(self, module: object, file: Relocatable) -> bytes:
        self._os_abi = self._os_abi or file.image[OS_ABI_OFFSET]
        names = list(map(file.name_of, file.sections))
        counts = Counter(name for name, s in zip(names, file.sections, strict=True) if not s.flags & _LEFT_TO_LLD)
        for number, (name, section) in enumerate(zip(names[:], file.sections, strict=True)):
            if name == _STACK_NOTE:
                self._stack_flags |= section.flags
            elif section.kind == _FAT_BITCODE:
                section.kind = _PROGRAM_DATA
                self._fat_sections.add(name)
            elif section.flags & relocatable.ALLOCATED and not (
                section.flags & _LEFT_TO_LLD or name.startswith(_MADE_ANEW)
            ):
                places = self._places.setdefault(name, {})
                if place := places.setdefault(self._identity(module, section, counts[name] > 1), len(places)):
                    names[number] += b"%s%d" % (_MARK, place)
                    file.rename(section, names[number])
        self._note_significant(file, names)
        self._kinds |= {s.name: s.kind for s in file.symbols(globals_only=True) if s.kind and not s.is_defined}
        return file.to_bytes()

    def _identity(self, module: object, section: SectionHeader, has_namesake: bool) -> object:
        """The same for sections of one name that would be one section, had the module been compiled whole."""
        kind = section.kind, section.flags, section.entry_size
        if section.flags & relocatable.MERGED and not section.flags & relocatable.RETAINED and not has_namesake:
            return kind
        is_all_unique = self._unique.of_code if section.flags & relocatable.EXECUTABLE else self._unique.of_data
        is_unique = has_namesake or is_all_unique or section.flags & relocatable.RETAINED
        return object() if is_unique else (module, kind)

    def _note_significant(self, file: Relocatable, section_names: Sequence[bytes]) -> None:
        table = next((section for section in file.sections if section.kind == ADDRESS_SIGNIFICANCE), None)
        if table is None or not table.link:
            self._significant = None  # Without that table, any of its symbols may be significant.
        elif self._significant is not None:
            symbols = map(file.symbol, _from_leb128(file.content(table)))
            self._significant.update(
                (s.is_section, section_names[s.section] if s.is_section else s.name) for s in symbols
            )

    def _list_significant(self, file: Relocatable, table: SectionHeader, has_other_inputs: bool) -> None:
        known = None if has_other_inputs else self._significant
        symbols = (s for s in file.symbols() if s.number and (known is None or (s.is_section, s.name) in known))
        file.set_content(table, b"".join(_to_leb128(symbol.number) for symbol in symbols))
        table.link = file.symbol_table


def _from_leb128(encoded: bytearray) -> Iterator[int]:
    for number in re.findall(rb"[\x80-\xff]*[\x00-\x7f]", encoded):
        yield sum((byte & 0x7F) << 7 * at for at, byte in enumerate(number))


def _to_leb128(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _to_leb128(number >> 7)
