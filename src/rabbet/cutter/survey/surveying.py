"""Surveying a module for the plan, in a worker, without reading its function bodies."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from rabbet.arch import triples
from rabbet.cutter import debug_info, source_locations
from rabbet.cutter.model import ANCHOR, Bindings, CutStyle, PartFixups, Survey, SurveyedSymbol, SurveyResources
from rabbet.cutter.naming import name_globals, stable_names
from rabbet.cutter.survey import ties
from rabbet.cutter.survey.assembly_ties import tie_assembly
from rabbet.cutter.survey.costs import DATA_BYTES_PER_COST, DEBUG_INFO_INFLATION, data_costs, function_costs
from rabbet.cutter.survey.fingerprints import take_fingerprints
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.bitstream import Body, may_have_attribute, skim_bodies
from rabbet.llvm.module import UNEMITTED_SECTION, USED_LISTS, Module
from rabbet.llvm.reading import bounded_reading, rewrite
from rabbet.llvm.target import effective_triple
from rabbet.llvm.values import Function, Global, Kind, Linkage, Visibility
from rabbet.system.errors import ModuleError
from rabbet.tasks.task import Task

_MERGED_SIZES = (4, 8, 16, 32)
# Surveying and cutting a variable takes as long as a second core saves on so many bytes of code.
_CODE_WORTH_A_VARIABLE, _MANY_VARIABLES = 48, 2000


def survey_task(
    name: str, bitcode: bytes, style: CutStyle, resources: SurveyResources
) -> Task[tuple[Survey, bytes | None]]:
    """Also gives the bitcode to cut instead, if this one needed repair."""
    return Task(partial(survey_module, bitcode, style, resources), "read", name, priority=math.inf)


def survey_module(bitcode: bytes, style: CutStyle, resources: SurveyResources) -> tuple[Survey, bytes | None]:
    with _opened(bitcode) as (module, bodies, repaired):
        if sum(body.size for body in bodies.values()) < _least_code_worth_a_cut(module, bodies, style):
            return _brief_survey(module, bodies), repaired
        return _describe(module, repaired or bitcode, bodies, style, resources)[0], repaired


@contextmanager
def surveyed(
    bitcode: bytes, style: CutStyle, resources: SurveyResources
) -> Iterator[tuple[Survey, ties.Ties, bytes | None]]:
    """Like `survey_module`, and keeps the module open for further questions."""
    with _opened(bitcode) as (module, bodies, repaired):
        yield *_describe(module, repaired or bitcode, bodies, style, resources), repaired


@contextmanager
def _opened(bitcode: bytes) -> Iterator[tuple[Module, dict[Global, Body], bytes | None]]:
    for is_repaired in (False, True):
        # Reading it whole gives the precise error, or drops invalid debug info and lays the module out anew.
        bitcode = rewrite(bitcode) if is_repaired else bitcode
        with Context(keep_value_names=False) as context, bounded_reading(len(bitcode)):
            module = context.read_bitcode(bitcode, lazily=True)
            functions = module.defined_functions()
            bodies = skim_bodies(bitcode, len(functions))
            if bodies is not None and not module.problems():
                yield module, dict(zip(functions, bodies, strict=True)), bitcode if is_repaired else None
                return
    raise ModuleError("its bitcode is laid out in a way that Rabbet does not know; please report it")


def _least_code_worth_a_cut(module: Module, bodies: Mapping[Global, Body], style: CutStyle) -> int:
    """With less, a module is mostly data. Not if it has assembly text, which only a full survey looks into."""
    variables = len(module.variables()) if style.may_stay_whole else 0
    if variables < _MANY_VARIABLES or module.assembly or any(body.assembly for body in bodies.values()):
        return 0
    return variables * _CODE_WORTH_A_VARIABLE


def _brief_survey(module: Module, bodies: Mapping[Global, Body]) -> Survey:
    symbols = [SurveyedSymbol(f.name, f.name, *function_costs(body, 1), promoted=False) for f, body in bodies.items()]
    triple, fixups = effective_triple(module), PartFixups("", [], [], Bindings([], []))
    return Survey(symbols, [], [], fixups, [], [], False, triple, is_mostly_data=True)


def _describe(
    module: Module, bitcode: bytes, bodies: Mapping[Global, Body], style: CutStyle, resources: SurveyResources
) -> tuple[Survey, ties.Ties]:
    names, unnamed = name_globals(module)
    least_code = _least_code_worth_a_cut(module, bodies, style)
    triple = effective_triple(module)
    is_gpu = triples.is_gpu(triple)
    is_elf = module.is_elf

    found = ties.Ties(module, names, bodies)
    ties.tie_structures(found)
    assembly = tie_assembly(found)
    ties.tie_sections(found)
    if may_have_attribute(bitcode, "-section"):
        ties.tie_variables(found)
    if is_gpu:
        ties.tie_gpu_shared_memory(found)
    elif not is_elf:
        ties.pin_comdat_members(found)

    stays_single = found.tied | {member for name in USED_LISTS for member in module.used_list(name)}
    planned = {
        symbol: names[symbol]
        for symbol in found.definitions
        if names[symbol] not in USED_LISTS and (symbol in stays_single or not _is_copied(module, symbol, is_elf, style))
    }
    locals_ = [symbol for symbol in planned if symbol.linkage in Linkage.LOCAL]
    # A GPU's locals cannot be reached from another object.
    if style.preserve_locals or is_gpu:
        for symbol in locals_:
            found.pin(symbol, f"'{names[symbol]}' stays local, beside its users")
    stable = stable_names([*locals_, *(s for s in planned if s in unnamed and s.linkage not in Linkage.LOCAL)], names)

    inflation = DEBUG_INFO_INFLATION if module.has_debug_info else 1
    symbols = []
    for symbol, name in planned.items():
        costs = function_costs(bodies[symbol], inflation) if symbol in bodies else data_costs(module, symbol)
        symbols.append(
            SurveyedSymbol(name, stable.get(symbol, name), *costs, symbol in stable and symbol not in found.pinned)
        )
    assembly_cost = len(module.assembly) // DATA_BYTES_PER_COST
    symbols.append(SurveyedSymbol(ANCHOR, ANCHOR, assembly_cost, assembly_cost, promoted=False))
    companions = [] if style.final else debug_info.statics_with_functions(module, planned)
    source_checksums = debug_info.source_checksums(module)
    named_bodies = {names[function]: body for function, body in bodies.items()}
    prints = take_fingerprints(bitcode, named_bodies, source_checksums) if resources.takes_fingerprints else None
    read_for_ties = [names[function] for function in bodies if Function(function).is_materialized]
    facts = None
    if style.for_optimizer:
        # Importing these would cost `split` a hundredth of its time.
        from rabbet.cutter.survey.call_graph import graph_facts, with_call_graph
        from rabbet.cutter.survey.references import find_references

        facts = graph_facts(found, planned, find_references(found, planned, inflation, resources.cores))
    movable = set(locals_ if style.final else ()).difference(stays_single, found.pinned)
    located = source_locations.panic_locations(symbol for symbol in locals_ if symbol in movable)
    files = {planned[location]: file.initializer.data for location, file in located.items()}
    symbols = source_locations.name_by_files(symbols, files)
    aliases = {names[s] for s in module.aliases_and_ifuncs() if s.kind == Kind.ALIAS and not s.has_unnamed_addr}
    significant = [symbol.name_in_parts(style.suffix) for symbol in symbols if symbol.name in aliases]
    # This strips the debug info, so it comes after all that reads it.
    locally_bound = _locally_bound(module, planned, style) if is_elf else []
    survey = Survey(
        symbols=symbols,
        ties=found.among(planned),
        companions=companions,
        reads_files=[planned.get(holder, ANCHOR) for holder in assembly.reads_files],
        source_checksums=source_checksums,
        has_unnamed=bool(unnamed),
        triple=triple,
        fingerprints=prints,
        kept_whole=assembly.kept_whole,
        locations=[*files, *(planned[file] for file in dict.fromkeys(located.values()) if file in movable)],
        fixups=PartFixups(
            shared_assembly=assembly.shared_text,
            weak_declarations=assembly.weak_declarations,
            always_inlined=[names[function] for function in bodies if function not in planned],
            bindings=Bindings(locally_bound, significant if is_elf and not is_gpu and style.copies_constants else []),
            with_assembly=[name for name, body in named_bodies.items() if style.final and body.has_assembly],
        ),
    )
    if resources.makes_record and prints:
        from rabbet.cutter.survey.records import record_of

        record = record_of(bitcode, survey, facts, named_bodies, read_for_ties, inflation, least_code)
        survey = survey._replace(record=record)
    return with_call_graph(survey, facts) if facts else survey, found


def _is_copied(module: Module, symbol: Global, is_elf: bool, style: CutStyle) -> bool:
    """Whether each part that uses a definition gets its own copy.

    For a constant, `unnamed_addr` is not enough: optimized code may walk from one copy's start to another copy's
    end. So we copy only what the linker merges into one again, which is C strings and constants of a few sizes.
    """
    linkage = symbol.linkage
    if style.for_optimizer or not style.copies_constants:
        # The optimizer may realign or merge one copy, and then the linker no longer makes one of them all.
        return linkage == Linkage.PRIVATE and symbol.section == UNEMITTED_SECTION
    if linkage == Linkage.AVAILABLE_EXTERNALLY:
        # Such a function may exist nowhere else, so whoever optimizes a part must be able to inline it.
        return symbol.kind == Kind.FUNCTION and Function(symbol).has_attribute("alwaysinline")
    if linkage != Linkage.PRIVATE or not symbol.is_constant_variable:
        return False
    if section := symbol.section:
        return section == UNEMITTED_SECTION
    if not is_elf or not symbol.has_unnamed_addr or symbol.is_thread_local:
        return False
    content = symbol.initializer
    return content.is_c_string or (module.size_of(content.type) in _MERGED_SIZES and not content.globals_within())


def _locally_bound(module: Module, planned: Mapping[Global, str], style: CutStyle) -> list[str]:
    """Code reaches these through a local alias, but only where it sees the definition.

    The rule is that of `AsmPrinter::getSymbolPreferLocal` and `GlobalValue::canBenefitFromLocalAlias`.
    """
    pic_level, pie_level = (flag and flag.integer for flag in map(module.flag, ("PIC Level", "PIE Level")))
    if pie_level or not (pic_level if style.is_pic is None else style.is_pic):
        return []
    if not triples.prefers_local_aliases(effective_triple(module)):
        return []
    marked = module.dso_local_exports()
    return [
        name
        for symbol, name in planned.items()
        if name in marked
        and symbol.linkage == Linkage.EXTERNAL
        and symbol.visibility == Visibility.DEFAULT
        and symbol.kind != Kind.IFUNC
        and not symbol.base.may_be_deduplicated
    ]
