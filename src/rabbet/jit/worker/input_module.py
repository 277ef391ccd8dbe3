"""Reading a module that is added to a JIT: retargeting it, exposing internals, optimizing, and summarizing it."""

import pickle
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from rabbet import arch
from rabbet.arch import HOST_TRIPLE
from rabbet.arch.triples import are_for_one_machine
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import Level
from rabbet.codegen.processors import retarget
from rabbet.cutter.extract.hollow_module import Renaming
from rabbet.cutter.model import ANCHOR, Bindings, PartFixups, SurveyResources
from rabbet.cutter.survey.surveying import surveyed
from rabbet.cutter.survey.ties import Ties
from rabbet.jit.protocol.summary import EAGER, ModuleSummary, ReadOptions
from rabbet.jit.worker import part_codegen
from rabbet.jit.worker.eager_functions import ANNOTATIONS, BodyFacts
from rabbet.jit.worker.native_object import summarize_object
from rabbet.jit.worker.part_codegen import STYLE, CompiledPart, CutRecipe, PartJob
from rabbet.jit.worker.summarizer import Summarizer
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module, rewrite
from rabbet.llvm.values import Function, Global, Linkage, holder_of_each_use
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.tasks.cache.results import ResultCache
from rabbet.tasks.workers.forking import side_by_side
from rabbet.toolchain.tools import Toolchain

_WORTH_A_FORK, _MOST_FORKS = 200 << 10, 8


class SummarizedInput(NamedTuple):
    """A module that has been read."""

    summary: ModuleSummary
    recipe: CutRecipe
    bitcode: bytes
    """What parts are to be cut from. Empty if that is the input as it came, which the server has."""
    compiled: CompiledPart | None = None
    """Its only function, if that was compiled at the same time."""


def read_input(content: bytes, options: ReadOptions, cores: int, toolchain: Toolchain) -> bytes:
    """A pickled `SummarizedInput`, which the server can put in the cache as it is."""
    return pickle.dumps(summarize_input(content, options, cores, toolchain))


def read_and_compile(
    content: bytes, options: ReadOptions, level: Level, cache: ResultCache, toolchain: Toolchain
) -> bytes:
    """Like `read_input`, but a module's only function is compiled too: a second task would take longer than that."""
    summarized = summarize_input(content, options, 1, toolchain)
    summary, recipe, bitcode = summarized.summary, summarized.recipe, summarized.bitcode or content
    eager, *lazy = summary.parts
    if len(lazy) != 1 or len(lazy[0].content) != 1:
        return pickle.dumps(summarized)
    adaptation = part_codegen.usual_adaptation(summary, options, EAGER + 1)
    job = PartJob(lazy[0].content, lazy[0].operands, adaptation, level, cache)
    if eager.content == [ANCHOR] and not (summary.needs_loader or recipe.renaming.promotions):
        compiled = part_codegen.compile_whole(bitcode, job)
    else:
        compiled = part_codegen.compile_from_own(recipe.hollow_maker(bitcode), job, toolchain)
    return pickle.dumps(summarized._replace(compiled=compiled))


def summarize_input(content: bytes, options: ReadOptions, cores: int, toolchain: Toolchain) -> SummarizedInput:
    if content.startswith(elf.MAGIC):
        uncut = CutRecipe([], Renaming(False, {}), PartFixups("", [], [], Bindings([], [])), [])
        return SummarizedInput(summarize_object(content), uncut, b"")
    bitcode = content
    is_current = bitstream.is_bitcode(bitcode) and bitstream.producer_major(bitcode) == toolchain.major
    if options.march:
        bitcode, is_current = retarget(options.march, bitcode if is_current else rewrite(bitcode), toolchain), True
    internals: set[str] = set()
    if rewritten := bool(not is_current or options.expose or options.optimize):
        # Textual IR cannot be parsed in a context that discards value names.
        with Context(keep_value_names=not is_current) as context:
            module = read_module(context, bitcode)
            _expose(module, options.expose)
            if options.optimize:
                internals = {symbol.name for symbol in module.globals() if symbol.linkage in Linkage.LOCAL}
                _optimize_for_replacing(module, LibraryBackend(options.optimize), toolchain)
            bitcode = module.to_bitcode()
    forks = min(cores, len(bitcode) // _WORTH_A_FORK, _MOST_FORKS)
    with surveyed(bitcode, STYLE, SurveyResources()) as (survey, ties, repaired):
        if not are_for_one_machine(survey.triple, HOST_TRIPLE):
            raise ModuleError(f"it is for {survey.triple}, and only code for this machine ({HOST_TRIPLE}) can run")
        # A program's functions are verified as they are compiled, but `JIT.add` is where Python expects the error.
        facts = _read_bodies(ties, forks, verifies=options.is_unit and not rewritten)
        # The first turns traps into calls of a function that the IR need not declare.
        if any(
            bitstream.may_have_attribute(bitcode, name)
            for name in ("trap-func-name", *arch.host_stubs().EAGER_ATTRIBUTES)
        ):
            facts.annotated.update(ties.bodies)
        summary, recipe = Summarizer(survey, ties, facts, is_unit=options.is_unit).summarize()
    summary, bitcode = summary._replace(internals=summary.internals | internals), repaired or bitcode
    return SummarizedInput(summary, recipe, b"" if bitcode is content else bitcode)


def _read_bodies(ties: Ties, forks: int, *, verifies: bool) -> BodyFacts:
    """Forks share the work, and exit without spending time on freeing the bodies."""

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
    return BodyFacts(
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
    """Exported functions are weak during the pipeline, so that no caller inlines or analyzes what can be replaced."""
    exported = (f for f in module.defined_functions() if f.linkage == Linkage.EXTERNAL)
    shielded: list[Function] = [f for f in exported if not f.has_attribute("alwaysinline")]
    for function in shielded:
        function.linkage = Linkage.WEAK
    names = [function.name for function in shielded]
    backend.optimize(module, toolchain)
    for symbol in module.find_all(names):
        symbol.linkage = Linkage.EXTERNAL
