"""Writing LLVM's raw profile for `llvm-profdata`, from the sections of a program that LLVM has instrumented.

That tool takes only its own version of the format. Version 11 differs from 10 by fields for GPUs alone: three words in
the header, and one in each function's record. The layouts are those of `InstrProfData.inc`.
"""

import struct
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rabbet.system.errors import RabbetError

_MAGIC = int.from_bytes(b"\xfflprofr\x81", "big")
_WORD, _LAST_KIND_OF_VALUE, _MOST_VALUES_AT_A_SITE = 8, 2, 255
# The hashes of its name and its graph; the distance to its counters; the function's address; the number of counters;
# and the number of sites for each kind of value. Only coverage and GPUs use the rest.
_RECORDS = {10: struct.Struct("<16sq8xQ8xI3H6x"), 11: struct.Struct("<16sq16xQ8xI3H6x")}

Values = Mapping[tuple[int, int], Mapping[int, int]]
"""How often each value was seen, by the numbers of a function's record and of a site in it."""


class Sections(NamedTuple):
    """The contents of `__llvm_profile_raw_version`, and of the `__llvm_prf_` sections."""

    version: bytes
    records: bytes
    counters: bytes
    distance: int
    """From the records to the counters, in the program."""
    names: bytes


def write(sections: Sections, values: Values, version: int) -> bytes:
    """In this version, whichever the program has."""
    found, variant = struct.unpack("<2I", sections.version)
    if found not in _RECORDS:
        raise RabbetError(f"the training run has written counts of version {found}, which Rabbet does not know")
    old, new = _RECORDS[found], _RECORDS[version]
    records, value_data = [], []
    for number, (hashes, distance, address, size, *sites) in enumerate(old.iter_unpack(sections.records)):
        # A distance counts from its own record.
        records.append(new.pack(hashes, distance + number * (old.size - new.size), address, size, *sites))
        if any(sites):
            kinds = b"".join(_kinds_of_values(number, sites, values))
            value_data += [struct.pack("<2I", _WORD + len(kinds), sum(map(bool, sites))), kinds]
    sizes = [0, len(records), 0, len(sections.counters) // _WORD, 0, 0, 0, *[0, 0, 0] * (version > 10)]
    places = [len(sections.names), sections.distance % 2**64, 0, 0, 0, 0, _LAST_KIND_OF_VALUE]
    header = [_MAGIC, variant << 32 | version, *sizes, *places]
    body = [*records, sections.counters, _padded(sections.names), *value_data]
    return b"".join([struct.pack(f"<{len(header)}Q", *header), *body])


def _kinds_of_values(record: int, sites: Sequence[int], values: Values) -> Iterator[bytes]:
    for kind, count in enumerate(sites):
        numbers = range(first := sum(sites[:kind]), first + count)
        if seen := [Counter(values.get((record, site))).most_common(_MOST_VALUES_AT_A_SITE) for site in numbers]:
            yield _padded(struct.pack("<2I", kind, count) + bytes(map(len, seen)))
            yield from (struct.pack("<2Q", *pair) for at_site in seen for pair in at_site)


def _padded(content: bytes) -> bytes:
    return content + bytes(-len(content) % _WORD)
