"""The cache's list of all that was made of a module, or of a link's bitcode. It spares every step but the last.

It holds only the keys of the objects, and so is of use only while all of those are in the cache.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rabbet.builder.model import PartObject
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.statistics import PartCounts

if TYPE_CHECKING:
    from rabbet.debug.stand_ins import RealValues


class Listing(NamedTuple):
    """Objects that still have the stand-ins which keep their keys stable."""

    objects: list[PartObject]
    reals: "Sequence[RealValues | None]"
    """For each module that they draw on, what its tokens mean."""
    notes: list[str]
    """Whatever else the caller needs."""
    warnings: list[str]
    counts: PartCounts


def find_listing(key: bytes, subject: str, session: Session) -> Flow[Listing | None]:
    # If the shared cache lacks it, the steps that it spares must run, so that each adds its own entries there.
    if (yield from session.tiers.is_only_local(key)):
        return None
    if not (record := (yield from session.find_fields(key))):
        return None
    fields = iter(record)
    shapes, module_count, notes, warnings = json.loads(next(fields))
    objects = [PartObject(next(fields), b"", [(at, next(fields)) for at in places], types) for places, types in shapes]
    entries = yield from session.gather(session.find(each.key) for each in objects)
    objects = [each._replace(code=entry.value) for each, entry in zip(objects, entries, strict=True) if entry]
    if len(objects) < len(shapes):
        return None
    reals = [unpack_real(next(fields)) for _ in range(module_count)]
    counts = session.statistics.add_module()
    counts.total = counts.finished = len(objects)
    session.show_progress()
    session.warn_once(subject, warnings)
    return Listing(objects, reals, notes, warnings, counts)


def record_listing(key: bytes, listing: Listing, session: Session) -> Listing:
    if session.cache.store:
        objects, reals, notes, warnings, _ = listing
        shapes = [([module for module, _ in each.tokens], each.defines_types) for each in objects]
        head = json.dumps([shapes, len(reals), notes, list(dict.fromkeys(warnings))]).encode()
        listed = (field for each in objects for field in (each.key, *(tokens for _, tokens in each.tokens)))
        session.tiers.put(key, [head, *listed, *(real.pack() if real else b"" for real in reals)])
    return listing


def unpack_real(packed: bytes) -> "RealValues | None":
    if not packed:
        return None
    from rabbet.debug.stand_ins import RealValues  # Without debug info, there is no time for this import.

    return RealValues.unpack(packed)
