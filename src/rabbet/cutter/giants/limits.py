"""What counts as a giant function, and how large its pieces are."""

from typing import NamedTuple

PIECE_INFIX = ".piece.h"
"""It stands between a function's name and a hash in the name of each of its pieces."""
# In bitcode, an optimized operation takes about this much, and hand-written code has less than that for each block.
_BYTES_PER_OPERATION, _BYTES_PER_BLOCK = 6, 256


class GiantLimits(NamedTuple):
    """In operations: the instructions other than those that compute an address or access a local variable."""

    giant: int = 8000
    """Above what unrolled hashes and ciphers reach. LLVM's time is still nearly linear here."""
    smallest_piece: int = 600
    largest_piece: int = 2400

    @property
    def shortest_chain(self) -> int:
        """How much of a giant function must be in pieces for the division to be worth while."""
        return self.giant // 2

    def is_worth_reading(self, size: int, blocks: int) -> bool:
        """Whether a body of this many bytes and basic blocks may be giant. One full of branches must be larger."""
        return size >= self.giant * _BYTES_PER_OPERATION + min(blocks, self.giant // 8) * _BYTES_PER_BLOCK


DEFAULT_LIMITS = GiantLimits()
