"""From inputs to the modules that are cut: the front end, `-march`, and whole-program optimization."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen import optimizer, processors
from rabbet.codegen.levels import LEVELS
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.toolchain.tools import HOST_TRIPLE
from rabbet.workers.task import Task

Item = NamedModule | Input | LinkerFlag
"""One place in the link: a module, a native file or a flag."""

Modules = dict[int, NamedModule]
"""By their place in the link."""

# These send calls between files elsewhere, which inlining across files would undo.
_REDIRECTING_FLAGS = ("-wrap", "-defsym")


def prepare_modules(inputs: Sequence[Input | LinkerFlag], options: Options, work: CachedPool) -> list[Item]:
    ours = {at: item for at, item in enumerate(inputs) if isinstance(item, Input) and item.format is not Format.NATIVE}
    sources = [at for at, item in ours.items() if item.format is Format.SOURCE]
    modules = dict(zip(ours, load_modules(list(ours.values()), work, _clang_flags(options)), strict=True))

    if options.march:
        _retarget(modules, [at for at in ours if at not in sources], options.march, work)

    if options.optimize is Optimize.WHOLE:
        alone = _optimize_neighbours(modules, options, work) if _may_join(inputs, options) else list(modules)
        level = options.level
    else:
        # Even unoptimized, a source needs its `always_inline` calls inlined and its coroutines lowered.
        alone, level = sources, LEVELS["0"]
    _transform(modules, alone, "optimize", partial(optimizer.optimize, level=level), level, work)
    return [modules.get(at, item) for at, item in enumerate(inputs) if at in modules or at not in ours]


def _clang_flags(options: Options) -> list[str]:
    flags = [f"-O{options.level.name}", "-fPIE" if options.product is Product.EXECUTABLE else "-fPIC"]
    return [*flags, *([f"-march={options.march}"] if options.march else []), *options.source_flags]


def _retarget(modules: Modules, places: Sequence[int], march: str, work: CachedPool) -> None:
    toolchain = work.pool.toolchain
    # `native` is a different processor on each machine that shares the cache.
    meaning = processors.describe_processor(toolchain, HOST_TRIPLE, march) if march == "native" else march
    _transform(modules, places, "retarget", partial(processors.retarget, toolchain, march=march), meaning, work)


def _may_join(inputs: Sequence[Input | LinkerFlag], options: Options) -> bool:
    """In a library, another file's function can be interposed when the program runs, so it is not inlined."""
    flags = " ".join(item.text for item in inputs if isinstance(item, LinkerFlag))
    redirects = any(flag in flags for flag in _REDIRECTING_FLAGS)
    return options.product is Product.EXECUTABLE and options.level.name != "0" and not redirects


def _optimize_neighbours(modules: Modules, options: Options, work: CachedPool) -> list[int]:
    """Join and optimize each run of modules, and return those that are left alone.

    Nothing moves past a native file, since the order decides among weak symbols and among constructors.
    """
    alone: list[int] = []

    def replace(run: list[int], name: str, joined: bytes) -> None:
        if not joined:
            alone.extend(run)
            return
        modules[run[0]] = NamedModule(name, joined)
        for at in run[1:]:
            del modules[at]

    for _, places in itertools.groupby(enumerate(list(modules)), lambda pair: pair[1] - pair[0]):
        run = [at for _, at in places]
        if len(run) == 1:
            alone.extend(run)
            continue
        name = f"{modules[run[0]].name} and {modules[run[1]].name if len(run) == 2 else f'{len(run) - 1} more'}"
        bitcodes = [modules[at].bitcode for at in run]
        task = Task(partial(optimizer.optimize_together, bitcodes, options.level), "optimize", name)
        work.submit(work.key("optimize together", options.level, *bitcodes), task, partial(replace, run, name))
    work.pool.drain()
    return alone


def _transform(
    modules: Modules,
    places: Sequence[int],
    action: str,
    call: Callable[[bytes], bytes],
    settings: object,
    work: CachedPool,
) -> None:
    """Replace modules with what a call makes of each. `settings` stands for the call in cache keys."""

    def replace(at: int, bitcode: bytes) -> None:
        modules[at] = modules[at]._replace(bitcode=bitcode)

    for at in places:
        name, bitcode = modules[at]
        task = Task(partial(call, bitcode), action, name, priority=len(bitcode))
        work.submit(work.key(action, settings, bitcode), task, partial(replace, at))
    work.pool.drain()
