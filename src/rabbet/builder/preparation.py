"""From inputs to the modules that are cut: the front end, `-march`, the optimizer, and giant functions.

Each module is optimized alone, as a compiler would. Optimizing them as one, as LTO does, changes programs: it
runs a constructor ahead of another file's, and inlines past interposition and the linker's `--wrap`.
"""

from functools import partial

from rabbet.builder.options import BuildOptions, Optimize
from rabbet.codegen import processors
from rabbet.codegen.levels import LEVELS
from rabbet.codegen.tasks import optimize_module
from rabbet.cutter.giants.step import divide_giant_functions
from rabbet.cutter.promoted_names import MOST_MODULES
from rabbet.inputs.loading import start_loading
from rabbet.inputs.sources import Format, Input, NamedModule
from rabbet.linker.line import LinkLine
from rabbet.system.errors import UsageError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


def prepare_modules(line: LinkLine, options: BuildOptions, session: Session) -> Flow[LinkLine]:
    """The same line, with a module that is ready to be cut in the place of each source and each file of IR."""
    if len(line.items) >= MOST_MODULES:
        raise UsageError(f"there are {MOST_MODULES:,} inputs or more; put some in archives")

    def prepare(item: Input, loading: Promise[NamedModule]) -> Flow[NamedModule]:
        module = yield from prepare_module(item, loading, options, session)
        return (yield from divide_giants(module, options, session))

    loadings = start_loading(line.code_inputs, session, options.clang_flags, options.target.chosen)
    return line.with_modules((yield from session.gather(map(prepare, line.code_inputs, loadings))))


def divide_giants(module: NamedModule, options: BuildOptions, session: Session) -> Flow[NamedModule]:
    if options.giants is None:
        return module
    will_optimize = options.optimize is not Optimize.NONE
    bitcode = yield from divide_giant_functions(*module, session, will_optimize=will_optimize, limits=options.giants)
    return NamedModule(module.name, bitcode)


def prepare_module(
    item: Input, loading: Promise[NamedModule], options: BuildOptions, session: Session
) -> Flow[NamedModule]:
    name, bitcode = yield from loading
    is_source = item.format is Format.SOURCE
    if options.march and not is_source:
        # This stays off the cluster, where `native` has another meaning.
        task = Task(
            partial(processors.retarget, options.march, bitcode), "retarget", name, len(bitcode), takes_toolchain=True
        )
        bitcode = yield from session.cached_call(task, processors.meaning_of(options.march, session.toolchain))
    # Even unoptimized, a source needs its `always_inline` calls inlined and its coroutines lowered.
    if options.optimize is Optimize.WHOLE or (options.optimize is Optimize.NONE and is_source):
        backend = (
            options.backend() if options.optimize is Optimize.WHOLE else options.backend()._replace(level=LEVELS["0"])
        )
        call = partial(optimize_module, backend, bitcode)
        task = Task(call, "optimize", name, len(bitcode), takes_toolchain=True, may_run_remotely=True)
        bitcode = yield from session.cached_call(task)
    return NamedModule(name, bitcode)
