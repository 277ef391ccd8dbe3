"""Reading LLVM's basic-block address map, from an object or a linked program.

`llvm-readobj` prints it too, but as twenty megabytes of JSON for SQLite.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rabbet.arch.machine_blocks import MappedBlock
from rabbet.cutter.promoted_names import SUFFIX_PATTERN
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.toolchain.version import AddressMap

_PROBABILITY_SCALE = 1 << 31
_OPERANDS_IN_HASH = 4


class MappedFunction(NamedTuple):
    """A function, as the address map describes it."""

    symbol: str
    section: str
    clusters: list[list[MappedBlock]]
    """Its contiguous runs of blocks. There is one, unless it has been split."""
    expected_runs: Sequence[int] = ()
    """Of each block, by the optimizer's counts. Empty if it had none, or they say that the function never runs."""

    @property
    def name(self) -> str:
        """Without the suffix that cutting gives a promoted local."""
        return plain_name(self.symbol)

    @property
    def key(self) -> tuple[str, str]:
        """What a profile knows it by."""
        return self.name, self.fingerprint

    @property
    def blocks(self) -> list[MappedBlock]:
        return [block for cluster in self.clusters for block in cluster]

    @property
    def fingerprint(self) -> str:
        """A digest of its machine code's graph. Block IDs mean the same only where this is the same."""
        graph = [(block.id, block.size, block.flags, list(block.successors)) for block in self.blocks]
        return hashlib.blake2s(ascii(graph).encode(), digest_size=8).hexdigest()


def plain_name(symbol: str) -> str:
    return re.sub(SUFFIX_PATTERN, "", symbol) if ".rabbet." in symbol else symbol


def read_address_map(image: bytes) -> list[MappedFunction]:
    """In an object, each function has a section to itself, and addresses are offsets in that."""
    sections = elf.section_table(image)
    is_object = elf.is_object(image)
    names: dict[tuple[int, int], str] = {}
    for name, value, index in elf.function_symbols(image):
        # Of a function's aliases, any will do, if it is always the same one.
        place = (index, value) if is_object else (0, value)
        names[place] = min(name, names.get(place, name), key=lambda each: (".direct." in each, plain_name(each)))
    by_section: dict[int, list[str]] = {}
    for (index, _), name in sorted(names.items()) if is_object else ():
        by_section.setdefault(index, []).append(name)
    functions = []
    for section in (section for section in sections if section.kind == AddressMap.SECTION_TYPE):
        for clusters, expected_runs in _entries(image[section.place]):
            waiting = by_section.get(section.link)
            name = waiting.pop(0) if waiting else names.get((0, clusters[0][0].address), "")
            functions.append(MappedFunction(name, sections[section.link].name, clusters, expected_runs))
    return functions


def with_stable_hashes(code: bytes) -> bytes:
    """LLVM hashes an operand by its address in memory, so two bytes of each hash differ from run to run."""
    image = bytearray(code)
    for section in (section for section in elf.section_table(code) if section.kind == AddressMap.SECTION_TYPE):
        places: list[int] = []
        list(_entries(code[section.place], places))
        for start in (section.place.start + place + _OPERANDS_IN_HASH for place in places):
            image[start : start + 2] = bytes(2)
    return bytes(image)


def _entries(
    data: bytes, places_of_hashes: list[int] | None = None
) -> Iterator[tuple[list[list[MappedBlock]], list[int]]]:
    position = 0

    def fixed(size: int) -> int:
        nonlocal position
        position += size
        return int.from_bytes(data[position - size : position], "little")

    def uleb128() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = data[position]
            position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7

    while position < len(data):
        version, features = fixed(1), fixed(2)
        if version != AddressMap.VERSION or features & ~AddressMap.KNOWN_FEATURES:
            raise ModuleError("its address map is of a kind that Rabbet does not write; build it with --address-map")
        clusters = []
        for _ in range(uleb128() if features & AddressMap.CLUSTERS else 1):
            end, cluster = fixed(8), []
            for _ in range(uleb128()):
                identity = uleb128()
                start = end = end + uleb128()
                calls = tuple(end := end + uleb128() for _ in range(uleb128() if features & AddressMap.CALLS else 0))
                end += uleb128()
                flags, hash_ = uleb128(), fixed(8) if features & AddressMap.HASHES else 0
                if hash_ and places_of_hashes is not None:
                    places_of_hashes.append(position - 8)
                cluster.append(MappedBlock(identity, start, end - start, flags, calls, {}, hash_))
            clusters.append(cluster)
        entries, frequencies = uleb128() if features & AddressMap.ENTRIES else 0, []
        for block in (block for cluster in clusters for block in cluster) if features & AddressMap.SUCCESSORS else ():
            if features & AddressMap.FREQUENCIES:
                frequencies.append(uleb128())
            for _ in range(uleb128()):
                successor = uleb128()
                block.successors[successor] = block.successors.get(successor, 0) + uleb128() / _PROBABILITY_SCALE
        yield clusters, [entries * each // max(frequencies[0], 1) for each in frequencies] if entries else []
