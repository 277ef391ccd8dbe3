"""Carrying what lld learnt from bitcode over to a link that has none.

In its own LTO, lld reads the bitcode's symbols in their place on the command line, but puts the compiled code last.
Our objects can only come last, so the others are patched to give the same result: a weak definition or a comdat that
lost to the bitcode's is taken out, and a symbol that any bitcode file hides is hidden.
"""

from collections.abc import Mapping, Sequence, Set

from rabbet import elf


def patch_objects(
    native: Sequence[bytes], compiled: Sequence[bytes | bytearray], visibilities: Mapping[bytes, int]
) -> tuple[list[bytes], list[bytes]]:
    """`visibilities` are those, other than the default, that the bitcode files give their symbols."""
    # lld has deleted from the bitcode every definition that lost.
    winners = {symbol.name for code in compiled for symbol in elf.global_definitions(code)}
    return (
        [_restricted(_without_losers(code, winners), visibilities) for code in native],
        [_restricted(_undisplaceable(code), visibilities) for code in compiled],
    )


def _without_losers(code: bytes, winners: Set[bytes]) -> bytearray:
    image, symbols = bytearray(code), list(elf.global_definitions(code))
    if losers := {symbol for symbol in symbols if symbol.name in winners}:
        discarded = elf.discard_groups(image, {symbol.section for symbol in losers})
        for symbol in symbols:
            # A strong symbol gives way only with its comdat, as those of the profile runtime do.
            if (symbol in losers and not symbol.is_strong) or symbol.section in discarded:
                symbol.undefine(image)
    return image


def _undisplaceable(code: bytes | bytearray) -> bytearray:
    """An earlier comdat of the same name would still count, although nothing is left in it."""
    image = bytearray(code)
    elf.disband_comdats(image)
    return image


def _restricted(image: bytearray, visibilities: Mapping[bytes, int]) -> bytes:
    for symbol in elf.global_definitions(image) if visibilities else ():
        if symbol.name in visibilities:
            symbol.restrict(image, visibilities[symbol.name])
    return bytes(image)
