"""Taking a module in, in a worker: exposing, optimizing, and outlining it."""

import pickle
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import Level
from rabbet.codegen.processors import retarget
from rabbet.cutter.model import ANCHOR, SurveyAids
from rabbet.cutter.survey.surveying import surveyed
from rabbet.cutter.survey.ties import Ties
from rabbet.jit.protocol.summary import RESIDENT, Intake, Outline
from rabbet.jit.worker.eager_functions import ANNOTATIONS, Reading
from rabbet.jit.worker.part_codegen import (
    STYLE,
    Compiled,
    Job,
    Recipe,
    compile_from_own,
    compile_whole,
    usual_adaptation,
)
from rabbet.jit.worker.summarizer import Summarizer
from rabbet.llvm import bitstream
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module, rewrite
from rabbet.llvm.values import Function, Global, Linkage, holder_of_each_use
from rabbet.system.errors import ModuleError
from rabbet.tasks.cache.results import ResultCache
from rabbet.tasks.workers.forking import side_by_side
from rabbet.toolchain import version
from rabbet.toolchain.tools import HOST_TRIPLE, Toolchain

_WORTH_A_FORK, _MOST_FORKS = 200 << 10, 8


class TakenIn(NamedTuple):
    outline: Outline
    recipe: Recipe
    bitcode: bytes | None
    """What is to be cut, unless that is the content as it came."""
    compiled: Compiled | None = None
    """Its one function."""


def read_input(content: bytes, intake: Intake, cores: int, toolchain: Toolchain) -> bytes:
    """A pickled `TakenIn`, which the server can put in the cache as it is."""
    return pickle.dumps(summarize_input(content, intake, cores, toolchain))


def read_and_compile(content: bytes, intake: Intake, level: Level, cache: ResultCache, toolchain: Toolchain) -> bytes:
    """Like `read_input`, but a module's only function is compiled too: a second task would take longer than that."""
    taken = summarize_input(content, intake, 1, toolchain)
    outline, recipe, bitcode = taken.outline, taken.recipe, taken.bitcode or content
    eager, *lazy = outline.parts
    if len(lazy) != 1 or len(lazy[0].content) != 1:
        return pickle.dumps(taken)
    job = Job(lazy[0].content, lazy[0].operands, usual_adaptation(outline, intake, RESIDENT + 1), level, cache)
    if eager.content == [ANCHOR] and not (outline.needs_loader or recipe.renaming.promotions):
        return pickle.dumps(taken._replace(compiled=compile_whole(bitcode, job)))
    return pickle.dumps(taken._replace(compiled=compile_from_own(recipe.hollow_maker(bitcode), job, toolchain)))


def summarize_input(content: bytes, intake: Intake, cores: int, toolchain: Toolchain) -> TakenIn:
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
    forks = min(cores, len(bitcode) // _WORTH_A_FORK, _MOST_FORKS)
    with surveyed(bitcode, STYLE, SurveyAids()) as (survey, ties, repaired):
        if not survey.is_for_host:
            raise ModuleError(f"it is for {survey.triple}, and only code for this machine ({HOST_TRIPLE}) can run")
        # A program's functions are verified as they are compiled, but `JIT.add` is where Python expects the error.
        reading = _read_bodies(ties, forks, verifies=intake.joins_process and not rewritten)
        # It has traps call a function that nothing else in the IR shows.
        if bitstream.may_have_attribute(bitcode, "trap-func-name"):
            reading.annotated.update(ties.bodies)
        outline, recipe = Summarizer(survey, ties, reading, intake).summarize()
    outline, bitcode = outline._replace(internals=outline.internals | internals), repaired or bitcode
    return TakenIn(outline, recipe, None if bitcode is content else bitcode)


def _read_bodies(ties: Ties, forks: int, *, verifies: bool) -> Reading:
    """Forks share this out, and also spare the time that freeing the bodies would take."""

    def read(functions: list[Global]) -> tuple[dict[int, set[int]], set[int]]:
        ties.module.materialize(functions)
        if verifies:
            ties.module.verify()
        annotations = ties.module.attachment(*ANNOTATIONS)
        holders = {int(symbol): set(holder_of_each_use([symbol])) for symbol in ties.names if symbol.is_used}
        return holders, {int(function) for function in functions if annotations.on(function)}

    bodies = list(ties.bodies)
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
