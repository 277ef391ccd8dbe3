"""The steps that take all the sides at once, and the jobs of `MergedModule` that are made of them.

The private functions are what their workers do.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple, Self

from rabbet.codegen.levels import Level, level_named
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import MERGED_MARK, Input, NamedModule
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import disassemble, read_module
from rabbet.llvm.target import effective_triple
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.analysis.report import NOTHING_DONE, Report
from rabbet.offload.merged.compatibility import check_match
from rabbet.offload.merged.format import Side, decode, encode, side_of, sides_of
from rabbet.offload.platforms.embedded_binaries import discard_binaries
from rabbet.offload.transform.launch_checks import add_checks, compile_checks
from rabbet.offload.transform.pipeline import optimize_launches, optimize_side
from rabbet.system.errors import ModuleError, UsageError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task

Contents = tuple[list[Side], dict[str, list[int]]]
"""A merged module's sides, and for each symbol the numbers of the sides that it is on."""


class LaunchOptions(NamedTuple):
    """The options of the optimizer across launches."""

    level: Level
    whole_program: bool
    clone_budget: int
    """How many instructions clones may add."""

    @classmethod
    def from_keywords(cls, *, opt_level: int | str, whole_program: bool, clone_budget: int, **_: object) -> Self:
        level = level_named(opt_level)
        if not isinstance(clone_budget, int) or clone_budget < 0:
            raise UsageError(f"the budget for clones must be a number of instructions, not {clone_budget!r}")
        return cls(level, bool(whole_program), clone_budget)


def merge_inputs(inputs: Sequence[Input], session: Session) -> Flow[bytes]:
    """`rabbet offload merge`."""
    sides = yield from load_modules(inputs, session)
    yield from check_sides(sides, session)
    return (yield from merge_sides(sides, sides[0].name, session))


def optimize_merged(merged: NamedModule, options: LaunchOptions, session: Session) -> Flow[tuple[bytes, Report]]:
    """`rabbet offload optimize`."""
    sides = yield from split_sides(merged, session)
    sides, report = yield from optimize_together(sides, ExternalUses(options.whole_program), options, session)
    sides = yield from optimize_apart(sides, options.level, session)
    return (yield from merge_sides(sides, merged.name, session)), report


def split_merged(merged: NamedModule, session: Session, *, emit_text: bool) -> Flow[list[bytes]]:
    """`rabbet offload split`."""
    sides = yield from split_sides(merged, session)
    if emit_text:
        return (yield from session.gather(print_module(side._replace(name=merged.name), session) for side in sides))
    return [side.bitcode for side in sides]


def check_sides(sides: Sequence[NamedModule], session: Session) -> Promise[None]:
    return session.run(Task(partial(_check, sides), "check", sides[0].name))


def merge_sides(sides: Sequence[NamedModule], name: str, session: Session) -> Promise[bytes]:
    """`name` is for errors."""
    return session.run(Task(partial(_merge, sides), "merge", name))


def split_sides(merged: NamedModule, session: Session) -> Flow[list[NamedModule]]:
    bitcodes = yield from session.run(Task(partial(_split, merged.bitcode), "split", merged.name))
    names = ["host", *(f"device {number}" for number in range(1, len(bitcodes)))]
    return [NamedModule(f"{merged.name} ({name})", bitcode) for name, bitcode in zip(names, bitcodes, strict=True)]


def read_contents(merged: NamedModule, session: Session) -> Promise[Contents]:
    return session.run(Task(partial(_contents_of, merged.bitcode), "read", merged.name))


def print_module(module: NamedModule, session: Session) -> Flow[bytes]:
    text = yield from session.run(Task(partial(disassemble, module.bitcode), "print", module.name))
    return text.encode("utf-8", "surrogateescape")


def optimize_together(
    sides: Sequence[NamedModule], external: ExternalUses, options: LaunchOptions, session: Session
) -> Flow[tuple[list[NamedModule], Report]]:
    """Optimize across the launches. At -O0 this does nothing."""
    if options.level.name == "0":
        return list(sides), NOTHING_DONE
    call = partial(_optimize_together, sides, external, options.clone_budget)
    (host, *devices), report, triple = yield from session.run(Task(call, "optimize", sides[0].name))
    if any(launch.fast_version for launch in report.launches):
        compiling = Task(partial(compile_checks, triple), "prepare", "the launches' check", takes_toolchain=True)
        joining = partial(add_checks, host.bitcode, (yield from session.cached_call(compiling)))
        host = host._replace(bitcode=(yield from session.run(Task(joining, "link", host.name))))
    return [host, *devices], report


def optimize_apart(sides: Sequence[NamedModule], level: Level, session: Session) -> Flow[list[NamedModule]]:
    """Run LLVM's pipeline on each side."""
    tasks = (Task(partial(optimize_side, bitcode, level), "optimize", name, len(bitcode)) for name, bitcode in sides)
    bitcodes = yield from session.gather(tasks)
    return [side._replace(bitcode=bitcode) for side, bitcode in zip(sides, bitcodes, strict=True)]


def _check(sides: Sequence[NamedModule]) -> None:
    with _opened(sides) as modules:
        check_match([side.name for side in sides], modules)


def _merge(sides: Sequence[NamedModule]) -> bytes:
    with _opened(sides) as modules:
        return encode(modules)


def _split(merged: bytes) -> list[bytes]:
    with Context() as context:
        return decode(read_module(context, merged))


def _contents_of(merged: bytes) -> Contents:
    with Context() as context:
        module = read_module(context, merged)
        sides = sides_of(module)
        symbols = {symbol.name: [side_of(symbol.name)] for symbol in module.globals() if symbol.name}
        del symbols[MERGED_MARK]
        for name in {name for side in sides for name in side.intrinsics.values()}:
            symbols[name] = [number for number, side in enumerate(sides) if name in side.intrinsics.values()]
        return sides, symbols


def _optimize_together(
    sides: Sequence[NamedModule], external: ExternalUses, budget: int
) -> tuple[list[NamedModule], Report, str]:
    """Also returns the host's triple."""
    with _opened(sides) as modules:
        for module in modules:
            module.triple = effective_triple(module)
        report = optimize_launches(modules[0], modules[1:], external, budget)
        discard_binaries(modules[0])
        done = [side._replace(bitcode=module.to_bitcode()) for side, module in zip(sides, modules, strict=True)]
        return done, report, modules[0].triple


@contextmanager
def _opened(sides: Sequence[NamedModule]) -> Iterator[list[Module]]:
    """Read each into a context of its own, where its types keep their names."""
    with ExitStack() as stack:
        modules = []
        for name, bitcode in sides:
            try:
                modules.append(read_module(stack.enter_context(Context()), bitcode))
            except ModuleError as error:
                raise error.in_file(name) from None
        yield modules
