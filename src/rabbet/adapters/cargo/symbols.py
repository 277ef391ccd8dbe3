"""Taking out of a linked program's symbols what only the cut has put there. It would be a tenth of the file."""

import re
from collections.abc import Iterator

from rabbet.cutter import promoted_names
from rabbet.system.symbol_table import Symbol, rewrite_locals

_SUFFIX = re.compile(promoted_names.SUFFIX_PATTERN.encode() + b"$")
# In one module these are private, and have no symbol.
_CONSTANTS = (b"constant.h", b"location.h", b"debug.types.")
_HASH = re.compile(rb"17h[0-9a-f]{16}E.*")
_FILE = 4


def tidy_symbols(path: str) -> None:
    if not rewrite_locals(path, _as_after_lto):
        promoted_names.restore_names_in_file(path)


def _as_after_lto(symbols: list[Symbol]) -> Iterator[Symbol]:
    """Of the instances of one generic function that the linker has folded, the first stays."""
    seen = set()
    for symbol in symbols:
        name, promotions = _SUFFIX.subn(b"", symbol.name)
        identity = (symbol.value, symbol.size, _HASH.sub(b"", name))
        if symbol.info == _FILE or not ((promotions and name.startswith(_CONSTANTS)) or identity in seen):
            seen.add(identity)
            yield symbol._replace(name=name)
