"""Telling what each input is. Nothing here needs LLVM."""

import codecs
import enum
import io
import os
import stat
import sys
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple, TypeAlias

from rabbet.llvm.hacks import bitstream
from rabbet.llvm.hacks.bitstream import is_bitcode
from rabbet.system import archives, elf
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError, cannot
from rabbet.system.files import STANDARD_STREAM

SIZE_LIMIT = 2 << 30
"""For one module. SQLite with debug info is 6 MB of bitcode, or 60 MB of text."""

MERGED_MARK = "__rabbet.merged.version"
"""The symbol of a module that holds both host and device code."""

_LANGUAGES = {
    ".c": "c",
    ".i": "cpp-output",
    ".ii": "c++-cpp-output",
    **dict.fromkeys((".C", ".cc", ".cp", ".cpp", ".CPP", ".cxx", ".c++"), "c++"),
}
# Linker scripts stand in for some libraries, libm.so among them.
_SCRIPT_STARTS = (b"/* GNU ld script", b"INPUT(", b"INPUT (", b"GROUP(", b"GROUP (")
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_HEAD_BYTES = 4096


class IR:
    """LLVM IR text as a source. A bare `str` is a path."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise UsageError(f"rabbet.IR takes text, not {type(text).__name__}")
        self.text = text

    def __repr__(self) -> str:
        return f"IR({self.text!r})"


Source: TypeAlias = "str | os.PathLike[str] | bytes | IR | object"
"""A path, content, or a module of llvmlite's."""


class Format(enum.Enum):
    """What an input is. Each value is its name in messages."""

    BITCODE = "bitcode"
    TEXT = "IR text"
    SOURCE = "a C or C++ source"
    NATIVE = "a native object, archive or library"


class Input(NamedTuple):
    """A file or some bytes that the user has given."""

    name: str
    """What errors call it."""
    format: Format
    content: bytes
    """Empty for a source or native file on disk, which its tool reads by itself."""
    path: str | None = None

    @property
    def language(self) -> str:
        return _LANGUAGES[os.path.splitext(self.name)[1]]


class NamedModule(NamedTuple):
    """Bitcode from our own LLVM."""

    name: str
    bitcode: bytes


def as_list(sources: "Source | Iterable[Source]") -> list[Source]:
    """Take one source or several."""
    is_one = isinstance(sources, str | bytes | bytearray | memoryview | io.IOBase)
    listed = list(sources) if isinstance(sources, Iterable) and not is_one else [sources]
    if not listed:
        raise UsageError("there are no inputs; give at least one")
    return listed


def open_input(source: Source, number: int = 1) -> Input:
    """`number` names an input that has no path."""
    opened = open_any_input(source, number)
    if is_merged(opened):
        raise RabbetError(
            f"{opened.name} is a merged module, with code for several targets; "
            "use `rabbet offload build`, or take it apart with `rabbet offload split`"
        )
    return opened


def is_merged(opened: Input) -> bool:
    # Bitcode's string table holds names uncompressed, so a search for bytes finds them.
    mark = f"\n@{MERGED_MARK} = " if opened.format is Format.TEXT else MERGED_MARK
    return opened.format is not Format.NATIVE and mark.encode() in opened.content


def open_any_input(source: Source, number: int = 1) -> Input:
    name = f"<input {number}>"
    if isinstance(source, IR):
        try:
            return _from_content(name, source.text.encode("utf-8", "surrogateescape"))
        except UnicodeEncodeError as error:
            raise RabbetError(f"{name}: {error}") from None
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_content(name, bytes(source))
    if isinstance(source, str | os.PathLike):
        return _from_path(as_text(name, source))
    if any(base.__module__.startswith("llvmlite.") for base in type(source).__mro__):
        return _from_content(name, str(source).encode())
    raise UsageError(
        f"{name} is of type {type(source).__name__}; give a path, bytes, rabbet.IR(text) or an llvmlite module"
    )


def needs_rewriting(module: Input, major: int) -> bool:
    """Whether it is anything but bitcode as this version of LLVM writes it."""
    return module.format is not Format.BITCODE or bitstream.producer_major(module.content) != major


def _from_path(path: str) -> Input:
    if ("\n" in path or path.lstrip().startswith(("define ", "declare "))) and not os.path.exists(path):
        raise UsageError("a str is taken as a path, and this is none; pass IR text as rabbet.IR(text)")
    try:
        if path == STANDARD_STREAM:
            if sys.stdin is None:
                raise RabbetError("cannot read standard input: it is closed")
            return _from_content("<stdin>", _read_stream(sys.stdin.buffer))
        with open(path, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode):
                return _from_content(path, _read_stream(file))
            head = os.pread(file.fileno(), _HEAD_BYTES, 0)
            if _is_native(head):
                return Input(path, Format.NATIVE, b"", path)
            _check_size(path, status.st_size)
            if os.path.splitext(path)[1] in _LANGUAGES and not _is_surely_ir(head):
                return Input(path, Format.SOURCE, b"", path)
            return _from_content(path, file.readall())._replace(path=path)
    except OSError as error:
        raise cannot(f"read '{path}'", error) from None


def _read_stream(stream: BinaryIO) -> bytes:
    chunks, size = [], 0
    while size <= SIZE_LIMIT and (chunk := stream.read(1 << 20)):
        chunks.append(chunk)
        size += len(chunk)
        if len(chunks) == 1 and _is_unknown_binary(chunk):
            break
    return b"".join(chunks)


def _from_content(name: str, content: bytes) -> Input:
    _check_size(name, len(content))
    if _is_native(content):
        return Input(name, Format.NATIVE, content)
    if is_bitcode(content):
        return Input(name, Format.BITCODE, content)
    if _is_unknown_binary(content):
        raise RabbetError(f"{name}: this is not LLVM bitcode, IR text, an ELF file or an archive")
    if content.startswith(_UTF16_MARKS):
        content = content.decode("utf-16", "replace").encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    if not content or content.isspace():
        raise RabbetError(f"{name}: the input is empty; check the step that should have written it")
    return Input(name, Format.TEXT, content)


def _check_size(name: str, size: int) -> None:
    if size > SIZE_LIMIT:
        raise RabbetError(f"{name}: the input is over the limit of {SIZE_LIMIT >> 30} GiB; give it as several modules")


def _is_native(head: bytes) -> bool:
    return head.startswith((elf.MAGIC, archives.MAGIC, archives.THIN_MAGIC, *_SCRIPT_STARTS))


def _is_surely_ir(head: bytes) -> bool:
    return is_bitcode(head) or head.removeprefix(codecs.BOM_UTF8).startswith(b"; ModuleID")


def _is_unknown_binary(head: bytes) -> bool:
    return b"\0" in head[:_HEAD_BYTES] and not (_is_native(head) or is_bitcode(head) or head.startswith(_UTF16_MARKS))
