"""The task that optimizes one of LTO's parts."""

from collections.abc import Sequence

from rabbet.codegen.backend import Backend
from rabbet.codegen.tasks import optimized_with_needs
from rabbet.cutter.extract.snippets import Resolved, assemble_part
from rabbet.llvm.context import Context
from rabbet.toolchain.tools import Toolchain


def optimize_cutouts(
    backend: Backend,
    optional: Sequence[str],
    resolved: Resolved,
    offsets: Sequence[int],
    helper: bytes,
    *cutouts: bytes,
    toolchain: Toolchain,
) -> bytes:
    """Like `optimize_part`. Each cutout's stand-ins for lines move by its offset, behind those of the earlier ones."""
    if any(offsets):
        from rabbet.debug.stand_ins import shift  # Without debug info, there is no time for this import.

        cutouts = tuple(shift(cutout, offset, helper) for cutout, offset in zip(cutouts, offsets, strict=True))
    with Context(keep_value_names=False) as context:
        return optimized_with_needs(
            backend, optional, assemble_part(context, cutouts[0], cutouts[1:], resolved), toolchain
        )
