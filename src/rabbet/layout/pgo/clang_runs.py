"""The runs of clang that add LLVM's counters, apply their counts, or show where they go. These run in workers."""

import glob
import os
import tempfile
from typing import NamedTuple

from rabbet.codegen import processors
from rabbet.llvm.context import Context
from rabbet.system.errors import ModuleError, RabbetError
from rabbet.system.files import read_file, write_in
from rabbet.toolchain.tools import Toolchain

# Otherwise a static function is known by its file's whole path, as that was spelled.
_BY_BASE_NAME = ("-mllvm", "-static-func-full-module-prefix=false")
# A process may be killed anywhere. So no count waits in a register, and a function's is not derived from its returns.
_SURVIVING_A_KILL = ("-mllvm", "-do-counter-promotion=false", "-mllvm", "-pgo-instrument-entry")
_INSTRUMENT = ("-fprofile-generate", *_SURVIVING_A_KILL, "-mllvm", "-vp-static-alloc=false")
# -w, because clang would warn of each stale function, and we give one warning for all.
_IR_TO_IR = (*_BY_BASE_NAME, "-w", "-c", "-emit-llvm", "-xir")
_AROUND_LOWERING = ("-mllvm", "-print-before=instrprof", "-mllvm", "-print-after=instrprof")
# It comes between placing the counters and lowering them, and would copy some.
_WITHOUT_ROTATION = ("-mllvm", "-enable-post-pgo-loop-rotation=false")


class Optimizer(NamedTuple):
    """How clang is to optimize."""

    flags: tuple[str, ...]
    march: str | None


def optimize(optimizer: Optimizer, bitcode: bytes, counts: bytes, toolchain: Toolchain) -> bytes:
    """With these counts or, if they are empty, with counters."""
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as file:
        file.write(counts)
        file.flush()
        action = [f"-fprofile-use={file.name}"] if counts else _INSTRUMENT
        command = [*optimizer.flags, *action, *_IR_TO_IR, "-", "-o", "-"]
        run = toolchain.run("clang", command, _retargeted(optimizer, bitcode, toolchain))
    check_version(run.status, run.messages, toolchain)
    if run.status:
        raise ModuleError(f"cannot optimize it with a profile:\n{run.messages[:1000]}")
    return run.output


def check_version(status: int, messages: str, toolchain: Toolchain) -> None:
    if status and "unsupported instrumentation profile format version" in messages:
        raise RabbetError(
            f"the profile is stale: it is from a newer LLVM than {toolchain.major}; "
            "set RABBET_LLVM to that, or record it again"
        )


def ir_with_counters(optimizer: Optimizer, bitcode: bytes, toolchain: Toolchain) -> bytes:
    """The text of the module while its counters are still intrinsics.

    Only clang can run the passes that come before: its printed pipeline lacks their thresholds. It cannot be told to
    stop there, so it is ended once it begins a second listing.
    """
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(_retargeted(optimizer, bitcode, toolchain))
        module.strip_debug_info()
        bitcode = module.to_bitcode()
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:

        def listings(when: str) -> list[str]:
            return glob.glob(f"*-{when}.ll", root_dir=scratch)

        flags = [*optimizer.flags, *_INSTRUMENT, *_AROUND_LOWERING, *_WITHOUT_ROTATION]
        flags += ["-mllvm", f"-ir-dump-directory={scratch}"]
        arguments = [*flags, *_IR_TO_IR, write_in(scratch, "module", bitcode), "-o", os.devnull]
        messages = toolchain.run_until("clang", arguments, lambda: bool(listings("after")))
        if not listings("after"):
            raise ModuleError(f"cannot optimize it with a profile:\n{messages[:1000]}")
        return read_file(os.path.join(scratch, listings("before")[0]))


def _retargeted(optimizer: Optimizer, bitcode: bytes, toolchain: Toolchain) -> bytes:
    return processors.retarget(optimizer.march, bitcode, toolchain) if optimizer.march else bitcode
