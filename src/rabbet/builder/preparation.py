"""From inputs to the modules that are cut: the front end, `-march`, and the optimizer.

Each module is optimized alone, as a compiler would. Optimizing them as one, as LTO does, changes programs: it
runs a constructor ahead of another file's, and inlines past interposition and the linker's `--wrap`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen import processors
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.codegen.tasks import optimize_module
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.toolchain.tools import HOST_TRIPLE
from rabbet.workers.task import Task

Item = NamedModule | Input | LinkerFlag
"""One place in the link: a module, a native file or a flag."""

Modules = dict[int, NamedModule]
"""By their place in the link."""


def prepare_modules(inputs: Sequence[Input | LinkerFlag], options: Options, work: CachedPool) -> list[Item]:
    ours = {at: item for at, item in enumerate(inputs) if isinstance(item, Input) and item.format is not Format.NATIVE}
    sources = [at for at, item in ours.items() if item.format is Format.SOURCE]
    modules = dict(zip(ours, load_modules(list(ours.values()), work, clang_flags(options)), strict=True))
    if options.march:
        _retarget(modules, [at for at in ours if at not in sources], options.march, work)
    if options.optimize is not Optimize.PARTS:
        # Even unoptimized, a source needs its `always_inline` calls inlined and its coroutines lowered.
        places, level = (list(modules), options.level) if options.optimize is Optimize.WHOLE else (sources, LEVELS["0"])
        backend = LibraryBackend(level)
        _transform(modules, places, "optimize", partial(optimize_module, backend), backend, work)
    return [modules.get(at, item) for at, item in enumerate(inputs)]


def clang_flags(options: Options) -> list[str]:
    flags = [f"-O{options.level.name}", "-fPIE" if options.product is Product.EXECUTABLE else "-fPIC"]
    return [*flags, *([f"-march={options.march}"] if options.march else []), *options.source_flags]


def _retarget(modules: Modules, places: Sequence[int], march: str, work: CachedPool) -> None:
    toolchain = work.pool.toolchain
    # `native` is a different processor on each machine that shares the cache.
    meaning = processors.describe_processor(toolchain, HOST_TRIPLE, march) if march == "native" else march
    _transform(modules, places, "retarget", partial(processors.retarget, march), meaning, work)


def _transform(
    modules: Modules, places: Sequence[int], action: str, call: Callable[..., bytes], settings: object, work: CachedPool
) -> None:
    """Replace modules with what a call makes of each. `settings` stands for the call in cache keys."""

    def replace(at: int, bitcode: bytes) -> None:
        modules[at] = modules[at]._replace(bitcode=bitcode)

    for at in places:
        name, bitcode = modules[at]
        # Retargeting stays here, where `native` has its meaning.
        task = Task(
            partial(call, bitcode), action, name, len(bitcode), takes_toolchain=True, may_travel=action == "optimize"
        )
        work.submit(work.key(action, settings, bitcode), task, partial(replace, at))
    work.pool.drain()
