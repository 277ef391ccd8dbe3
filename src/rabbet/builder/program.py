"""A build, step by step."""

from collections.abc import Sequence

from rabbet.builder import stand_ins
from rabbet.builder.compiler import Compiler
from rabbet.builder.linking import Joining, LinkItem, Object, link_program
from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.builder.preparation import Item, prepare_modules
from rabbet.builder.result import BuildResult
from rabbet.builder.runtimes import TRACE_FLAGS, check_trace_runtime, trace_runtime
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import Backend, LibraryBackend
from rabbet.errors import UsageError
from rabbet.files import write_file
from rabbet.inputs.sources import Format, Input, NamedModule


def build_program(
    inputs: Sequence[Input | LinkerFlag], output: str, options: Options, compiler: Compiler, work: CachedPool
) -> BuildResult:
    linked = compile_and_link(inputs, output, options, compiler, work)
    write_file(output, linked, executable=options.product is not Product.OBJECT)
    return compiler.result(output)


def compile_and_link(
    inputs: Sequence[Input | LinkerFlag], name: str, options: Options, compiler: Compiler, work: CachedPool
) -> bytes:
    if len(inputs) >= stand_ins.MOST_MODULES:
        raise UsageError(f"there are {stand_ins.MOST_MODULES:,} inputs or more; put some in archives")

    def compile_joined(joined: NamedModule, backend: Backend) -> list[bytearray | bytes]:
        prepared, rest = _prepare([Input(joined.name, Format.BITCODE, joined.bitcode)], options, compiler, work)
        return [item.code for item in _compile(prepared, rest, compiler, backend) if isinstance(item, Object)]

    if options.lto:
        prepared = prepare_modules(inputs, options._replace(optimize=Optimize.PARTS), work)
        items: list[LinkItem] = [_for_joining(item) for item in prepared]
    else:
        prepared, rest = _prepare(inputs, options, compiler, work)
        items = _compile(prepared, rest, compiler, LibraryBackend(rest.level))
    items += compiler.link_items()
    tracing = trace_runtime(prepared, work) if options.product is not Product.OBJECT else []
    items += [*tracing, *map(LinkerFlag, TRACE_FLAGS)] if tracing else []
    with work.pool.timeline.span("link", name):
        joining = Joining(work, compile_joined, options.level, name, compiler.fallbacks)
        linked = link_program(items, options.product, joining, compiler.ordering)
    compiler.check(linked)
    if tracing and options.product is Product.SHARED_LIBRARY:
        check_trace_runtime(linked, items)
    return linked


def _prepare(
    inputs: Sequence[Input | LinkerFlag], options: Options, compiler: Compiler, work: CachedPool
) -> tuple[list[Item], Options]:
    if compiler.first_pass:
        inputs, options = compiler.first_pass(inputs, options)
    return prepare_modules(inputs, options, work), options


def _compile(items: Sequence[Item], options: Options, compiler: Compiler, backend: Backend) -> list[LinkItem]:
    """The same link, with objects in the place of each module."""
    modules = [item for item in items if isinstance(item, NamedModule)]
    optimize = options.optimize is Optimize.PARTS
    objects = iter(compiler.compile(modules, backend, options.product, options.include_dirs, optimize=optimize))
    order: list[LinkItem] = []
    for at, item in enumerate(items):
        if isinstance(item, NamedModule):
            order += [Object(item.name, code, at, item.bitcode) for code in next(objects)]
        else:
            order.append(item)
    return order


def _for_joining(item: Item) -> Input | LinkerFlag:
    return Input(item.name, Format.BITCODE, item.bitcode) if isinstance(item, NamedModule) else item
