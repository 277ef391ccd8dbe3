"""From a module to the object of one part, adapted to run behind a stub or in a process that is already running.

The cache finds an object in two ways. A shortcut, made of the module's key and the part's number, leads there without
reading the module. After an edit elsewhere in the module, the part is cut again, and its own bitcode is the key.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rabbet import arch
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS, Level
from rabbet.codegen.tasks import compile_part
from rabbet.cutter import promoted_names
from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming
from rabbet.cutter.model import CutStyle, PartFixups, is_users
from rabbet.jit.protocol.summary import EAGER, ITSELF, Adaptation, ModuleSummary, ReadOptions, object_name
from rabbet.jit.protocol.wire import HOOK
from rabbet.jit.worker import tiering
from rabbet.jit.worker.call_probability import call_probabilities
from rabbet.jit.worker.loop_plan import CannotTier
from rabbet.llvm.context import Context
from rabbet.llvm.fast_calls import speed_up_calls
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import TargetMachine
from rabbet.llvm.values import Global, Kind, Linkage, Visibility
from rabbet.system import elf
from rabbet.tasks.cache.results import Entry, ResultCache
from rabbet.tasks.workers.forking import in_fork
from rabbet.toolchain.tools import Toolchain

STYLE = CutStyle(promoted_names.SUFFIX, final=True, is_pic=False, copies_constants=False)

QUICK, OPTIMIZED = -1, 0
"""Versions of a part. A higher number is that of the exit from which a continuation goes on."""

_QUICKEST = LEVELS["0"]
_HOOK_IN_OBJECT = HOOK.encode() + b"\0"
_GENERAL_DYNAMIC = 1


class CutRecipe(NamedTuple):
    """What the cutter needs to know of a module, beside its bitcode."""

    planned: list[str]
    renaming: Renaming
    fixups: PartFixups
    shards: list[list[int]]
    """Groups of the parts that cannot be borrowed. A group is cut out once, and each of its parts from that."""

    def hollow_maker(self, bitcode: bytes) -> Callable[[], HollowModule]:
        return partial(HollowModule, bitcode, self.planned, self.renaming, self.fixups, STYLE)


class PartJob(NamedTuple):
    """One part to compile. `content` and `operands` are those of its summary."""

    content: list[str]
    operands: list[str] | None
    adaptation: Adaptation
    level: Level
    cache: ResultCache
    shortcut: bytes | None = None
    """The key that is to lead to the object without the cut."""
    version: int = OPTIMIZED
    """For `QUICK`, the result is still the optimized code if the cache has that, or if the part has no quick tier."""


class CompiledPart(NamedTuple):
    """A part's object."""

    code: bytes
    was_cached: bool
    callees: dict[str, float]
    """How likely it is to call each function that it does not hold."""


class _Cut(NamedTuple):
    """A part as a module of its own, with the probability of each of its calls."""

    bitcode: bytes
    callees: dict[str, float]


def usual_adaptation(summary: ModuleSummary, options: ReadOptions, part: int) -> Adaptation:
    """For any part but the eager one of a unit, which depends on the other units."""
    if part == EAGER:
        return Adaptation([])
    # What another module or a library may define can be at any distance.
    far = (
        summary.plain_names.get(name, name)
        for name in summary.parts[part].uses
        if (found := summary.definitions.get(name)) is None
        or (options.is_unit and found.part != part and found.binding.may_be_overridden)
    )
    return Adaptation(list(far), is_lazy=True, is_final=not options.is_unit)


def compile_whole(bitcode: bytes, job: PartJob) -> CompiledPart:
    """For a module that holds the part and nothing else."""

    def generate() -> bytes:
        with Context(keep_value_names=False) as context:
            adapt(module := context.read_bitcode(bitcode), job.content, job.adaptation)
            return _emit(module, job.level)

    return _through_cache(job, job.cache.key("only part", job.level.name, bitcode, job.adaptation), generate)


def compile_from_own(make_hollow: Callable[[], HollowModule], job: PartJob, toolchain: Toolchain) -> CompiledPart:
    """For a module or shard so small that it is quicker read again than kept."""
    hollow = make_hollow()
    return _compile(_carve(hollow, job) if job.operands is None else _borrow(hollow, job), job, toolchain)


def compile_from_resident(hollow: HollowModule, job: PartJob, toolchain: Toolchain) -> CompiledPart:
    """For a module that the worker keeps. Carving destroys it, so that happens in a fork."""
    speed_up_calls()
    cut = in_fork(partial(_carve, hollow, job)) if job.operands is None else _borrow(hollow, job)
    return _compile(cut, job, toolchain)


def compile_as_object(bitcode: bytes, level: Level, toolchain: Toolchain) -> bytes:
    """Fit for a program, a shared library or another JIT."""
    with Context(keep_value_names=False) as context:
        module = read_module(context, bitcode)
        # Only a new declaration sheds `dso_local`.
        _redirect(
            module, [s.name for s in module.globals() if s.is_declaration and is_users(s.name) and not s.visibility]
        )
        _make_position_independent(module)
        bitcode = module.to_bitcode()
    return compile_part(LibraryBackend(level), bitcode, toolchain)


def warm_up(level: Level) -> None:
    """Compile a dummy, since a process's first function takes several times as long as later ones."""
    with Context() as context:
        _emit(context.read_text(b"define void @f() { call void @f() ret void }"), level)


def is_quick(code: bytes) -> bool:
    return _HOOK_IN_OBJECT in code[elf.find_section(code, ".strtab") or slice(0)]


def find_object(cache: ResultCache, shortcut: bytes) -> bytes | None:
    key = cache.find(shortcut)
    entry = cache.find(key.value) if key else None
    return entry.value if entry else None


def _compile(cut: _Cut, job: PartJob, toolchain: Toolchain) -> CompiledPart:
    def generate(version: int) -> bytes:
        if not job.adaptation.is_lazy:
            return compile_part(LibraryBackend(job.level), cut.bitcode, toolchain)
        with Context(keep_value_names=False) as context:
            # A borrowed function has been verified.
            module = read_module(context, cut.bitcode) if job.operands is None else context.read_bitcode(cut.bitcode)
            if version != OPTIMIZED and job.adaptation.is_final:
                _recurse_through_stub(module, job.content)
            if version == QUICK:
                tiering.make_quick(module)
            elif version != OPTIMIZED:
                tiering.make_continuation(module, version)
            return _emit(module, _QUICKEST if version == QUICK else job.level)

    key = job.cache.key("lazy part", job.level.name, cut.bitcode)
    if job.version > OPTIMIZED or (job.version == QUICK and not job.cache.find(key)):
        with suppress(CannotTier):
            compiled = _through_cache(
                job if job.version == QUICK else job._replace(shortcut=None),
                job.cache.key(key, [job.version, job.adaptation.is_final]),
                partial(generate, job.version),
            )
            return compiled._replace(callees=cut.callees)
    assert job.version <= OPTIMIZED
    return _through_cache(job, key, partial(generate, OPTIMIZED))._replace(callees=cut.callees)


def _through_cache(job: PartJob, key: bytes, generate: Callable[[], bytes]) -> CompiledPart:
    """Only the worker has the cut's bytes, so it asks the cache itself, and not through `Session.cached`."""
    entry = job.cache.find(key)
    code = entry.value if entry else generate()
    if not entry:
        job.cache.keep(key, Entry(code, []))
    if job.shortcut:
        job.cache.keep(job.shortcut, Entry(key, []))
    job.cache.evict_if_full()
    return CompiledPart(code, was_cached=bool(entry), callees={})


def _emit(module: Module, level: Level) -> bytes:
    for function in module.defined_functions() if (added := arch.host_stubs().LAZY_FEATURES) else ():
        own = function.string_attribute("target-features")
        function.set_string_attribute("target-features", f"{own},{added}" if own else added)
    machine = TargetMachine.shared(module, level.code_generation)
    machine.adopt_module()
    return machine.emit_object()


def _borrow(hollow: HollowModule, job: PartJob) -> _Cut:
    """Move the function's body into a new module for a moment, which leaves the hollow module usable."""
    (name,), operands, far = job.content, job.operands or [], set(job.adaptation.far)
    near = {operand for operand in operands if object_name(operand) not in far and is_users(operand)} - {name}
    with hollow.borrow(name, operands, partial(_declare, name, near)) as module:
        return _Cut(module.to_bitcode(), call_probabilities(module))


def _declare(borrowed: str, near: Collection[str], module: Module, original: Global) -> Global:
    declaration, name = module.declare_like(original), original.name
    declaration.name = name + ITSELF if name == borrowed else name
    if name in near:
        declaration.visibility = original.visibility
        declaration.mark_dso_local()
    return declaration


def _carve(hollow: HollowModule, job: PartJob) -> _Cut:
    """Delete all else from the module."""
    module = hollow.reduce_to(Content(job.content, []), is_last_cut=True)
    callees = call_probabilities(module)
    adapt(module, job.content, job.adaptation)
    return _Cut(module.to_bitcode(), callees)


def adapt(module: Module, content: Sequence[str], adaptation: Adaptation) -> None:
    """`content` names the part's definitions."""
    if adaptation.is_lazy:
        _refer_to_own_stubs(module, module.find_all(content))
    _redirect(module, adaptation.far)
    if adaptation.is_for_library:
        _fit_for_library(module)


def _refer_to_own_stubs(module: Module, own: list[Global]) -> None:
    """A function's only address is its stub's, even within the function. Only plain recursion skips the stub."""
    for symbol in own:
        recursion = symbol.calls() if len(own) == 1 else []
        if len(recursion) < len(symbol.users()):
            module.redirect_uses(symbol, symbol.name + ITSELF)
            for call in recursion:
                call.set_callee(symbol)


def _recurse_through_stub(module: Module, content: Sequence[str]) -> None:
    """So a recursion that began in quick code goes on in optimized code, whose frames are smaller."""
    for function in module.find_all(content) if len(content) == 1 else ():
        if calls := function.calls():
            name = function.name + ITSELF
            (stub,) = module.find_all([name]) or [module.declare_like(function)]
            stub.name = name
            for call in calls:
                call.set_callee(stub)


def _redirect(module: Module, far: Sequence[str]) -> None:
    """Point the uses of these names at new declarations that are not `dso_local`."""
    for symbol in module.find_all([*far, *(f"\1{name}" for name in far)]):
        if not symbol.is_declaration:
            module.redirect_uses(symbol, symbol.name)
            symbol.linkage = Linkage.INTERNAL  # Overridden, but its aliases and its place in a section remain.
        # A mere call needs no change: the linker adds a PLT entry if the callee is far.
        elif symbol.kind != Kind.FUNCTION or symbol.visibility != Visibility.DEFAULT or not symbol.is_only_called:
            module.redirect_uses(symbol, symbol.name)


def _make_position_independent(module: Module) -> None:
    module.zero_flag("PIE Level")
    for symbol in module.globals():
        if symbol.is_thread_local:
            symbol.thread_local_mode = _GENERAL_DYNAMIC
            if symbol.linkage not in Linkage.LOCAL:
                symbol.visibility = Visibility.DEFAULT


def _fit_for_library(module: Module) -> None:
    """The IR may have been made for an executable, and is now to be linked as a shared library."""
    _make_position_independent(module)
    for function in module.defined_functions():
        # Room for the jump to a replacement.
        if function.linkage not in Linkage.LOCAL and not function.string_attribute("patchable-function-entry"):
            for name, value in arch.host_stubs().ROOM_FOR_A_JUMP.items():
                function.set_string_attribute(name, value)
