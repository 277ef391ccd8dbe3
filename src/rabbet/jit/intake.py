"""Taking a module in, in a worker: exposing, optimizing, and outlining it."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.processors import retarget
from rabbet.cutter.model import ANCHOR, SurveyAids
from rabbet.cutter.survey.surveying import surveyed
from rabbet.cutter.survey.ties import Ties
from rabbet.jit.model import RESIDENT, Intake, Outline
from rabbet.jit.outlining import outline_module
from rabbet.jit.parts import (
    STYLE,
    Compiled,
    Job,
    Tools,
    compile_from_own,
    compile_whole,
    hollow_maker,
    usual_adaptation,
)
from rabbet.jit.residence import ANNOTATIONS, Reading
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module, rewrite
from rabbet.llvm.values import Function, Global, Linkage, holder_of_each_use
from rabbet.system.errors import ModuleError
from rabbet.tasks.workers.forking import side_by_side
from rabbet.toolchain import version
from rabbet.toolchain.tools import HOST_TRIPLE, Toolchain

_WORTH_A_FORK, _MOST_FORKS = 200 << 10, 8


class TakenIn(NamedTuple):
    outline: Outline
    bitcode: bytes | None
    """What is to be cut, unless that is the content as it came."""
    compiled: Compiled | None = None
    """Its one function."""


def take_in_and_compile(content: bytes, intake: Intake, tools: Tools, toolchain: Toolchain) -> TakenIn:
    """A second task would take longer than compiling a tiny function does."""
    outline, bitcode, _ = taken = take_in(content, intake, 1, toolchain)
    recipe, (resident, *lazy) = outline.recipe, outline.parts
    if len(lazy) != 1 or len(lazy[0].content) != 1:
        return taken
    job = Job(lazy[0].content, lazy[0].operands, usual_adaptation(outline, intake, RESIDENT + 1), tools)
    if resident.content == [ANCHOR] and not (outline.needs_loader or recipe.renaming.promotions):
        return taken._replace(compiled=compile_whole(bitcode or content, job))
    return taken._replace(compiled=compile_from_own(hollow_maker(bitcode or content, recipe), job, toolchain))


def take_in(content: bytes, intake: Intake, cores: int, toolchain: Toolchain) -> TakenIn:
    bitcode = content
    is_current = bitstream.is_bitcode(bitcode) and bitstream.producer_major(bitcode) == version.MAJOR
    if intake.march:
        bitcode, is_current = retarget(intake.march, bitcode if is_current else rewrite(bitcode), toolchain), True
    internals: set[str] = set()
    if rewritten := bool(not is_current or intake.expose or intake.optimize):
        # Text may refer to its values by name.
        with Context(keep_value_names=not is_current) as context:
            module = read_module(context, bitcode)
            _expose(module, intake.expose)
            if intake.optimize:
                internals = {symbol.name for symbol in module.globals() if symbol.linkage in Linkage.LOCAL}
                _optimize_for_replacing(module, LibraryBackend(intake.optimize), toolchain)
            bitcode = module.to_bitcode()
    with surveyed(bitcode, STYLE, SurveyAids()) as (survey, ties, repaired):
        if not survey.is_for_host:
            raise ModuleError(f"it is for {survey.triple}, and only code for this machine ({HOST_TRIPLE}) can run")
        # A program's functions are verified as they are compiled, but `JIT.add` is where Python expects the error.
        reading = _read_bodies(ties, min(cores, len(bitcode) // _WORTH_A_FORK), intake.joins_process and not rewritten)
        # It has traps call a function that nothing else in the IR shows.
        if bitstream.may_have_attribute(bitcode, "trap-func-name"):
            reading.annotated.update(ties.bodies)
        outline = outline_module(survey, ties, reading, intake.joins_process)
    bitcode = repaired or bitcode
    return TakenIn(outline._replace(internals=outline.internals | internals), None if bitcode is content else bitcode)


def _read_bodies(ties: Ties, forks: int, verifies: bool) -> Reading:
    """Forks share this out, and also spare the time that freeing the bodies would take."""

    def read(functions: list[Global]) -> tuple[dict[int, set[int]], set[int]]:
        ties.module.materialize(functions)
        if verifies:
            ties.module.verify()
        annotations = ties.module.attachment(*ANNOTATIONS)
        holders = {int(symbol): set(holder_of_each_use([symbol])) for symbol in ties.names if symbol.is_used}
        return holders, {int(function) for function in functions if annotations.on(function)}

    bodies, forks = list(ties.bodies), min(forks, _MOST_FORKS)
    shares = side_by_side([partial(read, bodies[start::forks]) for start in range(forks)]) if forks else [read(bodies)]
    used = (symbol for symbol in ties.names if any(symbol in holders for holders, _ in shares))
    return Reading(
        {symbol: {holder for holders, _ in shares for holder in holders.get(symbol, ())} for symbol in used},
        {function for _, annotated in shares for function in annotated},
    )


def _expose(module: Module, names: Sequence[str]) -> None:
    for name in names:
        found = module.find_all([name])
        if not found or found[0].is_declaration:
            raise ModuleError(f"cannot expose '{name}': the module does not define it")
        if found[0].linkage in Linkage.LOCAL:
            found[0].linkage = Linkage.EXTERNAL


def _optimize_for_replacing(module: Module, backend: LibraryBackend, toolchain: Toolchain) -> None:
    """No caller may learn anything of a function that can be replaced, so those are weak for the while."""
    exported = (f for f in module.defined_functions() if f.linkage == Linkage.EXTERNAL)
    shielded: list[Function] = [f for f in exported if not f.has_attribute("alwaysinline")]
    for function in shielded:
        function.linkage = Linkage.WEAK
    names = [function.name for function in shielded]
    backend.optimize(module, toolchain)
    for symbol in module.find_all(names):
        symbol.linkage = Linkage.EXTERNAL
