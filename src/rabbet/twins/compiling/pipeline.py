"""`Trace.to_ir`: `compile_trace` lists the steps. It runs in a worker."""

from collections.abc import Sequence
from functools import partial

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.inputs.origins import origins_of
from rabbet.inputs.sources import Format, Input
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.rebuilding import Rebuilder
from rabbet.llvm.values import Function, Linkage
from rabbet.system.errors import ModuleError
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import Toolchain
from rabbet.twins.compiling.paths import paths_by_place
from rabbet.twins.compiling.replay import Replay
from rabbet.twins.compiling.source import SourceModule
from rabbet.twins.compiling.ways_back import KEPT_ATTRIBUTES, make_way_back
from rabbet.twins.records import Event
from rabbet.twins.table import Table

_SUBJECT = "the trace"

Recordings = Sequence[Sequence[Event]]


def compile_in_worker(table: Table, recordings: Recordings, name: str, fail_if: str, *, optimize: bool) -> bytes:
    origins = origins_of([Input(_SUBJECT, Format.BITCODE, table.module)])
    call = partial(compile_trace, table, recordings, name, fail_if, optimize)
    with Session(SessionOptions.from_keywords(origins, jobs=1, no_cache=True)) as session:
        return session.wait(Task(call, "compile", _SUBJECT, takes_toolchain=True))


def compile_trace(
    table: Table, recordings: Recordings, name: str, fail_if: str, optimize: bool, toolchain: Toolchain
) -> bytes:
    """Blocks count from the table's first. The first recording has a control point with a location."""
    with Context() as context:
        module, indices = _replayed(SourceModule(table, context), recordings, name, fail_if)
        if optimize:
            module = LibraryBackend(LEVELS["2"]).optimize(module, toolchain)
        # Only now is it known which guards can fail.
        _add_ways_back(module, indices, SourceModule(table, context))
        _check(module)
        return module.to_bitcode()


def _replayed(source: SourceModule, recordings: Recordings, name: str, fail_if: str) -> tuple[Module, dict[str, int]]:
    """Also gives the name of each way back that it declares, with its function's index."""
    if taken := source.module.find_all(filter(None, [name, fail_if])):
        raise ModuleError(f"the program has a symbol '{taken[0].name}' already; choose another name")
    paths, points = paths_by_place(recordings), source.table.points
    index = points[next(iter(paths))[0]][0]
    own = {(points[point][1], at): each for (point, at), each in paths.items() if points[point][0] == index}
    with Rebuilder(source.module) as builder:
        interpreter = source.function(index)
        function = builder.function_like(interpreter, name, builder.type("i32"), [builder.type("ptr")], KEPT_ATTRIBUTES)
        function.linkage, function.section = Linkage.EXTERNAL, ""
        replay = Replay(function, interpreter, source, builder)
        replay.fail_if = builder.declare(fail_if, "i32", "i32") if fail_if else None
        replay.run(own)
    indices = {declared.name: index for index, declared in replay.exits.ways_back.items()}
    source.link_to_program()
    _check(source.module)
    return source.module, indices


def _add_ways_back(module: Module, indices: dict[str, int], source: SourceModule) -> None:
    names = []
    with Rebuilder(source.module) as builder:
        for declared in map(Function, module.find_all(indices)):
            if positions := {call.operand(0).integer for call in declared.calls()}:
                make_way_back(source.function(indices[declared.name]), positions, declared.name, builder)
                names.append(declared.name)
    source.link_to_program()
    module.absorb(source.module)
    for function in module.find_all(names):
        function.make_internal()


def _check(module: Module) -> None:
    if problems := module.problems():
        raise ModuleError(f"internal error (the trace's IR is invalid); please report it:\n{problems[:1000]}")
