"""A build, step by step."""

from collections.abc import Sequence

from rabbet.builder import stand_ins
from rabbet.builder.compilation import ModuleCompilation
from rabbet.builder.linking import Object, link_program
from rabbet.builder.optimization import OptimizingCompilation
from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.builder.preparation import Item, prepare_modules
from rabbet.builder.result import BuildResult, Progress
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import LibraryBackend
from rabbet.errors import UsageError
from rabbet.files import write_file
from rabbet.inputs.sources import Input, NamedModule


def build_program(
    inputs: Sequence[Input | LinkerFlag], output: str, options: Options, work: CachedPool, progress: Progress
) -> BuildResult:
    if len(inputs) > stand_ins.MOST_MODULES:
        raise UsageError(f"there are over {stand_ins.MOST_MODULES:,} inputs; put some in archives")
    items = prepare_modules(inputs, options, work)
    compilations = _compile_modules(items, options, work, progress)
    work.pool.dismiss_workers()
    with work.pool.timeline.span("link", output):
        linked = link_program(work.pool.toolchain, _link_order(items, compilations), options.product)
        write_file(output, linked, executable=options.product is not Product.OBJECT)
    recompiled = [names for module in compilations.values() for _, names in sorted(module.compiled.items())]
    return BuildResult(output, sum(module.part_count for module in compilations.values()), recompiled)


def _compile_modules(
    items: Sequence[Item], options: Options, work: CachedPool, progress: Progress
) -> dict[int, ModuleCompilation]:
    def report() -> None:
        modules = compilations.values()
        progress(sum(len(module.objects) for module in modules), sum(module.part_count for module in modules))

    kind = OptimizingCompilation if options.optimize is Optimize.PARTS else ModuleCompilation
    compilations = {
        at: kind(item, LibraryBackend(options.level), options.product, work, report)
        for at, item in enumerate(items)
        if isinstance(item, NamedModule)
    }
    for compilation in compilations.values():
        compilation.start()
    work.pool.drain()
    for compilation in compilations.values():
        compilation.finish()
    return compilations


def _link_order(items: Sequence[Item], compilations: dict[int, ModuleCompilation]) -> list[Object | Input | LinkerFlag]:
    order: list[Object | Input | LinkerFlag] = []
    for at, item in enumerate(items):
        if isinstance(item, NamedModule):
            module = compilations[at]
            codes = (code for _, code in sorted(module.objects.items()))
            order += [Object(item.name, stand_ins.restore(code, module.checksum_pairs, at)) for code in codes]
        else:
            order.append(item)
    return order
