"""Telling the user that lld has compiled a link's bitcode itself."""

import itertools
import os
from collections.abc import Sequence
from contextlib import suppress

from rabbet.linker.lto.resolution import bitcode_in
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
    words = [word for argument in arguments for word in (argument.split(",") if argument[:4] == "-Wl," else [argument])]
    directories = [
        word[2:] or following for word, following in itertools.pairwise([*words, ""]) if word.startswith("-L")
    ]
    libraries = [word[3:] if word.startswith("-l:") else f"lib{word[2:]}.a" for word in words if word.startswith("-l")]
    size = 0
    for path in filter(
        os.path.isfile, {*words, *itertools.starmap(os.path.join, itertools.product(directories, libraries))}
    ):
        with suppress(OSError, ValueError), open(path, "rb") as file:
            contents = [m.content for m in archives.read_members(path)] if archives.is_archive(path) else [file.read()]
            size += sum(len(bitcode_in(content)) for content in contents)
    return size
