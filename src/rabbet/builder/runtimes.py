"""The runtimes that a build adds by itself."""

import mmap
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from rabbet import elf
from rabbet.builder.options import LinkerFlag
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import warn
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.workers.task import Task

_TRACE_SYMBOLS = (b"rabbet_trace_", b"rabbet_control_point")
_TRACE_DEFINED = b"__rabbet_trace_handle"
# A process must use one copy, also after `dlopen`. A weak reference takes nothing from an archive.
TRACE_FLAGS = (
    *(
        f"--export-dynamic-symbol={names}"
        for names in ("__rabbet_trace_*", "rabbet_trace*", "rabbet_patchpoint_handler")
    ),
    *(f"--undefined-glob={name}" for name in ("rabbet_tracer", "rabbet_patchpoint_handler")),
)


def runtime(name: str, work: CachedPool) -> Input:
    from rabbet.runtimes import compile_object

    found: list[bytes] = []
    task = Task(partial(compile_object, name), "compile", f"Rabbet's runtime ({name}.c)", takes_toolchain=True)
    work.submit(work.key("runtime", name), task, found.append)
    work.pool.drain()
    return Input(task.subject, Format.NATIVE, found[0])


def trace_runtime(items: Iterable[NamedModule | Input | LinkerFlag], work: CachedPool) -> list[Input]:
    """Names stand as plain bytes in bitcode and objects. A needless runtime does nothing, and its symbols are weak."""
    return [runtime("trace", work)] if any(map(_names_trace_symbols, items)) else []


def check_trace_runtime(library: bytes, items: Iterable[object]) -> None:
    is_symbolic = any(isinstance(item, LinkerFlag) and item.text.lstrip("-") == "Bsymbolic" for item in items)
    if is_symbolic or _TRACE_DEFINED.decode() not in elf.exported_names(library):
        warn(
            "this library has a runtime for tracing to itself, and so a trace of its own; to share the program's, "
            "use -Bsymbolic-functions for -Bsymbolic, and make `*rabbet_*` global in a version script"
        )


def _names_trace_symbols(item: NamedModule | Input | LinkerFlag) -> bool:
    def names_them(content: bytes | mmap.mmap) -> bool:
        return any(content.find(name) >= 0 for name in _TRACE_SYMBOLS) and content.find(_TRACE_DEFINED) < 0

    if isinstance(item, LinkerFlag):
        return False
    if isinstance(item, NamedModule) or not item.path or item.content:
        return names_them(item.bitcode if isinstance(item, NamedModule) else item.content)
    with (
        suppress(OSError, ValueError),
        open(item.path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image,
    ):
        return names_them(image)
    return False
