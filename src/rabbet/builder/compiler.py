"""Compiling a build's modules side by side, and keeping count."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rabbet.builder import stand_ins
from rabbet.builder.compilation import ModuleCompilation
from rabbet.builder.optimization import OptimizingCompilation
from rabbet.builder.options import LinkerFlag, Options, Product
from rabbet.builder.result import BuildResult, Fallback, Progress
from rabbet.builder.split_debug import write_dwo_files
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import Backend
from rabbet.inputs.sources import Input, NamedModule

if TYPE_CHECKING:
    from rabbet.builder.linking import LinkItem

Pass = Callable[[Sequence[Input | LinkerFlag], Options], tuple[Sequence[Input | LinkerFlag], Options]]
"""Rewrites inputs, and gives the options for what remains to be done."""


class Compiler:
    def __init__(self, work: CachedPool, progress: Progress | None = None) -> None:
        self.first_pass: Pass | None = None
        self.fallbacks: list[Fallback] = []
        self._work, self._progress = work, progress
        self._modules: list[ModuleCompilation] = []

    def compile(
        self,
        modules: Sequence[NamedModule],
        backend: Backend,
        product: Product,
        include_dirs: Sequence[str] = (),
        *,
        optimize: bool,
    ) -> list[list[bytearray]]:
        """Each module's objects, ready to link beside those of every other module that this compiler has seen.

        Assembly text may read files from the `include_dirs`.
        """
        kind, backend = OptimizingCompilation if optimize else ModuleCompilation, self._backend_for(backend)
        first = len(self._modules)
        self._modules += [kind(module, backend, product, include_dirs, self._work, self._report) for module in modules]
        for module in self._modules[first:]:
            module.start()
        self._work.pool.drain()
        self._complete(self._modules[first:], first)
        self._work.pool.dismiss_workers()
        objects = []
        for number, module in enumerate(self._modules[first:], first):
            module.finish()
            if module.kept_whole:
                self.fallbacks.append(Fallback(module.name, module.kept_whole))
            codes = [
                stand_ins.restore(code, module.checksum_pairs, number) for _, code in sorted(module.objects.items())
            ]
            objects.append(write_dwo_files(codes, backend.dwo_file) if backend.dwo_file else codes)
        return objects

    def link_items(self) -> list["LinkItem"]:
        """What its objects need beside them in the link."""
        return []

    def ordering(self) -> list["LinkItem"]:
        """Flags for the link that depend on all that it has compiled."""
        return []

    def check(self, linked: bytes) -> None:
        """Look at what the linker has made of its objects."""

    def result(self, output: str) -> BuildResult:
        recompiled = [names for module in self._modules for _, names in sorted(module.compiled.items())]
        return BuildResult(output, sum(module.part_count for module in self._modules), recompiled, self.fallbacks)

    def _backend_for(self, backend: Backend) -> Backend:
        return backend

    def _complete(self, modules: Sequence[ModuleCompilation], first_number: int) -> None:
        """Make objects of whatever that backend has delivered."""

    def _report(self) -> None:
        if self._progress:
            self._progress(sum(m.parts_done for m in self._modules), sum(m.part_count for m in self._modules))
