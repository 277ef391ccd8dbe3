"""From the inputs of `rabbet run` to the modules that wait behind stubs: the front end and the optimizer.

These run first, on all of a module. Only the optimizer can tell which functions remain, and which symbols they need.
"""

from collections.abc import Sequence
from functools import partial

from rabbet.builder.cutouts import CutModule
from rabbet.builder.listing import Listing, find_listing, record_listing
from rabbet.builder.model import PartObject
from rabbet.builder.options import BuildOptions, Optimize, PartOptions
from rabbet.builder.part import Batch, Part
from rabbet.builder.parts import cut_parts, module_key, optimize_parts, plan_module
from rabbet.builder.preparation import prepare_module
from rabbet.cutter import promoted_names
from rabbet.cutter.extract.trimming import Trimming, trim
from rabbet.inputs.joining import link_members
from rabbet.inputs.loading import start_loading
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import source_checksums
from rabbet.llvm.values import Linkage
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


def prepare_to_run(line: LinkLine, options: BuildOptions, session: Session, *, optimizes_ir: bool) -> Flow[LinkLine]:
    def prepare(item: Input, loading: Promise[NamedModule]) -> Flow[NamedModule]:
        if item.format is not Format.SOURCE and not optimizes_ir:
            return (yield from prepare_module(item, loading, options._replace(optimize=Optimize.NONE), session))
        module = yield from prepare_module(item, loading, options, session)
        if options.optimize is Optimize.PARTS:
            module = yield from _optimize_in_parts(module, options.for_parts(options.backend()), session)
        return module

    loadings = start_loading(line.code_inputs, session, options.clang_flags)
    return line.with_modules((yield from session.gather(map(prepare, line.code_inputs, loadings))))


def _optimize_in_parts(module: NamedModule, options: PartOptions, session: Session) -> Flow[NamedModule]:
    """The steps of a build, but the optimized parts are joined again instead of compiled."""
    key = module_key("rejoined", module, options, session)
    listing = yield from find_listing(key, module.name, session)
    if not listing:
        planned = yield from plan_module(module, options, session)
        batch = Batch.start(options, len(planned.plan), session)
        parts = yield from optimize_parts(planned, cut_parts(planned, CutModule(planned, session), batch), batch)
        joined = yield from _rejoined(module.name, parts, session)
        listing = Listing([joined], (), [planned.checksum_pairs.hex()], batch.warnings, batch.counts)
        record_listing(key, listing, session)
    pairs = bytes.fromhex(listing.notes[0])
    return NamedModule(module.name, source_checksums.restore_in_bitcode(listing.objects[0].code, pairs))


def _rejoined(name: str, parts: Sequence[tuple[Part, Trimming]], session: Session) -> Flow[PartObject]:
    trimmings = [trimming for _, trimming in parts]
    key = session.cache.key("rejoined", trimmings, *(part.digest for part, _ in parts))
    if entry := (yield from session.find(key)):
        return PartObject(key, entry.value)
    bitcodes = yield from session.gather(part.bitcode() for part, _ in parts)
    joining = Task(partial(_rejoin, name, bitcodes, trimmings), "join", name)
    return PartObject(key, (yield from session.cached(key, joining)))


def _rejoin(name: str, parts: Sequence[bytes], trimmings: Sequence[Trimming]) -> bytes:
    trimmed = []
    for part, trimming in zip(parts, trimmings, strict=True):
        with Context(keep_value_names=False) as context:
            trim(module := context.read_bitcode(part), trimming)
            trimmed.append(NamedModule(name, module.to_bitcode()))
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(link_members(trimmed, as_text=False))
        for symbol in module.globals():
            if symbol.name.endswith(promoted_names.SUFFIX):
                symbol.name, symbol.linkage = symbol.name.removesuffix(promoted_names.SUFFIX), Linkage.INTERNAL
        return module.to_bitcode()
