"""The cache keys of one module, which form a tree. The higher the key that is found, the more work it spares.

    the module's bytes                     -> its objects' keys      spares reading the module
      the fingerprints of a group's code   -> its parts' keys        spares the cut
      a shard's bytes                      -> its parts' keys        spares cutting the shard further
        a part's bytes                     -> the optimized part, or its object
          an optimized part's bytes        -> its object

Only the leaves hold results. The others hold lists of keys, and are of use only while all of those are in the cache.
Beside a part's key stand the tokens of its stand-ins for lines, which depend on the rest of the module.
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
        if (listing := self._listing(self._root)) is None:
            return None
        pairs, kept_whole, kept_lines, packed, *parts = listing
        if (values := self._values(parts[::2])) is None:
            return None
        counts = self._session.statistics.add_module()
        counts.total = counts.finished = len(values)
        self._session.show_progress()
        found = CompiledModule(self._module, values, pairs, _text(kept_whole), frozenset(), counts, _text(kept_lines))
        if not packed:
            return found
        from rabbet.debug.stand_ins import RealValues

        return found._replace(real=RealValues.unpack(packed), tokens=parts[1::2])

    def record_module(
        self, planned: PlannedModule, results: Sequence[KeyedResult], kept_lines: str = ""
    ) -> CompiledModule:
        pairs, kept_whole = planned.checksum_pairs, planned.survey.kept_whole
        real = planned.hidden.module.real if planned.hidden else None
        reasons = (reason.encode("utf-8", "surrogateescape") for reason in (kept_whole, kept_lines))
        self._record(self._root, [pairs, *reasons, real.pack() if real else b"", *_keys_and_tokens(results)])
        values, tokens = [each.value for each in results], [each.tokens for each in results]
        reading, counts = planned.reading_files, planned.counts
        return CompiledModule(self._module, values, pairs, kept_whole, reading, counts, kept_lines, real, tokens)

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
        tokens = b""
        if planned.hidden:
            from rabbet.debug.stand_ins import normalize

            bitcode, tokens = normalize(bitcode, planned.hidden.helper)
        return ReadyPart(self._key_of(planned, range(index, index + 1), "part", bitcode), bitcode, tokens=tokens)

    def types_part(self, bitcode: bytes) -> ReadyPart:
        return ReadyPart(self._cache.key("types", self._step, bitcode), bitcode)

    def optimized_part(self, planned: PlannedModule, bitcode: bytes, trimming: Trimming) -> ReadyPart:
        key = self._cache.key("optimized part", self._step, bool(planned.hidden), trimming, bitcode)
        return ReadyPart(key, bitcode, trimming)

    def find_parts(self, key: bytes | None) -> list[ReadyPart] | None:
        if (listing := self._listing(key)) is None or (values := self._values(listing[::2])) is None:
            return None
        found = zip(listing[::2], values, listing[1::2], strict=True)
        return [ReadyPart(part_key, cached_result=value, tokens=tokens) for part_key, value, tokens in found]

    def record_parts(self, key: bytes | None, parts: Iterable[ReadyPart]) -> None:
        self._record(key, _keys_and_tokens(parts))

    def _key_of(self, planned: PlannedModule, group: range, *description: object) -> bytes:
        optional = planned.optional[group.start : group.stop]
        return self._cache.key(self._step, bool(planned.hidden), optional, *description)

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


def _keys_and_tokens(parts: Iterable[ReadyPart | KeyedResult]) -> list[bytes]:
    return [field for part in parts for field in (part.key, part.tokens)]


def _text(field: bytes) -> str:
    return field.decode("utf-8", "surrogateescape")
