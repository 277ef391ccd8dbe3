"""A stand-in for the directory of the checkout, which debug info names. Checkouts at other paths then share parts.

It is longer than any directory that it stands for, so the real one fits in its place in an object. In a table of
strings, zeros follow the whole path. In DWARF 4's table of lines, filler follows the directory, and `dwarf.c` drops it.
"""

import re
from typing import NamedTuple

MARK = b"/rabbet-checkout-"

# `debug_records.c` leaves a directory as it is if that would leave less than 16 bytes of filler.
_STAND_IN_BYTES, _FILLER = 256, b"\1"


class Directory(NamedTuple):
    """Both are empty if a module's is not hidden."""

    stand_in: bytes
    real: bytes

    def in_strings(self, table: bytes) -> bytes:
        path = re.escape(self.stand_in) + rb"([^\0]*)"
        return re.sub(path, lambda found: (self.real + found[1]).ljust(len(found[0]), b"\0"), table)

    def in_line_tables(self, tables: bytes) -> bytes:
        return tables.replace(self.stand_in, self.real.ljust(len(self.stand_in), _FILLER))


def stand_in_for(tag: int) -> bytes:
    """The modules that share a part need different tags."""
    return (MARK + b"%08x" % tag).ljust(_STAND_IN_BYTES, b"_")
