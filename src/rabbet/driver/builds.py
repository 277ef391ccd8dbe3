"""The two jobs of clang's that Rabbet takes on: a large file, and a link with `-flto`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rabbet.builder.compiler import Compiler
from rabbet.builder.linking import Object, link_object
from rabbet.builder.lto import without_bitcode
from rabbet.builder.options import Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.cache.store import Store
from rabbet.codegen.backend import Backend, LibraryBackend
from rabbet.codegen.clang import ClangBackend
from rabbet.codegen.levels import LEVELS
from rabbet.driver.flags import Route, backend_flags
from rabbet.files import write_file
from rabbet.inputs.sources import NamedModule
from rabbet.toolchain.jobs import Job, split_output
from rabbet.toolchain.tools import HOST_TRIPLE, Toolchain
from rabbet.workers.pool import Pool
from rabbet.workers.process import Worker

# lld's compiler gives each symbol a section. These are the options that make use of it.
_NEEDS_SECTIONS = r"--?(gc-sections|icf=|symbol-ordering-file|call-graph-|shuffle-sections)"
_DEPENDENCY_FILE = "--dependency-file="


def compile_in_parts(toolchain: Toolchain, job: Job, route: Route, bitcode: bytes) -> bytes:
    module, backend = NamedModule(job[-1], bitcode), ClangBackend(backend_flags(job))
    with _building(toolchain, split_output(job)[1], "compile") as (compiler, _):
        (codes,) = compiler.compile([module], backend, Product.OBJECT, optimize=route is Route.PARTS)
        return link_object(toolchain, [Object(module.name, code) for code in codes])


def native_link(toolchain: Toolchain, job: Job, scratch: str) -> Job:
    """The job to run in place of one of lld's, with its bitcode already compiled."""
    arguments, output = split_output(job)
    dependency_files = [a.removeprefix(_DEPENDENCY_FILE) for a in arguments if a.startswith(_DEPENDENCY_FILE)]
    arguments = [argument for argument in arguments if not argument.startswith(_DEPENDENCY_FILE)]
    product = Product.SHARED_LIBRARY if {"-shared", "--shared"} & set(arguments) else Product.EXECUTABLE
    level = ["2", *(found[1] for a in arguments if (found := re.fullmatch(r"-+(?:plugin-opt=|lto-)O([0-3])", a)))][-1]

    with _building(toolchain, output, "link") as (compiler, work):

        def compile_joined(module: NamedModule) -> Sequence[bytearray]:
            return compiler.compile([module], _lto_backend(arguments, level), product, optimize=level != "0")[0]

        link = without_bitcode(arguments, scratch, work, compile_joined)
    if link is None:
        return job
    if dependency_files:
        # lld's own would name our scratch files, and none of the bitcode.
        write_file(dependency_files[-1], _make_rule(output, link.opened))
    return [toolchain.tool("ld.lld"), *link.arguments, "-o", output]


def _lto_backend(arguments: Sequence[str], level: str) -> Backend:
    if not any(re.match(_NEEDS_SECTIONS, argument) for argument in arguments):
        return LibraryBackend(LEVELS[level])
    loops = ("-vectorize-loops", "-vectorize-slp") if LEVELS[level].loop_transforms else ()
    target = ("-triple", HOST_TRIPLE, "-Wno-override-module", "-mrelocation-model", "pic", "-faddrsig")
    return ClangBackend((*target, f"-O{level}", *loops, "-ffunction-sections", "-fdata-sections"))


def _make_rule(target: str, prerequisites: Sequence[str]) -> bytes:
    first, *others = (re.sub(r"[ #]", r"\\\g<0>", path).replace("$", "$$") for path in (target, *prerequisites))
    rules = [" \\\n ".join([f"{first}:", *others]), *(f"{path}:" for path in others)]
    return os.fsencode("\n\n".join(rules) + "\n")


@contextmanager
def _building(toolchain: Toolchain, output: str, kind: str) -> Iterator[tuple[Compiler, CachedPool]]:
    Worker.may_fork = True
    with Pool(toolchain, None) as pool, CachedPool(pool, Store.from_environment()) as work:
        compiler = Compiler(work)
        yield compiler, work
    if stats := os.environ.get("RABBET_STATS"):
        from rabbet.builder.reports import write_reports

        write_reports(compiler.result(output), pool.timeline, stats=stats, kind=kind)
