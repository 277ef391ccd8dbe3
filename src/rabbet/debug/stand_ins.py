"""Taking out of a module's bitcode what would tie each part to the rest of its source files.

A line added near the top of a file moves every line below it, and each of those stands in the debug info of some
part. So no part is compiled with real lines. They are replaced twice:

    real line           token                          stand-in
    a.c:212     hide    page 7 (its function's), 3     normalize    the 41st line that this part mentions
               ------>                                ----------->

Tokens keep the module's bytes as they are while lines only move, and keep other functions' bytes when one gains a
line. So the fingerprints still spare the survey and the cut. Stand-ins depend on nothing but the part, so its key
does not either. LLVM asks of two lines only whether they are equal, and within a file both steps keep that answer.
`objects.py` goes the way back, in each object.

Types would be repeated in every part, since a pointer to one brings along all that it can reach. So `hide` also takes
the members out of each type that lies outside a function, and gives it a token of its own. The whole types go into one
further module, without code. By their tokens, `objects.py` points each use of a hollow type to its definition there.
"""

import ctypes
import enum
import itertools
import struct
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol, Self

from rabbet import arch
from rabbet.arch import HOST_TRIPLE
from rabbet.debug.buffers import Buffer
from rabbet.debug.directories import Directory, stand_in_for
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream, source_checksums
from rabbet.llvm.reading import bounded_reading
from rabbet.runtimes.helpers import load_helper
from rabbet.system.errors import ModuleError
from rabbet.toolchain.version import RELEASES

BITCODE_HELPER = ("llvm/hacks/debug_records.c",)
FIRST_STAND_IN, PAGE = 1 << 24, 1 << 10
"""Tokens start there too. Any lower line is a real one."""

# Others have the linker relax their code, or copy lines into sections of their own.
# With any of these in a flag, the objects have DWARF that `dwarf.c` would refuse.
_OTHER_DWARF = ("type-units", "dwarf-version=2", "dwarf-version=3", "dwarf64", "crel")
_KEPT_METADATA = ("llvm.dbg.cu", "llvm.module.flags", "llvm.ident")
_NUMBER, _SIZES = struct.Struct("<I"), struct.Struct("<6I")


class _Backend(Protocol):
    """A tuple of plain data, with all its flags somewhere in it."""

    @property
    def dwo_file(self) -> str: ...


class _Goal(enum.IntEnum):
    HIDE, HIDE_FOR_TYPES, NORMALIZE, SHIFT = range(4)


# By the helper's status.
_OBSTACLES = (
    "",
    "its bitcode is laid out in a way that Rabbet does not know",
    "its debug info is split",
    "its debug info has macros",
    "its debug info has tables of names",
)


class RealValues:
    """What the tokens and the stand-ins for checksums mean, in one module."""

    def __init__(self, shared: int, pages: bytes, lines: bytes, checksum_pairs: bytes, root: Directory) -> None:
        self.root = root
        self.shared = shared
        """The first so many tokens each belong to one type, which the module of types defines."""
        self.pages, self.lines, self.checksum_pairs = pages, lines, checksum_pairs

    @cached_property
    def checksums(self) -> dict[bytes, bytes]:
        return source_checksums.by_stand_in(self.checksum_pairs)

    def line_of(self, token: int) -> int:
        page, rank = divmod(token - FIRST_STAND_IN, PAGE)
        return number_at(self.lines, number_at(self.pages, page) + rank)

    def without(self, pairs: bytes) -> "RealValues":
        """For a module that has got these checksums back."""
        gone = source_checksums.by_stand_in(pairs)
        others = b"".join(key + real for key, real in self.checksums.items() if key not in gone)
        return RealValues(self.shared, self.pages, self.lines, others, self.root)

    def pack(self) -> bytes:
        fields = (self.pages, self.lines, self.checksum_pairs, *self.root)
        return b"".join([_SIZES.pack(self.shared, *map(len, fields)), *fields])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        shared, *sizes = _SIZES.unpack_from(packed)
        places = itertools.pairwise(itertools.accumulate(sizes, initial=_SIZES.size))
        pages, lines, checksum_pairs, *root = (packed[start:end] for start, end in places)
        return cls(shared, pages, lines, checksum_pairs, Directory(*root))


class HiddenModule(NamedTuple):
    """A module with tokens for its lines, stand-ins for its checksums, and hollow types."""

    bitcode: bytes
    types_seed: bytes
    """For `types_module`, and empty if no type is hollow. It does not change with an edit within a function."""
    real: RealValues
    held_lines: dict[int, dict[int, int]]
    """By a function's index among the bodies, the lines that it also has as constants, by their tokens."""


class Normalized(NamedTuple):
    """Bitcode whose stand-ins are numbered in the order of their first use, and the token of each."""

    bitcode: bytes
    tokens: bytes

    def pack(self) -> bytes:
        return _NUMBER.pack(len(self.tokens)) + self.tokens + self.bitcode

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        end = _NUMBER.size + number_at(packed, 0)
        return cls(packed[end:], packed[_NUMBER.size : end])


def stand_in_count(tokens: bytes) -> int:
    return len(tokens) // _NUMBER.size


def number_at(numbers: bytes, index: int) -> int:
    return int(_NUMBER.unpack_from(numbers, index * _NUMBER.size)[0])


def may_hide(bitcode: bytes, backend: _Backend) -> bool:
    """Whether `hide` is worth a try. This needs no helper."""
    if backend.dwo_file or not bitstream.may_have_debug_info(bitcode) or b"DWARF64" in bitcode:
        return False
    is_ours = bitcode.startswith(bitstream.MAGIC) and bitstream.producer_major(bitcode) in RELEASES
    return is_ours and not any(word in flag for flag in _texts_in(backend) for word in _OTHER_DWARF)


def hide(bitcode: bytes, helper: bytes, tag: int = 0) -> HiddenModule | str:
    """Or else why the module must keep its real lines. Modules whose cutouts share parts need different tags."""
    hidden = _rewrite(bitcode, _Goal.HIDE, helper, root=(stand_in := stand_in_for(tag)))
    if hidden.obstacle:
        return hidden.obstacle
    if not arch.of(hidden.triple.decode(errors="replace") or HOST_TRIPLE):
        return f"its target is none of {arch.titles()}"
    with_tokens, pairs = _hide_checksums(hidden, bitcode)
    seed = b""
    if hidden.shared:
        types = _rewrite(bitcode, _Goal.HIDE_FOR_TYPES, helper, root=stand_in)
        if types.obstacle:
            return types.obstacle
        seed, _ = _hide_checksums(types, bitcode)
    held: dict[int, dict[int, int]] = {}
    for function, token, line in struct.iter_unpack("<3I", hidden.held):
        held.setdefault(function, {})[token] = line
    root = Directory(hidden.root and stand_in, hidden.root)
    return HiddenModule(with_tokens, seed, RealValues(hidden.shared, hidden.pages, hidden.lines, pairs, root), held)


def types_module(seed: bytes, helper: bytes) -> Normalized:
    """The module that defines the types. This runs LLVM, and so belongs in a worker."""
    with Context(keep_value_names=False) as context, bounded_reading(len(seed)):
        (module := context.read_bitcode(seed, lazily=True)).forget_source_directory()
        return normalize(module.only_metadata(_KEPT_METADATA).to_bitcode(), helper)


def normalize(bitcode: bytes, helper: bytes, first_tokens: Sequence[int] = ()) -> Normalized:
    """For whatever is cut from a hidden module. The caller has already used the stand-ins of any `first_tokens`."""
    rewritten = _rewrite_own(bitcode, _Goal.NORMALIZE, helper, len(first_tokens))
    return Normalized(rewritten.bitcode, b"".join(map(_NUMBER.pack, first_tokens)) + rewritten.lines)


def shift(bitcode: bytes, offset: int, helper: bytes) -> bytes:
    """A cutout's bitcode, to be linked behind others that have so many stand-ins in all."""
    return _rewrite_own(bitcode, _Goal.SHIFT, helper, offset).bitcode if offset else bitcode


class _Results(ctypes.Structure):
    _fields_ = (
        *((name, Buffer) for name in ("bitcode", "triple", "lines", "pages", "checksums", "held", "root")),
        ("shared", ctypes.c_uint64),
    )


class _Rewritten(NamedTuple):
    obstacle: str
    shared: int
    bitcode: bytes
    triple: bytes
    lines: bytes
    pages: bytes
    checksums: bytes
    held: bytes
    root: bytes


def _rewrite(bitcode: bytes, goal: _Goal, helper: bytes, offset: int = 0, root: bytes = b"") -> _Rewritten:
    library, results, size = load_helper(helper), _Results(), ctypes.c_uint64(len(bitcode))
    status = library.rewrite_lines(bitcode, size, goal, offset, ctypes.byref(Buffer.over(root)), ctypes.byref(results))
    buffers = (getattr(results, name) for name in _Rewritten._fields[2:])
    return _Rewritten(_OBSTACLES[status], results.shared, *(buffer.take(library) for buffer in buffers))


def _rewrite_own(bitcode: bytes, goal: _Goal, helper: bytes, offset: int = 0) -> _Rewritten:
    """For what our own LLVM has just written."""
    rewritten = _rewrite(bitcode, goal, helper, offset)
    if rewritten.obstacle:
        raise ModuleError(f"internal error ({rewritten.obstacle}); please report it with this input")
    return rewritten


def _hide_checksums(rewritten: _Rewritten, original: bytes) -> tuple[bytes, bytes]:
    def path_at(start: int, size: int) -> bytes:
        return original[start : start + size].removeprefix(rewritten.root)

    files = [
        (checksum, path_at(directory, directory_size) + b"\0" + path_at(name, name_size))
        for checksum, name, name_size, directory, directory_size in struct.iter_unpack("<5I", rewritten.checksums)
    ]
    return source_checksums.hide_at(rewritten.bitcode, files)


def _texts_in(value: object) -> Iterable[str]:
    if isinstance(value, tuple):
        return (text for field in value for text in _texts_in(field))
    return [value] if isinstance(value, str) else []
