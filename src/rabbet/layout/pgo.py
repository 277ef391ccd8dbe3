"""LLVM's own profile-guided optimization, of each module as a whole, as clang does it."""

import os
import re
import tempfile
from collections.abc import Iterator
from functools import partial

from rabbet.arch.triples import processor_of
from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import divide_giants
from rabbet.codegen import processors
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.linker.line import LinkerFlag, LinkLine
from rabbet.llvm.hacks import raw_profile
from rabbet.system.errors import ModuleError, RabbetError, warn
from rabbet.system.files import read_file, write_file
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain import locations
from rabbet.toolchain.target import BuildTarget
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import RELEASES, SYSTEM_PREFIXES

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

    modules = yield from load_modules(line.code_inputs, session, options.clang_flags, options.target.chosen)
    return line.with_modules((yield from session.gather(map(optimize, modules))))


def profile_runtime(target: BuildTarget, toolchain: Toolchain) -> LinkLine | None:
    """compiler-rt's library that writes the counts. Few have it for another machine, so that costs only a warning."""
    if not (path := next(filter(os.path.exists, _places_of_runtime(target, toolchain)), None)):
        package = f"libclang-rt-{toolchain.major}-dev"
        if target.is_this_machine:
            raise RabbetError(
                f"tuning needs LLVM's profile runtime; install it (on Debian, {package}), or lay out only, with "
                "--optimize none"
            )
        warn(
            f"the program is only laid out, and not optimized by its profile: LLVM's profile runtime for "
            f"{target.triple} is missing; unpack that machine's {package} into the --sysroot"
        )
        return None
    # Whole, because lld chooses an archive's members before the joined bitcode has its counters.
    archive = Input(path, Format.NATIVE, b"", path)
    return LinkLine([LinkerFlag("--push-state"), LinkerFlag("--whole-archive"), archive, LinkerFlag("--pop-state")])


def _places_of_runtime(target: BuildTarget, toolchain: Toolchain) -> Iterator[str]:
    """Where clang says it is, and where the same LLVM would have it within the sysroot."""
    command = toolchain.run("clang", [*target.clang_flags, "-###", "-fprofile-generate", os.devnull]).messages
    yield from re.findall(r'"([^"]*libclang_rt\.profile[^"]*)"', command)
    for prefix in SYSTEM_PREFIXES if target.sysroot else ():
        directory = f"{target.sysroot}{prefix.format(toolchain.major)}/lib/clang/{toolchain.major}/lib/linux"
        yield f"{directory}/libclang_rt.profile-{processor_of(target.triple)}.a"


def merge_raw_counts(directory: str, toolchain: Toolchain) -> bytes:
    """LLVM's indexed profile, from the `.profraw` files in a directory."""
    paths = sorted(os.path.join(directory, name) for name in os.listdir(directory))
    if not toolchain.has("llvm-profdata") and (older := locations.major_of(toolchain.tool("llvm-profdata"))):
        for path in paths:
            write_file(path, raw_profile.in_version(read_file(path), RELEASES[older].raw_profile))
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
    if run.status and "unsupported instrumentation profile format version" in run.messages:
        raise RabbetError(
            f"the profile is stale: it is from a newer LLVM than {toolchain.major}; "
            "set RABBET_LLVM to that, or record it again"
        )
    if run.status:
        raise ModuleError(f"cannot optimize it with a profile:\n{run.messages[:1000]}")
    return run.output
