"""The cache keys of one module, which form a tree. The higher the key that is found, the more work it spares.

    the module's bytes                     -> its objects' keys      spares reading the module
      the fingerprints of a group's code   -> its parts' keys        spares the cut
      a shard's bytes                      -> its parts' keys        spares cutting the shard further
        a part's bytes                     -> the optimized part, or its object
          an optimized part's bytes        -> its object

Only the leaves hold results. The others hold lists of keys, and are of use only while all of those are in the cache.
"""

from collections.abc import Callable, Iterable, Sequence

from rabbet.builder.model import CompiledModule, KeyedResult, PlannedModule, ReadyPart
from rabbet.builder.options import PartOptions
from rabbet.cutter.extract.cuts import Shard
from rabbet.cutter.extract.trimming import Trimming
from rabbet.cutter.model import Plan
from rabbet.cutter.plan.sizes import DEFAULT_SIZES
from rabbet.cutter.survey.fingerprints import cut_describer
from rabbet.inputs.sources import NamedModule
from rabbet.linker.options import Product
from rabbet.tasks.session import Session


class KeyTree:
    """Makes each of these keys, and looks up and records the lists."""

    def __init__(self, module: NamedModule, options: PartOptions, session: Session, goal: str = "objects") -> None:
        """`goal` names what is made of the whole module in the end. Parts are shared whatever it is."""
        self._module, self._session, self._cache = module, session, session.cache
        # Every option counts, a new one too, but for those that leave a given part's result as it is.
        for_a_part = options._replace(include_dirs=(), product=Product.OBJECT, sizes=DEFAULT_SIZES)
        self._step = self._cache.key(options.backend, for_a_part)
        self._root = self._cache.key(goal, self._step, options.product, options.sizes, module.bitcode)
        self._describe_cut: Callable[[Plan], bytes] | None = None

    def find_module(self) -> CompiledModule | None:
        listing = self._listing(self._root)
        if listing is None or (values := self._values(listing[2:])) is None:
            return None
        counts = self._session.statistics.add_module()
        counts.total = counts.finished = len(values)
        self._session.show_progress()
        checksum_pairs, kept_whole = listing[0], listing[1].decode("utf-8", "surrogateescape")
        return CompiledModule(self._module, values, checksum_pairs, kept_whole, frozenset(), counts)

    def record_module(self, planned: PlannedModule, results: Sequence[KeyedResult]) -> CompiledModule:
        pairs, kept_whole = planned.checksum_pairs, planned.survey.kept_whole
        self._record(
            self._root, [pairs, kept_whole.encode("utf-8", "surrogateescape"), *(each.key for each in results)]
        )
        values = [each.value for each in results]
        return CompiledModule(self._module, values, pairs, kept_whole, planned.reading_files, planned.counts)

    def group_key(self, planned: PlannedModule, group: range) -> bytes | None:
        """None if the module's functions have no fingerprints."""
        if (prints := planned.survey.fingerprints) is None:
            return None
        self._describe_cut = self._describe_cut or cut_describer(prints, planned.survey, planned.style, planned.bitcode)
        return self._key_of(planned, group, "cut", self._describe_cut(planned.plan[group.start : group.stop]))

    def shard_key(self, planned: PlannedModule, group: range, shard: Shard) -> bytes | None:
        """None for a group of one, whose shard is its part."""
        return self._key_of(planned, group, "shard", *shard) if len(group) > 1 else None

    def cut_part(self, planned: PlannedModule, index: int, bitcode: bytes) -> ReadyPart:
        return ReadyPart(self._key_of(planned, range(index, index + 1), "part", bitcode), bitcode)

    def optimized_part(self, bitcode: bytes, trimming: Trimming) -> ReadyPart:
        return ReadyPart(self._cache.key("optimized part", self._step, trimming, bitcode), bitcode, trimming)

    def find_parts(self, key: bytes | None) -> list[ReadyPart] | None:
        if (keys := self._listing(key)) is None or (values := self._values(keys)) is None:
            return None
        return [ReadyPart(part_key, cached_result=value) for part_key, value in zip(keys, values, strict=True)]

    def record_parts(self, key: bytes | None, parts: Iterable[ReadyPart]) -> None:
        self._record(key, [part.key for part in parts])

    def _key_of(self, planned: PlannedModule, group: range, *description: object) -> bytes:
        return self._cache.key(self._step, planned.optional[group.start : group.stop], *description)

    def _listing(self, key: bytes | None) -> list[bytes] | None:
        return self._cache.store.get(key) if key and self._cache.store else None

    def _record(self, key: bytes | None, listing: Sequence[bytes]) -> None:
        if key and self._cache.store:
            self._cache.store.put(key, listing)

    def _values(self, keys: Sequence[bytes]) -> list[bytes] | None:
        """None if any has been evicted."""
        entries = [entry for key in keys if (entry := self._cache.find(key))]
        if len(entries) < len(keys):
            return None
        self._session.warn_once(self._module.name, (warning for entry in entries for warning in entry.warnings))
        return [entry.value for entry in entries]
