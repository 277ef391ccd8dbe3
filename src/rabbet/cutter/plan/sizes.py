"""How large the parts of a build are. All costs are in the survey's unit: a byte of bitcode, about 5 microseconds."""

from typing import NamedTuple


class PartSizes(NamedTuple):
    """Smaller parts make an edit cheaper and share the work out better. Larger ones repeat less."""

    parts_wanted: int = 16
    smallest: int = 1 << 10
    largest: int = 80 << 10
    for_quick_edits: int = 24 << 10
    """In the place of `largest`, for parts that are optimized and import little.

    It costs a cold build a twentieth. A module that is too small to reach `largest` would lose twice that.
    """
    largest_tree: int = 32 << 10
    """Beyond this, a function and the locals that only it calls may be parted: one more call cannot matter."""
    in_a_link: int = 16 << 10
    """The limit for LTO's inputs. It does not follow the program's size, so that programs can share parts."""
    shares_parts: bool = True
    """Between programs: in LTO, a definition's place does not depend on what else of its input lives."""
    heeds_overhead: bool = True
    """Tests turn this off, to cut even a tiny program."""

    def limit(self, total_cost: int, overhead: int, scale: float = 1) -> int:
        """The most that a part should cost. `overhead` is the cost below which one is not worth making."""
        # A power of two, so that the limit changes only when the module doubles.
        wanted = 1 << (total_cost // self.parts_wanted).bit_length()
        return min(max(int(wanted * scale), self.smallest, overhead if self.heeds_overhead else 0), self.largest)


DEFAULT_SIZES = PartSizes()
