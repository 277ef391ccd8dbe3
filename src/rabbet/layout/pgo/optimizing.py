"""Optimizing the modules of one link with LLVM's counters or with their counts, which are refitted after an edit."""

import hashlib
from collections.abc import Sequence
from functools import partial

from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import divide_giants
from rabbet.codegen import processors
from rabbet.inputs.loading import load_modules
from rabbet.inputs.sources import NamedModule
from rabbet.layout.pgo.clang_runs import Optimizer, optimize
from rabbet.layout.pgo.counter_places import survey_counters
from rabbet.layout.pgo.records import indexed_profile, read_records, write_records
from rabbet.layout.pgo.stale_records import Fits, refit, that_have_run
from rabbet.layout.profile import ir_graphs
from rabbet.layout.profile.file import Profile, read_ir_counters
from rabbet.layout.profile.ir_graphs import IrModule
from rabbet.layout.reports import split_report, with_report
from rabbet.layout.stale.graph import Fit
from rabbet.layout.stale.report import Staleness
from rabbet.linker.line import LinkLine
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task
from rabbet.toolchain.tools import Toolchain


def profile_for_optimizer(counted: Sequence[str], modules: Sequence[IrModule], toolchain: Toolchain) -> Profile:
    """From the files that the programs with LLVM's counters have written, and the modules that they were made of."""
    counts = indexed_profile([program for path in counted for program in read_ir_counters(path)], toolchain)
    profile = Profile([], [], counts)
    profile.ir_modules = that_have_run(modules, read_records(counts, toolchain))
    return profile


class GuidedOptimizer:
    """With no counts, it adds counters."""

    def __init__(self, counts: bytes = b"", trained: Sequence[IrModule] = ()) -> None:
        self.instrumented: list[IrModule] = []
        self._counts, self._trained = counts, trained
        self._fits: Fits = {}

    def optimize_line(self, line: LinkLine, options: BuildOptions, session: Session) -> Flow[LinkLine]:
        """This also applies `-march`."""
        optimizer = Optimizer(tuple(options.code_flags), options.march)
        meaning = processors.meaning_of(options.march, session.toolchain)
        loaded = yield from load_modules(line.code_inputs, session, options.clang_flags, options.target.chosen)
        modules = yield from session.gather(divide_giants(module, options, session) for module in loaded)
        settings = ascii((optimizer, meaning, session.toolchain.major)).encode()
        digests = [hashlib.sha256(settings + module.bitcode).hexdigest() for module in modules]
        unchanged = [module for module in self._trained if module.digest in digests]
        self._fits |= {function.key: None for module in unchanged for function in module.functions}
        others = ir_graphs.pack(module for module in self._trained if module.digest not in digests)

        def run(call: "partial[bytes]", module: NamedModule) -> Promise[bytes]:
            task = Task(call, "optimize", module.name, len(module.bitcode), takes_toolchain=True)
            return session.cached_call(task, meaning)

        def surveyed(module: NamedModule, digest: str) -> Flow[bytes]:
            return (yield from run(partial(survey_counters, optimizer, module.bitcode, digest), module))

        def optimized(module: NamedModule, digest: str) -> Flow[NamedModule]:
            counts = self._counts
            if self._trained and all(each.digest != digest for each in unchanged):
                survey = yield from surveyed(module, digest)
                counts = self._take_fits((yield from run(partial(_refitted, counts, others, survey), module)))
            bitcode = yield from run(partial(optimize, optimizer, module.bitcode, counts), module)
            return NamedModule(module.name, bitcode)

        optimizing = session.gather(map(optimized, modules, digests))
        if not self._counts:
            for survey in (yield from session.gather(map(surveyed, modules, digests))):
                self.instrumented += ir_graphs.unpack(survey)
        return line.with_modules((yield from optimizing))

    def staleness(self) -> Staleness:
        """Once all modules have been optimized."""
        weights = {function.key: function.weight for module in self._trained for function in module.functions}
        fits = {key: self._fits.get(key, Fit(lost=weight)) for key, weight in weights.items()}
        return Staleness.of([(key[0], weights[key], fit) for key, fit in fits.items()])

    def _take_fits(self, refitted: bytes) -> bytes:
        listed, counts = split_report(refitted)
        for name, hash_, fit in listed:
            # Of several modules that have a function, the one that has it unchanged counts.
            is_changed = fit and self._fits.get((name, hash_), fit)
            self._fits[name, hash_] = Fit(*fit) if is_changed else None
        return counts


def _refitted(counts: bytes, trained: bytes, survey: bytes, toolchain: Toolchain) -> bytes:
    """The counts, with the fits for a report."""
    old = [function for module in ir_graphs.unpack(trained) for function in module.functions]
    records = read_records(counts, toolchain)
    fitted, fits = refit(old, records, ir_graphs.unpack(survey)[0].functions)
    return with_report([(*key, fit) for key, fit in fits.items()], write_records(fitted, toolchain))
