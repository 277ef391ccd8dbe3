"""Which LLVM the inputs are from, and which machine they are for. Nothing here needs LLVM."""

import re
from collections.abc import Iterable, Iterator

from rabbet import arch
from rabbet.arch.triples import is_unspecified
from rabbet.inputs.bitcode_files import origin_of_bitcode, origin_of_text
from rabbet.inputs.sources import Format, Input
from rabbet.llvm.hacks import bitstream
from rabbet.system import elf
from rabbet.toolchain.discovery import Origin


def origins_of(inputs: Iterable[Input]) -> Iterator[Origin]:
    """Of the IR among them."""
    for item in inputs:
        if item.format is Format.BITCODE:
            yield from origin_of_bitcode(item.name, item.content)
        elif item.format is Format.TEXT:
            yield from origin_of_text(item.name, item.content)


def triple_of(item: Input) -> str:
    """Empty if it does not say."""
    if item.format is Format.BITCODE:
        triple = bitstream.triple_of(item.content)
    elif item.format is Format.TEXT:
        spelled = re.search(rb'(?m)^[ \t]*target\s+triple\s*=\s*"([\w.-]*)"', _before_functions(item.content))
        triple = spelled[1].decode() if spelled else ""
    else:
        triple = _triple_of_native(item) if item.format is Format.NATIVE else ""
    return "" if is_unspecified(triple) else triple


def other_machine_of(inputs: Iterable[Input]) -> str:
    """The triple of the first input that has one, if that is another machine for which we can link."""
    triple = next(filter(None, map(triple_of, inputs)), "")
    return triple if arch.of_linux(triple) not in (None, arch.of(arch.HOST_TRIPLE)) else ""


def _before_functions(text: bytes) -> bytes:
    """LLVM wants the target ahead of all definitions."""
    return text[:end] if (end := text.find(b"\ndefine ")) >= 0 else text


def _triple_of_native(item: Input) -> str:
    head = item.content
    if item.path:
        with open(item.path, "rb") as file:
            head = file.read(elf.HEADER_BYTES)
    return known.triple if head.startswith(elf.MAGIC) and (known := arch.of_elf(head)) else ""
