"""LLVM's own profile-guided optimization, of each module as a whole, as clang does it."""

import os
import re
import tempfile
from collections.abc import Sequence
from functools import partial

from rabbet.builder.options import LinkerFlag, Optimize, Options, Product
from rabbet.builder.preparation import clang_flags
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import ModuleError, RabbetError
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input
from rabbet.toolchain import version
from rabbet.toolchain.tools import Toolchain
from rabbet.workers.task import Task

Item = Input | LinkerFlag

# Otherwise a static function is known by its file's whole path, as that was spelled.
_BY_BASE_NAME = ("-mllvm", "-static-func-full-module-prefix=false")


def optimize_modules(
    counts: bytes | None, work: CachedPool, items: Sequence[Item], options: Options
) -> tuple[list[Item], Options]:
    """With these counts, or with counters for them. Also gives the options for what remains to be done."""
    ours = {at: item for at, item in enumerate(items) if isinstance(item, Input) and item.format is not Format.NATIVE}
    modules, result = load_modules(list(ours.values()), work, clang_flags(options)), list(items)
    flags = [f"-O{options.level.name}", "-fPIE" if options.product is Product.EXECUTABLE else "-fPIC"]

    def deliver(at: int, bitcode: bytes) -> None:
        result[at] = Input(ours[at].name, Format.BITCODE, bitcode)

    for at, (name, bitcode) in zip(ours, modules, strict=True):
        call = partial(_optimize, bitcode, flags, counts, options.march)
        task = Task(call, "optimize", name, len(bitcode), takes_toolchain=True)
        meaning = _meaning_of(options.march, work.pool.toolchain)
        work.submit(work.key("pgo", flags, meaning, counts, bitcode), task, partial(deliver, at))
    work.pool.drain()
    return result, options._replace(optimize=Optimize.NONE, march=None)


def runtime_items(toolchain: Toolchain) -> list[Item]:
    command = toolchain.run("clang", ["-###", "-fprofile-generate", os.devnull]).messages
    found = re.search(r'"([^"]*libclang_rt\.profile[^"]*)"', command)
    if not found or not os.path.exists(found[1]):
        raise RabbetError(
            f"tuning needs LLVM's profile runtime; install it (on Debian, libclang-rt-{version.MAJOR}-dev), or lay out "
            "only, with --optimize none"
        )
    # Whole, because lld chooses an archive's members before the joined bitcode has its counters.
    archive = Input(found[1], Format.NATIVE, b"", found[1])
    return [LinkerFlag("--push-state"), LinkerFlag("--whole-archive"), archive, LinkerFlag("--pop-state")]


def merge_raw_counts(paths: Sequence[str], toolchain: Toolchain) -> bytes:
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as merged:
        run = toolchain.run("llvm-profdata", ["merge", "-o", merged.name, *paths])
        if run.status:
            raise RabbetError(f"cannot read the counts of the training run:\n{run.messages}")
        return merged.read()


def _meaning_of(march: str | None, toolchain: Toolchain) -> object:
    from rabbet.codegen.processors import describe_processor
    from rabbet.toolchain.tools import HOST_TRIPLE

    return describe_processor(toolchain, HOST_TRIPLE, march) if march == "native" else march


def _optimize(bitcode: bytes, flags: list[str], counts: bytes | None, march: str | None, toolchain: Toolchain) -> bytes:
    if march:
        from rabbet.codegen.processors import retarget

        bitcode = retarget(march, bitcode, toolchain)
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as file:
        file.write(counts or b"")
        file.flush()
        action = "-fprofile-generate" if counts is None else f"-fprofile-use={file.name}"
        # It would warn of each stale function, and we count those.
        run = toolchain.run(
            "clang", [*flags, action, *_BY_BASE_NAME, "-w", "-c", "-emit-llvm", "-xir", "-", "-o", "-"], bitcode
        )
    if run.status:
        raise ModuleError(f"cannot optimize it with a profile:\n{run.messages[:1000]}")
    return run.output
