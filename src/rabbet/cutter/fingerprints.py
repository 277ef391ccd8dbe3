"""Telling which functions an edit has touched, without reading any.

A function's bytes in the bitcode refer to types, globals and metadata by number, and the rest of the file, its frame,
says what those numbers mean. So equal bytes in an equal frame are the same function. An edit within a body mostly
leaves the frame alone. One that does not, because it adds a string or a callee, only costs the time to cut again.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

from rabbet.cache.keys import digest
from rabbet.cutter.model import Fingerprints
from rabbet.llvm.bitstream import Body, frame_of


def take_fingerprints(
    bitcode: bytes, bodies: Mapping[str, Body], source_checksums: Iterable[tuple[str, str]]
) -> Fingerprints | None:
    frame = frame_of(bitcode, list(bodies.values()))
    if frame is None:
        return None
    for _, checksum in source_checksums:
        frame = frame.replace(checksum.encode("utf-8", "surrogateescape"), bytes(len(checksum)))
    view = memoryview(bitcode)
    own = {name: hashlib.sha256(view[body.start : body.start + body.size]).digest() for name, body in bodies.items()}
    return Fingerprints(digest(frame), own)


def fingerprint_of(prints: Fingerprints, names: Sequence[str]) -> bytes:
    """Stands for the bodies of these symbols, in this frame."""
    return digest(prints.frame, b"".join(prints.bodies.get(name, b"") for name in names))
