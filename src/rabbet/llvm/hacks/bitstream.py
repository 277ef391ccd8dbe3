"""Skimming bitcode for the few facts that LLVM gives only after reading every function.

The cutter must know each function's size and its inline assembly before it cuts. Reading all bodies and walking
their instructions takes longer than the cut itself, and the container format offers a short cut: blocks start on
word boundaries and state their length. Function blocks stand one after another, in the module's order, so we
hop from each to the next:

    [header][length] block count, [header][length] constants... [end], instructions... [end]

Inline assembly and block addresses are records in the small block of constants. They are written without
abbreviation, so a search for their first bits finds every one, and decoding the rest weeds out chance matches.
All this holds for our own LLVM's writer only; bitcode from any other is rewritten first.
"""

import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import AnyStr, NamedTuple

from rabbet.toolchain.version import RELEASES, Bitstream

MAGIC = b"BC\xc0\xde"
WRAPPER_MAGIC = b"\xde\xc0\x17\x0b"

_ENTER_BLOCK, _DEFINE_ABBREVIATION, _PLAIN_RECORD = 1, 2, 3
_END_OF_BLOCK = bytes(4)
_IDENTIFICATION_BLOCK, _TRIPLE_RECORD, _COMDAT_RECORD, _VERSION_RECORD = 13, 2, 12, 1
_TRIPLE_IN_LINKER_SYMBOLS = struct.Struct("<44x2I")
_CHAR6_ENCODING = 4
_BITS_BEFORE_A_BLOB = 24  # The definition of the abbreviation [code, blob], and its use.
_CHAR6 = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._"


def _block_header(block: int, abbreviation_width: int) -> bytes:
    """The first word of a block within the module's."""
    return struct.pack("<I", _ENTER_BLOCK | (block | abbreviation_width << 8) << Bitstream.MODULE_ABBREVIATION_WIDTH)


_FUNCTION_HEADER = _block_header(Bitstream.FUNCTION_BLOCK, Bitstream.FUNCTION_ABBREVIATION_WIDTH)
_OFFSETS_HEADER = _block_header(Bitstream.SYMBOL_TABLE_BLOCK, Bitstream.SYMBOL_TABLE_ABBREVIATION_WIDTH)


class Body(NamedTuple):
    """What skimming finds of one function's body. `start` and `size` are in bytes of the bitcode."""

    start: int
    size: int
    blocks: int
    assembly: list[str]
    """The text of each inline assembly."""
    addressed: list[int]
    """Globals, numbered variables first, whose block addresses the body may use. A few are chance matches."""
    has_assembly: bool = False
    """Even one without text, such as a barrier. This too may be a chance match."""

    @property
    def place(self) -> range:
        return range(self.start, self.start + self.size)


class _Bits:
    """A cursor over bits, held as text so that they can be searched."""

    def __init__(self, data: bytes) -> None:
        self.text = f"{int.from_bytes(data, 'little'):0{len(data) * 8}b}"[::-1]
        self.position = 0

    def fixed(self, width: int) -> int:
        start, self.position = self.position, self.position + width
        if self.position > len(self.text):
            raise EOFError
        return int(self.text[start : self.position][::-1], 2)

    def variable(self, width: int = 6) -> int:
        """A VBR number: chunks of `width` bits, whose top bit says that another follows."""
        value, shift, more = 0, 0, 1 << width - 1
        while (chunk := self.fixed(width)) & more:
            value |= (chunk ^ more) << shift
            shift += width - 1
        return value | chunk << shift

    def align(self) -> None:
        self.position += -self.position % 32


def _as_bits(value: int, width: int) -> str:
    return f"{value:0{width}b}"[::-1]


_RECORD = _as_bits(_PLAIN_RECORD, Bitstream.CONSTANTS_ABBREVIATION_WIDTH)
_ASSEMBLY_START = _RECORD + _as_bits(Bitstream.INLINE_ASSEMBLY_RECORD, 6)
_BLOCK_ADDRESS_START = _RECORD + _as_bits(Bitstream.BLOCK_ADDRESS_RECORD, 6) + _as_bits(3, 6)


def is_bitcode(head: bytes) -> bool:
    return head.startswith((MAGIC, WRAPPER_MAGIC))


def producer(bitcode: bytes) -> str:
    """Who wrote this bitcode, such as `LLVM22.1.8`; empty if it does not say."""
    start = _start_of(bitcode)
    bits = _Bits(bitcode[start + len(MAGIC) : start + 256])
    try:
        if bits.fixed(2) != _ENTER_BLOCK or bits.variable(8) != _IDENTIFICATION_BLOCK:
            return ""
        width = bits.variable(4)
        bits.align()
        bits.fixed(32)
        # LLVM defines an abbreviation [code, array of char6], and uses it unless a character does not fit.
        if bits.fixed(width) != _DEFINE_ABBREVIATION or bits.variable(5) != 3:
            return ""
        bits.fixed(1 + 8 + 1 + 3 + 1)
        if bits.fixed(3) != _CHAR6_ENCODING:
            return ""
        if bits.fixed(width) != _PLAIN_RECORD:
            return "".join(_CHAR6[bits.fixed(6)] for _ in range(bits.variable()))
        bits.variable()
        return "".join(chr(bits.variable() & 0x7F) for _ in range(bits.variable()))
    except (EOFError, ValueError):
        return ""


def producer_major(bitcode: bytes) -> int | None:
    found = re.match(r"LLVM(\d+)\.", producer(bitcode))
    return int(found[1]) if found else None


def triple_of(bitcode: bytes) -> str:
    """Empty if it has none, or is damaged."""
    with suppress(EOFError, ValueError, struct.error):
        table, strings = blob_of(bitcode, Bitstream.LINKER_SYMBOLS_BLOCK), blob_of(bitcode, Bitstream.STRINGS_BLOCK)
        if table and strings and producer_major(bitcode) in RELEASES:
            start, size = _TRIPLE_IN_LINKER_SYMBOLS.unpack_from(table)
            return strings[start : start + size].decode("ascii")
        return _triple_in_module(bitcode)
    return ""


def _triple_in_module(bitcode: bytes) -> str:
    """Only whole blocks and a few kinds of plain records come before it. It is slow with thousands of comdats."""
    position = 8 * _block_at(bitcode, _block_at(bitcode, _start_of(bitcode) + len(MAGIC)).stop).start
    while True:
        bits = _Bits(bitcode[(word := position // 32 * 4) : word + 256])
        bits.position, kind = position % 32, 0
        if (entry := bits.fixed(Bitstream.MODULE_ABBREVIATION_WIDTH)) == _ENTER_BLOCK:
            bits.variable(8)
            bits.variable(4)
            bits.align()
            words = bits.fixed(32)
            bits.position += 32 * words
        elif entry == _PLAIN_RECORD and (kind := bits.variable()) in (_VERSION_RECORD, _COMDAT_RECORD, _TRIPLE_RECORD):
            operands = [bits.variable() for _ in range(bits.variable())]
        else:
            return ""
        if kind == _TRIPLE_RECORD:
            return bytes(operands).decode("ascii")
        position = 8 * word + bits.position


def may_have_attribute(bitcode: bytes, fragment: str) -> bool:
    """Whether an attribute's name may contain this text. The C API cannot read the attributes of variables."""
    # Each character is two chunks of five bits and a flag, at any offset in a byte.
    bits = sum((ord(c) & 0x1F | 0x20 | ord(c) >> 5 << 6) << 12 * at for at, c in enumerate(fragment))
    whole_bytes = 12 * len(fragment) // 8
    return any((bits << shift).to_bytes(whole_bytes + 2, "little")[1:whole_bytes] in bitcode for shift in range(8))


def may_have_debug_info(bitcode: bytes) -> bool:
    """Without a flag of this name, LLVM drops it. Strings of metadata are plain text."""
    return b"Debug Info Version" in bitcode


def may_have_thin_summary(bitcode: bytes) -> bool:
    """Whether the header of a ThinLTO summary's block may be in it."""
    if producer_major(bitcode) not in RELEASES:
        return True
    return _may_have_summary(bitcode, Bitstream.THIN_SUMMARY_BLOCK)


def may_have_full_summary(bitcode: bytes) -> bool:
    """clang writes one for full LTO."""
    return _may_have_summary(bitcode, Bitstream.FULL_SUMMARY_BLOCK)


def _may_have_summary(bitcode: bytes, block: int) -> bool:
    # It follows the last function's block or another, and so starts a word.
    header = _block_header(block, Bitstream.SUMMARY_ABBREVIATION_WIDTH)
    return any(start % 4 == 0 for start in _occurrences(bitcode, header))


def blob_of(bitcode: bytes, block: int) -> bytes | None:
    """The content of an outermost block that holds nothing but one blob, as the tables of strings and symbols do."""
    header = _start_of(bitcode) + len(MAGIC)
    while header + 8 <= len(bitcode):
        content = _block_at(bitcode, header)
        if int.from_bytes(bitcode[header : header + 2], "little") & 0x3FF == _ENTER_BLOCK | block << 2:
            bits = _Bits(bitcode[content.start : content.start + 12])
            bits.position = _BITS_BEFORE_A_BLOB
            size = bits.variable()
            bits.align()
            return bitcode[content.start + bits.position // 8 :][:size]
        header = content.stop
    return None


def skim_bodies(bitcode: bytes, count: int) -> list[Body] | None:
    """The bodies of a module that defines `count` functions, or None if they are not laid out as expected."""
    if not count:
        return []
    for start in _occurrences(bitcode, _FUNCTION_HEADER):
        blocks = list(_function_blocks(bitcode, start)) if start % 4 == 0 else []
        if len(blocks) == count:
            try:
                return [skim(bitcode, block) for block in blocks]
            except EOFError:
                return None
    return None


def large_bodies(bitcode: bytes, is_large: Callable[[int, int], bool]) -> list[bytes]:
    """The bodies whose bytes and basic blocks pass a test, without knowing the module. One may be a chance match.

    The test must not be harder to pass with fewer blocks.
    """
    blocks = (_block_at(bitcode, start) for start in _occurrences(bitcode, _FUNCTION_HEADER) if start % 4 == 0)
    whole = (block for block in blocks if block.stop <= len(bitcode) and is_large(len(block), 0))
    return [bitcode[each.start : each.stop] for each in whole if is_large(len(each), _read_head(bitcode, each)[0])]


def likely_bodies(bitcode: bytes) -> list[range]:
    """The places of the function bodies, unless the bytes of a header occur by chance ahead of them."""
    first = next((start for start in _occurrences(bitcode, _FUNCTION_HEADER) if start % 4 == 0), len(bitcode))
    return list(_function_blocks(bitcode, first))


def frame_of(bitcode: bytes, bodies: Sequence[range]) -> bytes | None:
    """The file without its function bodies, and without all that is derived from them. None if we cannot tell.

    After the bodies, the module's block has only a summary, a table of their offsets and a hash. Ahead of them, it
    has its own length, and the offset of that table. A module with tokens for its lines has only the length.
    """
    if not bodies or not bitcode.startswith(MAGIC):
        return None
    module = _block_at(bitcode, _block_at(bitcode, len(MAGIC)).stop)
    table = bodies[-1].stop
    if bitcode[table : module.stop] == _END_OF_BLOCK:
        return bitcode[module.start : bodies[0].start - 8] + bitcode[module.stop :]
    while table < module.stop and not bitcode.startswith(_OFFSETS_HEADER, table):
        table = _block_at(bitcode, table).stop
    head = bytearray(bitcode[module.start : bodies[0].start - 8])
    places = [(start, shift) for shift in range(8) for start in _places_of_word(bytes(head), table // 4, shift)]
    if table >= module.stop or len(places) != 1:
        return None
    start, shift = places[0]
    without_offset = int.from_bytes(head[start : start + 5], "little") ^ table // 4 << shift
    head[start : start + 5] = without_offset.to_bytes(5, "little")
    return bytes(head) + bitcode[module.stop :]


def _start_of(bitcode: bytes) -> int:
    """The offset of the bitstream, which is not zero in Darwin's wrapper."""
    return int.from_bytes(bitcode[8:12], "little") if bitcode.startswith(WRAPPER_MAGIC) else 0


def _places_of_word(data: bytes, word: int, shift: int) -> Iterator[int]:
    """The bytes in which a 32-bit word starts, `shift` bits in."""
    for inner in _occurrences(data, (word << shift).to_bytes(5, "little")[1:4]):
        if inner and int.from_bytes(data[inner - 1 : inner + 4], "little") >> shift & 0xFFFFFFFF == word:
            yield inner - 1


def _block_at(bitcode: bytes, header: int) -> range:
    """The content of the block whose header starts a word here."""
    start = header + 8
    return range(start, start + 4 * int.from_bytes(bitcode[header + 4 : start], "little"))


def _function_blocks(bitcode: bytes, position: int) -> Iterator[range]:
    while bitcode.startswith(_FUNCTION_HEADER, position):
        yield (block := _block_at(bitcode, position))
        position = block.stop


def skim(bitcode: bytes, block: range) -> Body:
    basic_blocks, constants = _read_head(bitcode, block)
    bits = _Bits(constants)
    assembly, addressed = [], []
    for start in _occurrences(bits.text, _ASSEMBLY_START):
        bits.position = start + len(_ASSEMBLY_START)
        if (text := _assembly(bits)) is not None:
            assembly.append(text)
    for start in _occurrences(bits.text, _BLOCK_ADDRESS_START):
        bits.position = start + len(_BLOCK_ADDRESS_START)
        try:
            bits.variable()
            addressed.append(bits.variable())
        except EOFError:
            continue
    return Body(block.start, len(block), basic_blocks, list(filter(None, assembly)), addressed, bool(assembly))


def _read_head(bitcode: bytes, block: range) -> tuple[int, bytes]:
    """A function's number of basic blocks, and its block of constants."""
    head = int.from_bytes(bitcode[block.start : block.start + 12], "little")
    width = Bitstream.FUNCTION_ABBREVIATION_WIDTH
    # The first record is [plain, code, one operand, the number], the last in chunks of five bits and a flag.
    position, count, shift, chunk = width + 6 + 6, 0, 0, 0x20
    while chunk & 0x20:
        chunk = head >> position
        count |= (chunk & 0x1F) << shift
        position, shift = position + 6, shift + 5
    if head >> position & (1 << width + 8) - 1 != _ENTER_BLOCK | Bitstream.CONSTANTS_BLOCK << width:
        return count, b""
    start = block.start + 4 * -(-(position + width + 8 + 4) // 32) + 4
    return count, bitcode[start : start + 4 * int.from_bytes(bitcode[start - 4 : start], "little")]


def _assembly(bits: _Bits) -> str | None:
    """Decode [operand count, type, flags, length, text..., length, constraints...], if that is what is here."""
    try:
        operands, _, flags, length = bits.variable(), bits.variable(), bits.variable(), bits.variable()
        if flags > 0xF or length + 4 > operands:
            return None
        text = bytearray()
        for _ in range(length):
            character = bits.variable()
            # A byte past 127 is written sign-extended to 64 bits.
            if 0xFF < character < (1 << 64) - 0x80:
                return None
            text.append(character & 0xFF)
        return text.decode("utf-8", "surrogateescape") if operands == 4 + length + bits.variable() else None
    except EOFError:
        return None


def _occurrences(haystack: AnyStr, needle: AnyStr) -> Iterator[int]:
    position = haystack.find(needle)
    while position >= 0:
        yield position
        position = haystack.find(needle, position + 1)
