"""A linked program or library with an address map, which says whose block an address is in."""

import bisect

from rabbet.layout.address_map import read_address_map
from rabbet.system import elf
from rabbet.system.errors import ModuleError, RabbetError, cannot
from rabbet.system.files import read_file

_NOTE_HEADER = 16


class MappedBinary:
    """A `position` is a block's index in the order of addresses."""

    def __init__(self, path: str, *, may_be_laid_out: bool = False) -> None:
        try:
            self.image = read_file(path)
            mapped = read_address_map(self.image) if self.image.startswith(elf.MAGIC) else []
        except OSError as error:
            raise cannot(f"read '{path}'", error) from None
        except ModuleError as error:
            raise error.in_file(path) from None
        is_laid_out = any(len(function.clusters) > 1 for function in mapped)
        if not mapped or elf.is_object(self.image) or (is_laid_out and not may_be_laid_out):
            raise RabbetError(f"'{path}' is not a program or library that was built with `rabbet build --address-map`")
        self.path, self.functions = path, [function for function in mapped if function.symbol]
        self.blocks = sorted(
            ((block, number) for number, function in enumerate(self.functions) for block in function.blocks),
            key=lambda found: (found[0].address, found[0].size),
        )
        """Each with its function's number."""
        self.starts = [block.address for block, _ in self.blocks]
        note = elf.find_section(self.image, ".note.gnu.build-id")
        self.build_id = self.image[note][_NOTE_HEADER:].hex() if note else ""
        text = elf.find_section(self.image, ".text") or slice(0, 0)
        self.shift: int = elf.addresses_of(self.image, ".text").start - text.start
        """From an offset in the file to an address."""

    def address_of_offset(self, offset: int) -> int:
        return offset + self.shift

    def position_of(self, address: int) -> int | None:
        position = bisect.bisect_right(self.starts, address) - 1
        is_inside = position >= 0 and address < self.starts[position] + self.blocks[position][0].size
        return position if is_inside else None
