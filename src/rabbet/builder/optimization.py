"""`--optimize parts`: each part is optimized, then trimmed of what no other part needs, then compiled.

Both steps go through the cache. An edit to a function that a part imports but does not inline thus costs that part
only the first.
"""

from functools import cached_property, partial

from rabbet.builder.compilation import ModuleCompilation
from rabbet.codegen.tasks import OptimizedPart, compile_optimized_part, optimize_part
from rabbet.cutter.call_plan import call_plan
from rabbet.cutter.model import Plan, Survey
from rabbet.cutter.trimming import Trimmer
from rabbet.workers.task import Task


class OptimizingCompilation(ModuleCompilation):
    optimizes = True

    @cached_property
    def _optimized(self) -> dict[int, OptimizedPart]:
        return {}

    @property
    def parts_done(self) -> int:
        """A part that is optimized counts as half done."""
        return max(len(self.objects), (len(self._optimized) + len(self.objects)) // 2)

    def _make_plan(self, survey: Survey) -> Plan:
        plan = call_plan(survey, self._backend.smallest_part)
        self._trimmer = Trimmer(survey, plan, self._style.suffix)
        return plan

    def _settings_of(self, index: int) -> object:
        return self._backend, self._trimmer.optional[index]

    def _submit_part(self, index: int, key: bytes, bitcode: bytes) -> None:
        call = partial(optimize_part, self._backend, bitcode, self._trimmer.optional[index])
        task = Task(
            call, "optimize", self.subject(index), self._priority_of(index), takes_toolchain=True, may_travel=True
        )
        if not self._work.submit(key, task, partial(self._part_is_done, index, key)):
            self.compiled[index] = self._plan[index].names

    def _part_is_done(self, index: int, key: bytes, value: bytes) -> None:
        self._optimized[index] = OptimizedPart.unpack(value)
        self._on_change()
        if len(self._optimized) == self.part_count:
            self._generate_all([part for _, part in sorted(self._optimized.items())])

    def _generate_all(self, parts: list[OptimizedPart]) -> None:
        trimmings = self._trimmer.trimmings([part.needs for part in parts])
        for index, ((_, bitcode), trimming) in enumerate(zip(parts, trimmings, strict=True)):
            key = self._work.key("optimized part", self._backend, trimming, bitcode)
            call = partial(compile_optimized_part, self.generator_of(index), bitcode, trimming)
            self._generate(index, key, call, len(bitcode))
