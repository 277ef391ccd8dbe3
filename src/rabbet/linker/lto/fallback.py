"""Telling the user that lld has compiled a link's bitcode itself."""

from collections.abc import Sequence
from contextlib import suppress

from rabbet.inputs.bitcode_files import bitcode_in, files_on_line
from rabbet.system import archives
from rabbet.system.errors import warn

# About a second's work. Below that, the fallback costs the user nothing.
_BYTES_WORTH_A_NOTICE = 128 << 10


def give_notice(reason: str, arguments: Sequence[str]) -> bool:
    """Warn if a link with these arguments has much bitcode. False if it has none."""
    if (size := _bitcode_size(arguments)) >= _BYTES_WORTH_A_NOTICE:
        warn(f"the linker has compiled all of the bitcode itself, without parts or cache: {reason}")
    return size > 0


def _bitcode_size(arguments: Sequence[str]) -> int:
    """Of the files and archives that these arguments of clang's or lld's name, also by `-l`."""
    size = 0
    for path in files_on_line(arguments):
        with suppress(OSError, ValueError), open(path, "rb") as file:
            contents = [m.content for m in archives.read_members(path)] if archives.is_archive(path) else [file.read()]
            size += sum(len(bitcode_in(content)) for content in contents)
    return size
