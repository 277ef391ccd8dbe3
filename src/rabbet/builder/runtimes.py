"""The runtimes that a build adds by itself."""

import mmap
from contextlib import suppress
from functools import partial

from rabbet.inputs.sources import Format, Input
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.system import elf
from rabbet.system.errors import warn
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.target import BuildTarget

_TRACE_SYMBOLS = (b"rabbet_trace_", b"rabbet_control_point", b"rabbet_promote")
_TRACE_DEFINED = b"__rabbet_trace_handle"
# Export the runtime's symbols, so that libraries share it even after `dlopen`. `--undefined-glob` takes the user's
# callbacks from an archive, which the runtime's weak references would not.
_TRACE_FLAGS = (
    *(
        f"--export-dynamic-symbol={names}"
        for names in ("__rabbet_trace_*", "rabbet_trace*", "rabbet_patchpoint_handler")
    ),
    *(f"--undefined-glob={name}" for name in ("rabbet_tracer", "rabbet_patchpoint_handler")),
)


def runtime(name: str, target: BuildTarget, session: Session) -> Flow[LinkLine]:
    """One of `runtimes/`, compiled."""
    from rabbet.runtimes import compile_object

    task = Task(partial(compile_object, name, target), "compile", f"Rabbet's runtime ({name}.c)", takes_toolchain=True)
    code = yield from session.cached_call(task)
    return LinkLine([Input(task.subject, Format.NATIVE, code)])


def trace_runtime(line: LinkLine, target: BuildTarget, session: Session) -> Flow[LinkLine]:
    """Empty unless the line may have a twinned module. A needless runtime does nothing, and its symbols are weak."""
    modules = {each.module: each.bitcode for each in line.objects}.values()
    if any(map(_uses_tracing, modules)) or any(map(_input_uses_tracing, line.inputs)):
        return (yield from runtime("trace", target, session))
    return LinkLine()


def trace_support(line: LinkLine, target: BuildTarget, session: Session) -> Flow[LinkLine]:
    """That runtime, and the flags with which a program shares it with its libraries."""
    found = yield from trace_runtime(line, target, session)
    return found + LinkLine.of_flags(_TRACE_FLAGS) if found.items else found


def check_trace_runtime(linked: bytes, line: LinkLine, support: LinkLine, product: Product) -> None:
    if product is not Product.SHARED_LIBRARY or not support.items:
        return
    is_symbolic = any(flag.lstrip("-") == "Bsymbolic" for flag in line.flags)
    if is_symbolic or _TRACE_DEFINED.decode() not in elf.exported_names(linked):
        warn(
            "this library has a runtime for tracing to itself, and so a trace of its own; to share the program's, "
            "use -Bsymbolic-functions for -Bsymbolic, and make `*rabbet_*` global in a version script"
        )


def _uses_tracing(content: bytes | mmap.mmap) -> bool:
    """Names stand as plain bytes in bitcode and in objects."""
    return any(content.find(name) >= 0 for name in _TRACE_SYMBOLS) and content.find(_TRACE_DEFINED) < 0


def _input_uses_tracing(item: Input) -> bool:
    if item.content or not item.path:
        return _uses_tracing(item.content)
    with (
        suppress(OSError, ValueError),
        open(item.path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
    ):
        return _uses_tracing(image)
    return False
