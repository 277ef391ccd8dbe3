"""LLVM's own profile-guided optimization, of each module as a whole, as clang does it."""

import os
import tempfile
from collections.abc import Sequence
from functools import partial

from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import divide_giants
from rabbet.codegen import processors
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import NamedModule
from rabbet.layout.profile.live import LiveProgram
from rabbet.linker.line import LinkLine
from rabbet.llvm.hacks import raw_profile
from rabbet.system.errors import ModuleError, RabbetError
from rabbet.system.files import read_file, write_in
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain import locations
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.version import RELEASES

# Otherwise a static function is known by its file's whole path, as that was spelled.
_BY_BASE_NAME = ("-mllvm", "-static-func-full-module-prefix=false")
# A process may be killed anywhere. So no count waits in a register, and a function's is not derived from its returns.
_SURVIVING_A_KILL = ("-mllvm", "-do-counter-promotion=false", "-mllvm", "-pgo-instrument-entry")
_INSTRUMENT = ("-fprofile-generate", *_SURVIVING_A_KILL, "-mllvm", "-vp-static-alloc=false")
# Of a key in `runtimes/pgo_counters.c`.
_SITE_BITS, _VALUE_BITS = 14, 30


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


def indexed_profile(programs: Sequence[LiveProgram], toolchain: Toolchain) -> bytes:
    """LLVM's own format, which its optimizer reads."""
    # Where the toolchain has no llvm-profdata, it borrows an older one.
    major = locations.major_of(toolchain.tool("llvm-profdata")) if not toolchain.has("llvm-profdata") else None
    version = RELEASES[major or toolchain.major].raw_profile
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
        paths = [write_in(scratch, f"{at}.profraw", _raw_profile(each, version)) for at, each in enumerate(programs)]
        run = toolchain.run("llvm-profdata", ["merge", "-o", merged := os.path.join(scratch, "merged"), *paths])
        if run.status:
            raise RabbetError(f"cannot read the counts of the training run:\n{run.messages}")
        return read_file(merged)


def _raw_profile(program: LiveProgram, version: int) -> bytes:
    (counters, _), (own_version, records, names) = program.regions, program.pieces
    values: dict[tuple[int, int], dict[int, int]] = {}
    for key, count in program.pairs.items():
        place, value = divmod(key, 1 << _VALUE_BITS)
        number, site = divmod(place, 1 << _SITE_BITS)
        values.setdefault((number - 1, site), {})[value] = count
    distance = counters.address - records.address
    memory = raw_profile.Sections(own_version.content, records.content, counters.content, distance, names.content)
    return raw_profile.write(memory, values, version)


def _optimize(bitcode: bytes, flags: list[str], counts: bytes, march: str | None, toolchain: Toolchain) -> bytes:
    if march:
        bitcode = processors.retarget(march, bitcode, toolchain)
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as file:
        file.write(counts)
        file.flush()
        action = [f"-fprofile-use={file.name}"] if counts else _INSTRUMENT
        # -w, because clang would warn of each stale function, and we give one warning for all.
        command = [*flags, *action, *_BY_BASE_NAME, "-w", "-c", "-emit-llvm", "-xir", "-", "-o", "-"]
        run = toolchain.run("clang", command, bitcode)
    if run.status and "unsupported instrumentation profile format version" in run.messages:
        raise RabbetError(
            f"the profile is stale: it is from a newer LLVM than {toolchain.major}; "
            "set RABBET_LLVM to that, or record it again"
        )
    if run.status:
        raise ModuleError(f"cannot optimize it with a profile:\n{run.messages[:1000]}")
    return run.output
