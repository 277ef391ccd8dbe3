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
from rabbet.builder.lto_options import can_be_repeated
from rabbet.builder.precedence import patch_objects
from rabbet.builder.resolution import Resolution, Unresolved
from rabbet.cache.cached_pool import CachedPool
from rabbet.inputs import lto_inputs
from rabbet.inputs.sources import NamedModule
from rabbet.llvm.bitstream import may_have_thin_summary
from rabbet.workers.task import Task

JOINED = "the joined bitcode"

Compile = Callable[[NamedModule], Sequence[bytes | bytearray]]


class NativeLink(NamedTuple):
    arguments: list[str]
    """For lld, without an output."""
    opened: list[str]
    """The files that the original link reads."""


def without_bitcode(arguments: Sequence[str], scratch: str, work: CachedPool, compile_: Compile) -> NativeLink | None:
    """An equivalent link of native objects alone. None if the original is one already, or is best left to lld."""
    if not can_be_repeated(arguments):
        return None
    try:
        resolution = Resolution(work.pool.toolchain, arguments, scratch)
        modules = [item for item in resolution.loaded if item.is_bitcode]
        # The compiled code comes from no archive, and so could not be excluded.
        is_excluded = any("exclude-libs" in argument for argument in arguments) and any(m.member for m in modules)
        if not modules or is_excluded:
            return None
        joined = _join(resolution, work)
    except Unresolved:
        return None
    listed = _through_cache(lto_inputs.visibilities, [item.content for item in modules], work)
    visibilities = dict(sorted((pair for text in listed for pair in lto_inputs.read_visibilities(text)), reverse=True))
    native = [item for item in resolution.loaded if not item.is_bitcode]
    codes, compiled = patch_objects(
        [item.content for item in native], compile_(NamedModule(JOINED, joined)), visibilities
    )
    native = [item._replace(content=code) for item, code in zip(native, codes, strict=True)]
    paths = [resolution.write("lto.o", bytes(elf.with_relocatable_stack_maps(code))) for code in compiled]
    return NativeLink(resolution.in_response_file(resolution.listing(native, paths)), resolution.opened)


def in_users_terms(messages: str, scratch: str) -> str:
    """What the second link said, without the places of its scratch files."""
    return re.sub(rf"{re.escape(scratch)}/file-\d+/|\./\./", "", messages)


def _join(resolution: Resolution, work: CachedPool) -> bytes:
    modules = [item.content for item in resolution.loaded if item.is_bitcode]
    kinds = set(map(may_have_thin_summary, modules))
    if kinds == {False}:
        return resolution.joined_bitcode(resolution.loaded)
    is_mixed = len(kinds) > 1
    plain = _through_cache(lto_inputs.as_full_among_full if is_mixed else lto_inputs.as_full, modules, work)
    if not all(plain):
        raise Unresolved
    replacements = iter(plain)
    loaded = [item._replace(content=next(replacements)) if item.is_bitcode else item for item in resolution.loaded]
    joined = resolution.joined_bitcode(loaded)
    return _through_cache(lto_inputs.put_thin_structors_last, [joined], work)[0] if is_mixed else joined


def _through_cache(call: Callable[[bytes], bytes], bitcodes: Sequence[bytes], work: CachedPool) -> list[bytes]:
    results = list(bitcodes)
    for at, bitcode in enumerate(bitcodes):
        task = Task(partial(call, bitcode), "read", JOINED, len(bitcode))
        work.submit(work.key(call.__name__, bitcode), task, partial(results.__setitem__, at))
    work.pool.drain()
    return results
