"""Link-time optimization, with our compiler in the place of lld's.

lld resolves the symbols and joins the bitcode that it chose. We build that one module in parts, and lld links again,
from a list of the very objects that it chose the first time. A second free choice could differ: an archive's member
stays in the program, constructors and all, even if the optimizer has since deleted the call that brought it in.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet import elf
from rabbet.builder.resolution import Resolution, Unresolved
from rabbet.cache.cached_pool import CachedPool
from rabbet.inputs import thin_lto
from rabbet.inputs.sources import NamedModule
from rabbet.llvm.bitstream import may_have_thin_summary
from rabbet.workers.task import Task

JOINED = "the joined bitcode"

Compile = Callable[[NamedModule], Sequence[bytes | bytearray]]

# These name input files, make another kind of output, or ask something of lld's own compiler.
_FOR_LLD_ALONE = (
    r"-[TrRb]$|-T[^dbt]|--?(script|default-script|relocatable|just-symbols|format|remap-inputs|reproduce|save-temps"
    r"|fat-lto-objects|mllvm|load-pass-plugin|opt-remarks|thinlto-(?!cache|jobs)|lto-(?!O\d|partitions)"
    r"|plugin-opt(?!=(O\d|mcpu=.*|thinlto|jobs=.*|-(function|data)-sections=.|-debugger-tune=gdb)$))"
)


class NativeLink(NamedTuple):
    arguments: list[str]
    """For lld, without an output."""
    opened: list[str]
    """The files that the original link reads."""


def without_bitcode(arguments: Sequence[str], scratch: str, work: CachedPool, compile_: Compile) -> NativeLink | None:
    """An equivalent link of native objects alone. None if the original is one already, or is best left to lld."""
    if any(re.match(_FOR_LLD_ALONE, argument) for argument in arguments):
        return None
    try:
        resolution = Resolution(work.pool.toolchain, arguments, scratch)
        if not any(item.is_bitcode for item in resolution.loaded):
            return None
        joined = _join(resolution, work)
    except Unresolved:
        return None
    native = [item for item in resolution.loaded if not item.is_bitcode]
    overridden = {name for item in native for name in elf.weak_definitions(item.content)}
    # They come last, as lld's own would. So a weak definition that won must not now lose to an earlier one.
    codes = [elf.with_strong_definitions(code, overridden) for code in compile_(NamedModule(JOINED, joined))]
    paths = [resolution.write("lto.o", code) for code in codes]
    listing = resolution.in_response_file(resolution.listing(native, paths))
    return NativeLink(listing, resolution.opened)


def in_users_terms(messages: str, scratch: str) -> str:
    """What the second link said, without the places of its scratch files."""
    return re.sub(rf"{re.escape(scratch)}/file-\d+/|\./\./", "", messages)


def _join(resolution: Resolution, work: CachedPool) -> bytes:
    def through_cache(call: Callable[[bytes], bytes], bitcodes: Sequence[bytes]) -> list[bytes]:
        results = list(bitcodes)
        for at, bitcode in enumerate(bitcodes):
            task = Task(partial(call, bitcode), "read", JOINED, len(bitcode))
            work.submit(work.key(call.__name__, bitcode), task, partial(results.__setitem__, at))
        work.pool.drain()
        return results

    modules = [item.content for item in resolution.loaded if item.is_bitcode]
    kinds = set(map(may_have_thin_summary, modules))
    if kinds == {False}:
        return resolution.joined_bitcode(resolution.loaded)
    is_mixed = len(kinds) > 1
    plain = through_cache(thin_lto.as_full_among_full if is_mixed else thin_lto.as_full, modules)
    if not all(plain):
        raise Unresolved
    replacements = iter(plain)
    loaded = [item._replace(content=next(replacements)) if item.is_bitcode else item for item in resolution.loaded]
    joined = resolution.joined_bitcode(loaded)
    return through_cache(thin_lto.put_thin_structors_last, [joined])[0] if is_mixed else joined
