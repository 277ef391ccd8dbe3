"""Giving the parts of a link the prefetches that its profile calls for."""

from collections.abc import Sequence
from dataclasses import replace

from rabbet.layout.emit import tasks
from rabbet.layout.emit.mapped_parts import MappedPart, PartGenerator
from rabbet.layout.prefetch.inserting import prefetch_part
from rabbet.layout.profile.misses import Miss
from rabbet.layout.reports import split_report
from rabbet.system.demangling import printable
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session


class Prefetcher:
    """For one link."""

    def __init__(self, misses: Sequence[Miss]) -> None:
        self._misses = misses
        self._by_function: dict[str, list[Miss]] = {}
        for miss in misses:
            self._by_function.setdefault(miss.function, []).append(miss)
        self._served: set[Miss] = set()

    def prefetch(
        self, parts: Sequence[MappedPart], generator: PartGenerator, session: Session
    ) -> Promise[list[MappedPart]]:
        """The same parts, some with new bitcode and a new object."""

        def prefetched(part: MappedPart) -> Flow[MappedPart]:
            names = tuple(name for name, _ in part.functions)
            if not (misses := [miss for name in names for miss in self._by_function.get(name, ())]):
                return part
            result = yield from generator.generate(part, prefetch_part, misses, names=names)
            are_served, bitcode = split_report(result.code)
            served = {miss for miss, is_served in zip(misses, are_served, strict=True) if is_served}
            self._served |= served
            return (yield from generator.generate(replace(part, bitcode=bitcode), tasks.map_part)) if served else part

        return session.gather(map(prefetched, parts))

    def disappointment(self) -> str:
        """Empty if any miss has got a prefetch."""
        if self._served:
            return ""
        return (
            f"none of its {len(self._misses)} instructions that miss the cache has got a prefetch, such as that in "
            f"'{printable(self._misses[0].function)}': their code has changed, they walk memory in order, or their "
            "addresses do not follow from a loop's counter"
        )
