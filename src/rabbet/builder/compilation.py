"""From one module to its objects, through the cache.

The cache holds a tree of hashes. A part's key leads to its object; a shard's key and the module's key each lead to
a list of part keys. An unchanged module is thus never read, and after an edit only the changed shard is cut.
"""

import math
from collections.abc import Callable
from functools import partial

from rabbet.builder import stand_ins
from rabbet.builder.options import Options, Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.generator import generate_object
from rabbet.cutter.cutting import Shard, start_cutting, survey_task
from rabbet.cutter.model import Plan, Style, Survey
from rabbet.cutter.plan import stable_plan
from rabbet.errors import RabbetError
from rabbet.inputs.sources import NamedModule
from rabbet.toolchain.tools import HOST_TRIPLE
from rabbet.workers.task import Task

# Below this, a second worker would still be starting when the first has finished.
_WORTH_ALL_WORKERS = 1 << 16


class ModuleCompilation:
    """Call `start`, then drain the pool."""

    def __init__(self, module: NamedModule, options: Options, work: CachedPool, on_change: Callable[[], None]) -> None:
        self.name = module.name
        self.part_count = 0
        self.objects: dict[int, bytes] = {}
        self.compiled: dict[int, tuple[str, ...]] = {}
        """The symbols of each part that the cache did not have."""
        self.checksum_pairs = b""
        self._bitcode = module.bitcode
        self._options, self._work, self._on_change = options, work, on_change
        self._style = Style(
            stand_ins.SUFFIX, final=True, may_be_shared_library=options.product is not Product.EXECUTABLE
        )
        self._plan: Plan = []
        self._uncacheable: set[str] = set()
        self._part_keys: dict[int, bytes] = {}
        self._lists_to_keep: dict[bytes, range] = {}
        self._key = work.key("module", options.level, options.product.name, self._bitcode)

    def start(self) -> None:
        if not self._take_from_cache(self._key, first_part=0):
            self._work.pool.start_workers(len(self._bitcode) // _WORTH_ALL_WORKERS + 1)
            self._work.pool.submit(survey_task(self.name, self._bitcode, self._style), self._cut)

    def finish(self) -> None:
        """Record which parts the module and its shards are made of."""
        if store := self._work.store:
            for key, indices in self._lists_to_keep.items():
                pairs = self.checksum_pairs if key == self._key else b""
                store.put(key, [pairs, *(self._part_keys[index] for index in indices)])

    def _cut(self, surveyed: tuple[Survey, bytes | None], _: list[str]) -> None:
        survey, repaired = surveyed
        if not survey.is_for_host and self._options.product is not Product.OBJECT:
            raise RabbetError(
                f"{self.name} is for {survey.triple}, and {self._options.product.value} can be linked only for this "
                f"machine ({HOST_TRIPLE}); use -c to get an object"
            )
        bitcode, self.checksum_pairs = stand_ins.hide_checksums(repaired or self._bitcode, survey.source_checksums)
        self._plan = stable_plan(survey)
        self.part_count = len(self._plan)
        self._uncacheable = set(survey.reads_files)
        self._lists_to_keep[self._key] = range(self.part_count)
        self._on_change()
        if self.part_count == 1:
            self._compile(0, bitcode)
            return
        start_cutting(
            self._work.pool, self.name, bitcode, survey, self._plan, self._style,
            on_part=self._compile, wants_shard=self._wants_shard,
        )  # fmt: skip

    def _wants_shard(self, indices: range, shard: Shard) -> bool:
        key = self._work.key("shard", self._options.level, *shard)
        if self._take_from_cache(key, indices.start):
            return False
        self._lists_to_keep[key] = indices
        return True

    def _compile(self, index: int, bitcode: bytes) -> None:
        share, level = self._plan[index], self._options.level
        key = self._part_keys[index] = self._work.key("part", level, bitcode)
        subject = self.name if self.part_count == 1 else f"{self.name} (part {index})"
        # The first miss is the costliest part of a cold build, or the edited one, so it overtakes the cuts.
        priority = share.cost if self.compiled else math.inf
        task = Task(partial(generate_object, self._work.pool.toolchain, bitcode, level), "compile", subject, priority)
        # No key covers a file that assembly text includes, so such a part is never kept.
        cacheable = self._uncacheable.isdisjoint(symbol.name for symbol in share.symbols)
        if not self._work.submit(key, task, partial(self._deliver, index), lambda: cacheable):
            self.compiled[index] = share.names

    def _deliver(self, index: int, code: bytes) -> None:
        self.objects[index] = code
        self.part_count = max(self.part_count, index + 1)
        self._on_change()

    def _take_from_cache(self, list_key: bytes, first_part: int) -> bool:
        """Take all the parts on a list, or none if any has been evicted."""
        listing = self._work.store and self._work.store.get(list_key)
        if not listing:
            return False
        pairs, *keys = listing
        entries = [entry for key in keys if (entry := self._work.find(key))]
        if len(entries) < len(keys):
            return False
        self.checksum_pairs = pairs or self.checksum_pairs
        for index, (key, entry) in enumerate(zip(keys, entries, strict=True), first_part):
            self._part_keys[index] = key
            self._work.pool.pass_on(self.name, entry.warnings)
            self._deliver(index, entry.value)
        return True
