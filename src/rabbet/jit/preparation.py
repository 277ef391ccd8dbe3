"""From the inputs of `rabbet run` to the modules that wait behind stubs: the front end and the optimizer.

These run first, on all of a module. Only the optimizer can tell which functions remain, and which symbols they need.
"""

from collections.abc import Sequence
from functools import partial

from rabbet.builder import stand_ins
from rabbet.builder.optimization import OptimizingCompilation
from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.builder.preparation import Item, prepare_modules
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.tasks import OptimizedPart
from rabbet.cutter.trimming import Trimming, trim
from rabbet.inputs.joining import link_members
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.llvm.context import Context
from rabbet.llvm.values import Linkage
from rabbet.workers.task import Task


def prepare_for_running(
    inputs: Sequence[Input | LinkerFlag], options: Options, optimizes_ir: bool, work: CachedPool
) -> list[Item]:
    optimized = [
        at for at, i in enumerate(inputs) if optimizes_ir or (isinstance(i, Input) and i.format is Format.SOURCE)
    ]
    others = [at for at in range(len(inputs)) if at not in optimized]
    items: dict[int, Item] = {}
    for places, mode in ((others, Optimize.NONE), (optimized, options.optimize)):
        prepared = prepare_modules([inputs[at] for at in places], options._replace(optimize=mode), work)
        items.update(zip(places, prepared, strict=True))
    if options.optimize is Optimize.PARTS:
        backend, modules = LibraryBackend(options.level), ((at, items[at]) for at in optimized)
        started = {at: _InParts(module, backend, work) for at, module in modules if isinstance(module, NamedModule)}
        work.pool.drain()
        items.update((at, optimization.result()) for at, optimization in started.items())
    return [item for _, item in sorted(items.items())]


class _InParts(OptimizingCompilation):
    """Optimizes the parts as a build does, and then joins them instead of compiling them."""

    def __init__(self, module: NamedModule, backend: LibraryBackend, work: CachedPool) -> None:
        super().__init__(module, backend, Product.EXECUTABLE, (), work, lambda: None)
        self.start()

    def result(self) -> NamedModule:
        self.finish()
        return NamedModule(self.name, stand_ins.restore_in_bitcode(self.objects[0], self.checksum_pairs))

    def _generate_all(self, parts: list[OptimizedPart]) -> None:
        trimmings = self._trimmer.trimmings([part.needs for part in parts])
        bitcodes = [part.bitcode for part in parts]
        key = self._work.key("rejoined", trimmings, *bitcodes)
        task = Task(partial(_rejoin, self.name, bitcodes, trimmings), "join", self.name)
        self._work.submit(key, task, partial(self._deliver, 0, key))


def _rejoin(name: str, bitcodes: Sequence[bytes], trimmings: Sequence[Trimming]) -> bytes:
    parts = []
    for bitcode, trimming in zip(bitcodes, trimmings, strict=True):
        with Context(keep_value_names=False) as context:
            trim(part := context.read_bitcode(bitcode), trimming)
            parts.append(NamedModule(name, part.to_bitcode()))
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(link_members(parts, as_text=False))
        for symbol in module.globals():
            if symbol.name.endswith(stand_ins.SUFFIX):
                symbol.name, symbol.linkage = symbol.name.removesuffix(stand_ins.SUFFIX), Linkage.INTERNAL
        return module.to_bitcode()
