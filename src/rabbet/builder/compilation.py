"""From one module to its objects, through the cache.

The cache holds a tree of hashes. A part's key leads to its object. The module's key leads to a list of part keys, so
an unchanged module is never read. So do the fingerprints of the functions that go into one cut, which spares the cut
itself, and a shard's key, which spares cutting it further.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from rabbet.builder import stand_ins
from rabbet.builder.options import Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import Backend
from rabbet.codegen.tasks import compile_part
from rabbet.cutter.cutting import Shard, start_cutting, survey_task
from rabbet.cutter.fingerprints import cut_describer
from rabbet.cutter.model import Plan, Style, Survey, SurveyAids
from rabbet.cutter.plan import stable_plan
from rabbet.errors import RabbetError
from rabbet.inputs.sources import NamedModule
from rabbet.toolchain.tools import HOST_TRIPLE
from rabbet.workers.task import Task

# Below this, a second worker would still be starting when the first has finished.
_WORTH_ALL_WORKERS = 1 << 16

Delivery = Callable[[int, bytes, bytes], None]
"""Takes a part's index, its key, and what the key leads to."""


class ModuleCompilation:
    """Generates code for a module as it is. Call `start`, drain the pool, and call `finish`."""

    optimizes: ClassVar[bool] = False

    def __init__(
        self,
        module: NamedModule,
        backend: Backend,
        product: Product,
        include_dirs: Sequence[str],
        work: CachedPool,
        on_change: Callable[[], None],
    ) -> None:
        self.name = module.name
        self.part_count = 0
        self.objects: dict[int, bytes] = {}
        self.compiled: dict[int, tuple[str, ...]] = {}
        """The symbols of each part that the cache did not have."""
        self.checksum_pairs = b""
        self.kept_whole = ""
        """Why it could not be cut at all."""
        self._bitcode = module.bitcode
        self._backend, self._product, self._work, self._on_change = backend, product, work, on_change
        self._include_dirs = include_dirs
        self._style = Style(stand_ins.SUFFIX, final=True, is_pic=backend.is_pic, for_optimizer=self.optimizes)
        self._plan: Plan = []
        self._uncacheable: set[str] = set()
        self._object_keys: dict[int, bytes] = {}
        self._part_keys: dict[int, bytes] = {}
        self._lists_to_keep: dict[bytes, range] = {}
        self._key = work.key(type(self).__name__, backend, self._style, product.name, self._bitcode)

    @property
    def parts_done(self) -> int:
        return len(self.objects)

    @property
    def reads_files(self) -> bool:
        return bool(self._uncacheable)

    def start(self) -> None:
        if not self._take_from_cache(self._key, 0, self._deliver):
            pool, store = self._work.pool, self._work.store
            pool.start_workers(len(self._bitcode) // _WORTH_ALL_WORKERS + 1)
            aids = SurveyAids(pool.spare_cores, store, self._work.software if store else b"")
            pool.submit(survey_task(self.name, self._bitcode, self._style, aids), self._cut)

    def finish(self) -> None:
        """Record which parts the module and its shards are made of."""
        if self._plan and (store := self._work.store):
            reason = self.kept_whole.encode("utf-8", "surrogateescape")
            store.put(self._key, [self.checksum_pairs, reason, *(key for _, key in sorted(self._object_keys.items()))])
            for key, indices in self._lists_to_keep.items():
                store.put(key, [b"", b"", *(self._part_keys[index] for index in indices)])

    def _make_plan(self, survey: Survey) -> Plan:
        return stable_plan(survey, self._backend.smallest_part)

    def _settings_of(self, index: int) -> object:
        """All but a part's bitcode that decides what is first made of it."""
        return self._backend

    def _submit_part(self, index: int, key: bytes, bitcode: bytes) -> None:
        self._generate(index, key, partial(compile_part, self.generator_of(index), bitcode), self._priority_of(index))

    def _part_is_done(self, index: int, key: bytes, value: bytes) -> None:
        self._deliver(index, key, value)

    def _cut(self, surveyed: tuple[Survey, bytes | None], _: list[str]) -> None:
        survey, repaired = surveyed
        if not survey.is_for_host and self._product is not Product.OBJECT:
            raise RabbetError(
                f"{self.name} is for {survey.triple}, and {self._product.value} can be linked only for this "
                f"machine ({HOST_TRIPLE}); use -c to get an object"
            )
        bitcode, self.checksum_pairs = stand_ins.hide_checksums(repaired or self._bitcode, survey.source_checksums)
        self._plan = self._make_plan(survey)
        self.part_count = len(self._plan)
        self._uncacheable, self.kept_whole = set(survey.reads_files), survey.kept_whole
        self._on_change()
        if self.part_count == 1:
            self._part_is_cut(0, bitcode)
            return
        start_cutting(
            self._work.pool, self.name, bitcode, survey, self._plan, self._style,
            on_part=self._part_is_cut, wants_cut=self._cut_filter(survey, bitcode), wants_shard=self._wants_shard,
        )  # fmt: skip

    def _cut_filter(self, survey: Survey, bitcode: bytes) -> Callable[[range], bool]:
        if survey.fingerprints is None:
            return lambda _: True
        describe = cut_describer(survey.fingerprints, survey, self._style, bitcode)
        return lambda indices: self._lacks(indices, "cut", describe(self._plan[indices.start : indices.stop]))

    def _wants_shard(self, indices: range, shard: Shard) -> bool:
        return self._lacks(indices, "shard", *shard)

    def _lacks(self, indices: range, *description: object) -> bool:
        """Take these parts from the cache, if it knows them by this description. If not, it soon will."""
        key = self._work.key([self._settings_of(index) for index in indices], *description)
        if self._take_from_cache(key, indices.start, self._part_is_found):
            return False
        self._lists_to_keep[key] = indices
        return True

    def _part_is_found(self, index: int, key: bytes, value: bytes) -> None:
        self._part_keys[index] = key
        self._part_is_done(index, key, value)

    def _part_is_cut(self, index: int, bitcode: bytes) -> None:
        key = self._part_keys[index] = self._work.key("part", self._settings_of(index), bitcode)
        self._submit_part(index, key, bitcode)

    def _priority_of(self, index: int) -> float:
        # The first miss is the costliest part of a cold build, or the edited one, so it overtakes the cuts.
        return self._plan[index].cost if self.compiled else math.inf

    def _is_pure(self, index: int) -> bool:
        """No key covers a file that assembly text includes, and no other machine has it."""
        # A module from the cache has no plan.
        return not self._uncacheable or self._uncacheable.isdisjoint(
            symbol.name for symbol in self._plan[index].symbols
        )

    def generator_of(self, index: int) -> Backend:
        return self._backend if self._is_pure(index) else self._backend.searching(self._include_dirs)

    def _generate(self, index: int, key: bytes, call: Callable[..., bytes], priority: float) -> None:
        is_pure = self._is_pure(index)
        task = Task(call, "compile", self.subject(index), priority, takes_toolchain=True, may_travel=is_pure)
        if not self._work.submit(key, task, partial(self._deliver, index, key), lambda: is_pure):
            self.compiled[index] = self._plan[index].names

    def subject(self, index: int) -> str:
        return self.name if self.part_count == 1 else f"{self.name} (part {index})"

    def _deliver(self, index: int, key: bytes, code: bytes) -> None:
        self.objects[index], self._object_keys[index] = code, key
        self.part_count = max(self.part_count, index + 1)
        self._on_change()

    def _take_from_cache(self, list_key: bytes, first_part: int, deliver: Delivery) -> bool:
        """Take all the parts on a list, or none if any has been evicted."""
        listing = self._work.store and self._work.store.get(list_key)
        if not listing:
            return False
        pairs, reason, *keys = listing
        entries = [entry for key in keys if (entry := self._work.find(key))]
        if len(entries) < len(keys):
            return False
        self.checksum_pairs = pairs or self.checksum_pairs
        self.kept_whole = reason.decode("utf-8", "surrogateescape") or self.kept_whole
        for index, (key, entry) in enumerate(zip(keys, entries, strict=True), first_part):
            self._work.pool.pass_on(self.name, entry.warnings)
            deliver(index, key, entry.value)
        return True
