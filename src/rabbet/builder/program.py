"""A build, step by step."""

from collections.abc import Sequence

from rabbet.builder import stand_ins
from rabbet.builder.compiler import Compiler
from rabbet.builder.linking import LinkItem, Object, link_program
from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.builder.preparation import prepare_modules
from rabbet.builder.result import BuildResult, Progress
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import LibraryBackend
from rabbet.errors import UsageError
from rabbet.files import write_file
from rabbet.inputs.sources import Format, Input, NamedModule


def build_program(
    inputs: Sequence[Input | LinkerFlag], output: str, options: Options, work: CachedPool, progress: Progress | None
) -> BuildResult:
    compiler = Compiler(work, progress)
    linked = compile_and_link(inputs, output, options, compiler, work)
    write_file(output, linked, executable=options.product is not Product.OBJECT)
    return compiler.result(output)


def compile_and_link(
    inputs: Sequence[Input | LinkerFlag], name: str, options: Options, compiler: Compiler, work: CachedPool
) -> bytes:
    if len(inputs) >= stand_ins.MOST_MODULES:
        raise UsageError(f"there are {stand_ins.MOST_MODULES:,} inputs or more; put some in archives")

    def compile_from_archives(joined: NamedModule) -> list[bytearray | bytes]:
        objects = _compile([Input(joined.name, Format.BITCODE, joined.bitcode)], options, compiler, work)
        return [item.code for item in objects if isinstance(item, Object)]

    items = _compile(inputs, options, compiler, work)
    with work.pool.timeline.span("link", name):
        return link_program(items, options.product, work, compile_from_archives)


def _compile(
    inputs: Sequence[Input | LinkerFlag], options: Options, compiler: Compiler, work: CachedPool
) -> list[LinkItem]:
    """The same link, with objects in the place of each module."""
    items = prepare_modules(inputs, options, work)
    modules = [item for item in items if isinstance(item, NamedModule)]
    backend, optimize = LibraryBackend(options.level), options.optimize is Optimize.PARTS
    objects = iter(compiler.compile(modules, backend, options.product, optimize=optimize))
    order: list[LinkItem] = []
    for item in items:
        order += [Object(item.name, code) for code in next(objects)] if isinstance(item, NamedModule) else [item]
    return order
