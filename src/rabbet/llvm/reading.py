"""Reading a whole module in a worker, with the checks and upgrades that LLVM's own tools apply."""

import re
import resource
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from rabbet.arch.triples import is_unspecified
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.bitstream import is_bitcode, skim_bodies
from rabbet.llvm.module import Module
from rabbet.llvm.target import TargetMachine, normalized
from rabbet.llvm.values import Function, Kind, Linkage
from rabbet.system.errors import ModuleError


def rewrite(content: bytes, triple: str = "") -> bytes:
    """IR text or older bitcode, as verified bitcode from our own LLVM. `triple` is for a module that names none."""
    with Context() as context:
        module = read_module(context, content, triple)
        if triple and is_unspecified(module.triple):
            module.triple, module.data_layout = normalized(triple), module.data_layout or layout_of(triple)
        return module.to_bitcode()


def without_debug_info(bitcode: bytes) -> bytes:
    with Context(keep_value_names=False) as context, bounded_reading(len(bitcode)):
        # Bodies that are read later lose theirs on the way, and nothing is verified that is about to go.
        (module := context.read_bitcode(bitcode, lazily=True)).strip_debug_info()
        module.materialize(module.defined_functions())
        return module.to_bitcode()


def disassemble(bitcode: bytes) -> str:
    with Context() as context:
        return context.read_bitcode(bitcode).to_text()


def inline_assembly(module: Module, bitcode: bytes) -> dict[Function, str]:
    """The inline assembly of each function, joined. `bitcode` is what the module was read from."""
    functions = module.defined_functions()
    bodies = zip(functions, skim_bodies(bitcode, len(functions)) or (), strict=True)
    return {function: "\n".join(body.assembly) for function, body in bodies}


def locally_bound_functions(bitcode: bytes) -> set[str]:
    """A shared library's exported functions that are `dso_local`: calls within the module cannot be interposed."""
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode, lazily=True)
        marked = module.find_all(module.dso_local_exports()) if module.is_for_library else []
        exported = (s for s in marked if s.linkage == Linkage.EXTERNAL and not s.base.may_be_deduplicated)
        return {symbol.name for symbol in exported if symbol.base.kind == Kind.FUNCTION}


def read_module(context: Context, content: bytes, triple: str = "") -> Module:
    """Text that names no target is laid out for `triple`, or else for this machine."""
    with bounded_reading(len(content)):
        if is_bitcode(content):
            module = context.read_bitcode(content)
            # The reader has already verified a module with debug info.
            if not module.has_debug_info:
                module.verify()
            return module
        return _read_text(context, content, triple)


@contextmanager
def bounded_reading(size: int) -> Iterator[None]:
    """One flipped bit can make LLVM's reader loop, or ask for all the memory there is. End the process then.

    The bounds are over ten times what real modules of this size take.
    """
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    with open("/proc/self/statm", "rb", buffering=0) as status:
        in_use = int(status.read(256).split()[5]) * resource.getpagesize()
    allowed = in_use + (1 << 30) + 500 * size
    if limits[0] == resource.RLIM_INFINITY or allowed < limits[0]:
        resource.setrlimit(resource.RLIMIT_DATA, (allowed, limits[1]))
    # A fork inherits no timer, and so sets its own within the outer one.
    outer, _ = signal.setitimer(signal.ITIMER_VIRTUAL, 20 + size * 1e-5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, outer)
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def _read_text(context: Context, text: bytes, triple: str) -> Module:
    has_layout = b"datalayout" in text and re.search(rb'(?m)^\s*target\s+datalayout\s*=\s*"[^"]', text)
    module = context.read_text(text) if has_layout else _read_with_layout(context, text, triple)
    try:
        module.verify()
    except ModuleError as error:
        raise ModuleError(str(error), _locate(module, str(error), text)) from None
    if not has_layout and not module.triple:
        # Such a module may still join one for any target.
        module.data_layout = ""
    return module


def _read_with_layout(context: Context, text: bytes, default: str) -> Module:
    """Like `llc`, we need the target's layout while parsing: it decides every alignment that is not spelled."""
    spelled = re.search(rb'target\s+triple\s*=\s*"([\w.-]*)"', text)
    triple = spelled[1].decode() if spelled else ""
    # On some targets, a module's flag chooses among layouts.
    if b"target-abi" not in text and (layout := layout_of(default if is_unspecified(triple) else triple)):
        with suppress(ModuleError):
            if (module := context.read_text(_with_layout(text, layout.encode()))).triple == triple:
                return module
    # The search was misled, or there is an error, whose position must be that in the user's text.
    with Context() as scratch:
        layout = _layout_for(scratch.read_text(text))
    return context.read_text(_with_layout(text, layout.encode()) if layout else text)


@cache
def layout_of(triple: str) -> str:
    with Context() as scratch:
        module = scratch.empty_module()
        module.triple = triple
        return _layout_for(module)


def _layout_for(module: Module) -> str:
    try:
        with TargetMachine(module) as machine:
            return machine.data_layout
    except ModuleError:
        return ""  # A target without a backend can still be split and linked.


def _with_layout(text: bytes, layout: bytes) -> bytes:
    without_empty = re.sub(rb'(?m)^[ \t]*target\s+datalayout\s*=\s*""', b"", text) if b"datalayout" in text else text
    return b'target datalayout = "%s" %s' % (layout, without_empty)


def _locate(module: Module, report: str, text: bytes) -> tuple[int, int] | None:
    """The line and column of what the verifier complains of. Its report has no positions."""
    start = 0
    if function := module.first_invalid_function():
        name = re.escape(function.name.encode("utf-8", "surrogateescape"))
        header = re.search(rb'(?m)^[ \t]*define\b[^@\n]*@"?%s"?\(' % name, text)
        start = header.start() if header else 0
    culprit = [*report.splitlines(), ""][1].strip().encode("utf-8", "surrogateescape")
    # LLVM prints the culprit in its own spelling, so only its start is looked for.
    wanted = culprit.removeprefix(b"ptr ").split(b",")[0].split(b" = ")[0]
    found = re.compile(rb"(?m)^[ \t]*(%s)(?![\w.])" % re.escape(wanted)).search(text, start) if wanted else None
    if not found and not function:
        return None
    offset = found.start(1) if found else start
    return text.count(b"\n", 0, offset) + 1, offset - text.rfind(b"\n", 0, offset)
