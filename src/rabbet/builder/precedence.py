"""Carrying what lld learnt from bitcode over to a link that has none.

In its own LTO, lld reads the bitcode's symbols in their place on the command line, but puts the compiled code last.
Our objects can only come last, so the others are patched to give the same result: a weak definition that lost to the
bitcode's becomes a reference, and a symbol that any bitcode file hides is hidden.
"""

from collections.abc import Mapping, Sequence

from rabbet import elf


def patch_objects(
    native: Sequence[bytes], compiled: Sequence[bytes | bytearray], visibilities: Mapping[bytes, int]
) -> tuple[list[bytes], list[bytes]]:
    """`visibilities` are those, other than the default, that the bitcode files give their symbols."""
    winners = {symbol.name for code in compiled for symbol in elf.global_definitions(code)}

    def patched(code: bytes | bytearray, is_compiled: bool) -> bytes:
        image = bytearray(code)
        for symbol in elf.global_definitions(code):
            if symbol.is_weak and not is_compiled and symbol.name in winners:
                symbol.undefine(image)
            elif symbol.name in visibilities:
                symbol.restrict(image, visibilities[symbol.name])
        if is_compiled:
            # They hold only what won, which an earlier group of the same name must not displace.
            elf.disband_comdats(image)
        return bytes(image)

    return [patched(code, False) for code in native], [patched(code, True) for code in compiled]
