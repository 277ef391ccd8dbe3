"""From the inputs of `rabbet run` to the modules that wait behind stubs: the front end and the optimizer.

These run first, on all of a module. Only the optimizer can tell which functions remain, and which symbols they need.
"""

from collections.abc import Sequence
from functools import partial

from rabbet.builder.key_tree import KeyTree
from rabbet.builder.model import KeyedResult, ReadyPart
from rabbet.builder.options import BuildOptions, Optimize, PartOptions
from rabbet.builder.parts import cut_parts, optimize_parts, plan_module, trim_parts
from rabbet.builder.preparation import prepare_module
from rabbet.cutter.extract.trimming import trim
from rabbet.inputs.joining import link_members
from rabbet.inputs.loading import start_loading
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.linker import promoted_names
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
    keys = KeyTree(module, options, session, goal="rejoined")
    if not (optimized := keys.find_module()):
        planned = yield from plan_module(module, options, session)
        optimized_parts = yield from optimize_parts(planned, cut_parts(planned, keys, session), session)
        parts = trim_parts(planned, optimized_parts, keys)
        key = session.cache.key("rejoined", *(part.key for part in parts))
        joined = yield from session.cached(key, Task(partial(_rejoin, module.name, parts), "join", module.name))
        optimized = keys.record_module(planned, [KeyedResult(key, joined)])
    return NamedModule(module.name, source_checksums.restore_in_bitcode(optimized.parts[0], optimized.checksum_pairs))


def _rejoin(name: str, parts: Sequence[ReadyPart]) -> bytes:
    trimmed = []
    for part in parts:
        assert part.trimming
        with Context(keep_value_names=False) as context:
            trim(module := context.read_bitcode(part.bitcode), part.trimming)
            trimmed.append(NamedModule(name, module.to_bitcode()))
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(link_members(trimmed, as_text=False))
        for symbol in module.globals():
            if symbol.name.endswith(promoted_names.SUFFIX):
                symbol.name, symbol.linkage = symbol.name.removesuffix(promoted_names.SUFFIX), Linkage.INTERNAL
        return module.to_bitcode()
