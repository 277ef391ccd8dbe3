"""What counts as a giant function, and how large its pieces are."""

from typing import NamedTuple

PIECE_INFIX = ".piece.h"
"""It stands between a function's name and a hash in the name of each of its pieces."""
# No instruction takes less in bitcode, with the constants and blocks that come along.
_BYTES_PER_OPERATION = 3


class GiantLimits(NamedTuple):
    """In operations: the instructions other than those that compute an address or access a local variable."""

    giant: int = 8000
    """Above what unrolled hashes and ciphers reach. LLVM's time is still nearly linear here."""
    smallest_piece: int = 400
    largest_piece: int = 1600

    @property
    def shortest_chain(self) -> int:
        """How much of a giant function must be in pieces for the division to be worth while."""
        return self.giant // 2

    @property
    def smallest_body(self) -> int:
        """In bytes of bitcode."""
        return self.giant * _BYTES_PER_OPERATION


DEFAULT_LIMITS = GiantLimits()
