"""LLVM's own profile-guided optimization, of each module as a whole, as clang does it."""

import os
import re
import tempfile
from functools import partial

from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import divide_giants
from rabbet.codegen import processors
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.linker.line import LinkerFlag, LinkLine
from rabbet.system.errors import ModuleError, RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain import version
from rabbet.toolchain.tools import Toolchain

# Otherwise a static function is known by its file's whole path, as that was spelled.
_BY_BASE_NAME = ("-mllvm", "-static-func-full-module-prefix=false")


def optimize_modules(line: LinkLine, counts: bytes, options: BuildOptions, session: Session) -> Flow[LinkLine]:
    """Optimize each module with these counts or, if they are empty, instrument it. This also applies `-march`."""
    flags, meaning = options.code_flags, processors.meaning_of(options.march, session.toolchain)

    def optimize(module: NamedModule) -> Flow[NamedModule]:
        name, bitcode = yield from divide_giants(module, options, session)
        call = partial(_optimize, bitcode, flags, counts, options.march)
        task = Task(call, "optimize", name, len(bitcode), takes_toolchain=True)
        return NamedModule(name, (yield from session.cached_call(task, meaning)))

    modules = yield from load_modules(line.code_inputs, session, options.clang_flags)
    return line.with_modules((yield from session.gather(map(optimize, modules))))


def profile_runtime(toolchain: Toolchain) -> LinkLine:
    """compiler-rt's library that writes the counts, where clang says it is."""
    command = toolchain.run("clang", ["-###", "-fprofile-generate", os.devnull]).messages
    found = re.search(r'"([^"]*libclang_rt\.profile[^"]*)"', command)
    if not found or not os.path.exists(found[1]):
        raise RabbetError(
            f"tuning needs LLVM's profile runtime; install it (on Debian, libclang-rt-{version.MAJOR}-dev), or lay out "
            "only, with --optimize none"
        )
    # Whole, because lld chooses an archive's members before the joined bitcode has its counters.
    archive = Input(found[1], Format.NATIVE, b"", found[1])
    return LinkLine([LinkerFlag("--push-state"), LinkerFlag("--whole-archive"), archive, LinkerFlag("--pop-state")])


def merge_raw_counts(directory: str, toolchain: Toolchain) -> bytes:
    """LLVM's indexed profile, from the `.profraw` files in a directory."""
    paths = sorted(os.path.join(directory, name) for name in os.listdir(directory))
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as merged:
        run = toolchain.run("llvm-profdata", ["merge", "-o", merged.name, *paths])
        if run.status:
            raise RabbetError(f"cannot read the counts of the training run:\n{run.messages}")
        return merged.read()


def _optimize(bitcode: bytes, flags: list[str], counts: bytes, march: str | None, toolchain: Toolchain) -> bytes:
    if march:
        bitcode = processors.retarget(march, bitcode, toolchain)
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as file:
        file.write(counts)
        file.flush()
        action = f"-fprofile-use={file.name}" if counts else "-fprofile-generate"
        # -w, because clang would warn of each stale function, and we give one warning for all.
        command = [*flags, action, *_BY_BASE_NAME, "-w", "-c", "-emit-llvm", "-xir", "-", "-o", "-"]
        run = toolchain.run("clang", command, bitcode)
    if run.status:
        raise ModuleError(f"cannot optimize it with a profile:\n{run.messages[:1000]}")
    return run.output
