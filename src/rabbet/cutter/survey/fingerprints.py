"""Telling which functions an edit has touched, without reading any.

A function's bytes in the bitcode refer to types, globals and metadata by number, and the rest of the file, its frame,
says what those numbers mean. So equal bytes in an equal frame are the same function. An edit within a body mostly
leaves the frame alone. One that does not, because it adds a string or a callee, only costs the time to cut again.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping

from rabbet.cutter.model import CutStyle, Fingerprints, PartPlan, Survey
from rabbet.llvm.hacks.bitstream import Body, frame_of
from rabbet.llvm.hacks.source_checksums import places_of
from rabbet.tasks.cache.keys import digest


def take_fingerprints(
    bitcode: bytes, bodies: Mapping[str, Body], source_checksums: Iterable[tuple[str, str]]
) -> Fingerprints | None:
    frame = frame_of(bitcode, [body.place for body in bodies.values()])
    if frame is None:
        return None
    blanked = bytearray(frame)
    for checksum, starts in places_of(frame, (checksum for _, checksum in source_checksums)).items():
        for start in starts:
            blanked[start : start + len(checksum)] = bytes(len(checksum))
    view = memoryview(bitcode)
    own = {name: hashlib.sha256(view[body.start : body.start + body.size]).digest() for name, body in bodies.items()}
    return Fingerprints(digest(bytes(blanked)), own)


def cut_describer(prints: Fingerprints, survey: Survey, style: CutStyle, bitcode: bytes) -> Callable[[PartPlan], bytes]:
    """A function that gives, for a share of a plan, a digest of all that decides what is cut for it."""

    def bodies_of(names: Iterable[str]) -> bytes:
        return b"".join(prints.bodies.get(name, b"") for name in names)

    common = digest(
        prints.frame,
        style,
        survey.fixups,
        bodies_of(survey.fixups.always_inlined),
        [symbol.name_in_parts("/") for symbol in survey.symbols],
        # The frame's fingerprint leaves checksums out, but a cutout has any that were not hidden.
        sorted(places_of(bitcode, (checksum for _, checksum in survey.source_checksums))),
    )

    def describe(share: PartPlan) -> bytes:
        own, imports = [s.name for s in share.symbols], [s.name for s in share.imports]
        return digest(common, [own, imports], bytes(s.shared for s in share.symbols), bodies_of([*own, *imports]))

    return describe
