"""`rabbet run`, step by step. It ends with this process becoming the program."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

from rabbet import elf
from rabbet.builder.options import LinkerFlag, Optimize, Options
from rabbet.builder.result import Fallback
from rabbet.builder.runtimes import trace_runtime
from rabbet.cache.cached_pool import CachedPool
from rabbet.inputs.sources import Format, Input, NamedModule, needs_rewriting
from rabbet.jit.images import ImageFile, is_being_debugged
from rabbet.jit.launching import Item, launch_server
from rabbet.jit.server import Settings
from rabbet.toolchain.spawning import become
from rabbet.workers.pool import Pool


class Run(NamedTuple):
    options: Options
    optimizes_ir: bool
    """Sources are always treated as the options say."""
    eager: bool
    stats: str | None
    arguments: Sequence[str]


def run_program(inputs: Sequence[Input | LinkerFlag], run: Run, settings: Settings) -> NoReturn:
    name = next(item.name for item in inputs if isinstance(item, Input))
    inputs = list(map(_without_links, inputs))
    with _working(settings) as work:
        items = _prepare([*inputs, *_library_paths(inputs)], run, work)
        items += trace_runtime(items, work)
    launched = None if run.eager else launch_server(name, items, settings, run.stats)
    if isinstance(launched, str):
        path = launched
    else:
        with _working(settings) as work:
            image = _build(items, name, run, work, launched)
        path = ImageFile(name, image, on_disk=settings.perf_map or is_being_debugged()).path
    become([name, *run.arguments], path, _original_environment())


@contextmanager
def _working(settings: Settings) -> Iterator[CachedPool]:
    """The workers must be gone before this process becomes the program."""
    with Pool(settings.toolchain, settings.jobs) as pool, CachedPool(pool, settings.store) as work:
        yield work


def _without_links(item: Input | LinkerFlag) -> Input | LinkerFlag:
    """lld drops `..` from the paths that it reports, which is wrong after a link to a directory."""
    if isinstance(item, LinkerFlag):
        return LinkerFlag(f"-L{os.path.realpath(item.text[2:])}") if item.text.startswith("-L") else item
    if item.format is not Format.NATIVE or not item.path:
        return item
    directory, name = os.path.split(item.path)
    return item._replace(path=os.path.join(os.path.realpath(directory), name))


def _prepare(inputs: Sequence[Input | LinkerFlag], run: Run, work: CachedPool) -> list[Item]:
    """Modules as the code generator is to get them."""
    modules = [item for item in inputs if isinstance(item, Input) and item.format is not Format.NATIVE]
    is_optimized = run.optimizes_ir and run.options.optimize is not Optimize.NONE
    if is_optimized or run.options.march or any(map(needs_rewriting, modules)):
        # A warm run of bitcode has no time for this import.
        from rabbet.jit.preparation import prepare_for_running

        return prepare_for_running(inputs, run.options, run.optimizes_ir, work)
    return [
        NamedModule(i.name, i.content) if isinstance(i, Input) and i.format is Format.BITCODE else i for i in inputs
    ]


def _build(items: Sequence[Item], name: str, run: Run, work: CachedPool, fallback: Fallback | None) -> bytes:
    from rabbet.builder.compiler import Compiler
    from rabbet.builder.program import compile_and_link
    from rabbet.builder.reports import write_reports

    inputs = [Input(i.name, Format.BITCODE, i.bitcode) if isinstance(i, NamedModule) else i for i in items]
    compiler = Compiler(work)
    if fallback:
        compiler.fallbacks.append(fallback)
    image = compile_and_link(inputs, name, run.options._replace(optimize=Optimize.NONE, march=None), compiler, work)
    write_reports(compiler.result(name), work.pool.timeline, run.stats or "")
    return image


def _library_paths(inputs: Sequence[Input | LinkerFlag]) -> list[LinkerFlag]:
    """The loader must find the libraries where the linker did."""
    directories = [item.text[2:] for item in inputs if isinstance(item, LinkerFlag) and item.text.startswith("-L")]
    for item in inputs:
        if isinstance(item, Input) and item.format is Format.NATIVE and item.path:
            with open(item.path, "rb") as file:
                directories += [os.path.dirname(item.path)] * elf.is_shared_library(file.read(elf.HEADER_BYTES))
    return [LinkerFlag(f"-rpath={directory}") for directory in dict.fromkeys(directories)]


def _original_environment() -> dict[bytes, bytes]:
    """Python adds `LC_CTYPE` to its own where the locale is C."""
    with open("/proc/self/environ", "rb") as file:
        entries = (entry.partition(b"=") for entry in file.read().split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}
