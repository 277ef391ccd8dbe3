"""The two jobs of clang's that Rabbet takes on: a large file, and a link with `-flto`."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rabbet.builder import stand_ins
from rabbet.builder.compiler import Compiler
from rabbet.builder.linking import Object, link_object
from rabbet.builder.lto import without_bitcode
from rabbet.builder.options import Product, UniqueSections
from rabbet.builder.resolution import first_error
from rabbet.builder.split_debug import stand_in_name
from rabbet.cache.cached_pool import CachedPool
from rabbet.cache.store import Store
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.clang import ClangBackend
from rabbet.codegen.levels import LEVELS
from rabbet.driver import flags
from rabbet.driver.account import Account
from rabbet.driver.flags import Route
from rabbet.errors import HandOver
from rabbet.files import is_plain_file
from rabbet.inputs.sources import NamedModule
from rabbet.toolchain.jobs import Job, split_output
from rabbet.toolchain.spawning import Started
from rabbet.toolchain.tools import Toolchain, ToolRun
from rabbet.workers.pool import Pool
from rabbet.workers.process import Worker


def compile_in_parts(toolchain: Toolchain, job: Job, route: Route, bitcode: bytes, account: Account) -> bytes:
    module, backend = NamedModule(job[-1], bitcode), _backend_of(job, bitcode)
    with _building(toolchain, account) as (compiler, _):
        optimize = route is Route.PARTS
        (codes,) = compiler.compile([module], backend, Product.OBJECT, flags.include_dirs(job), optimize=optimize)
        objects = [Object(module.name, code, bitcode=bitcode) for code in codes]
        unique = (
            {"-fno-unique-section-names", flag}.issubset(job) for flag in ("-ffunction-sections", "-fdata-sections")
        )
        return link_object(toolchain, objects, UniqueSections(*unique))


def link_in_parts(toolchain: Toolchain, job: Job, scratch: str, account: Account) -> ToolRun | None:
    """Do what a job of lld's does. None if it has no bitcode."""
    arguments, output = split_output(job)
    with _building(toolchain, account) as (compiler, work):

        def compile_joined(module: NamedModule, backend: LibraryBackend) -> Sequence[bytearray]:
            return compiler.compile([module], backend, Product.EXECUTABLE, optimize=backend.level.name != "0")[0]

        link = without_bitcode(arguments, scratch, work, compile_joined, LEVELS["2"])
        if link is None:
            return None
        with Started([job[0], *link.arguments, "-o", output]) as started:
            status, printed, messages = started.finish()
        run = link.finish(ToolRun(status, printed, os.fsdecode(messages)), output)
        if status:
            raise HandOver(f"the link of the compiled parts has failed: {first_error(run.messages)}")
    if is_plain_file(output):
        with open(output, "r+b") as file, mmap.mmap(file.fileno(), 0) as image:
            stand_ins.restore_names(image)
    return run


def _backend_of(job: Job, bitcode: bytes) -> ClangBackend:
    named, written = flags.dwo_files(job)
    if named != written:
        raise HandOver("each part needs a `.dwo` file of its own, under the name that its object gives")
    language = job[-2] if flags.fuses_freely(job, bitcode) else ""
    return ClangBackend(flags.backend_flags(job), "".join(map(stand_in_name, written[-1:])), language)


@contextmanager
def _building(toolchain: Toolchain, account: Account) -> Iterator[tuple[Compiler, CachedPool]]:
    Worker.may_fork = True
    with Pool(toolchain, None) as pool, CachedPool(pool, Store.from_environment()) as work:
        compiler = Compiler(work)
        yield compiler, work
    account.add(compiler.result(""), pool.timeline)
