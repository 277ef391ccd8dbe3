"""A build with an address map, with counters, or with a profile. It extends the steps of `builder/program.py`."""

from rabbet.builder.modules import compile_modules, finish_objects
from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import prepare_modules
from rabbet.builder.program import build_program, compile_line
from rabbet.builder.runtimes import runtime
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.emit.mapped_parts import MappedPart, PartGenerator, with_objects
from rabbet.layout.emit.program_order import ProgramOrder
from rabbet.layout.emit.tasks import DeferringBackend
from rabbet.layout.options import LayoutOptions
from rabbet.layout.pgo.optimizing import GuidedOptimizer
from rabbet.layout.prefetch.parts import Prefetcher
from rabbet.layout.profile.ir_graphs import IrModule
from rabbet.layout.profile_in_use import ProfileInUse
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.toolchain.target import BuildTarget


class LayoutSteps:
    """What one link does about profiles, whoever drives it: `build_program`, `rabbet-cc` or `cargo rabbet`."""

    def __init__(self, layout: LayoutOptions, name_of_profile: str = "the profile") -> None:
        self._layout, self._runtime = layout, LinkLine()
        self._in_use = None if layout.profile is None else ProfileInUse(layout.profile, name_of_profile)
        profile = self._in_use and self._in_use.profile
        # A profile fits only the code that was optimized with its counts.
        counts, trained = (profile.ir_counts, profile.ir_modules) if profile else (layout.pgo_counts, [])
        self._optimizer = GuidedOptimizer(counts, trained) if counts or layout.pgo_instrument else None
        self.order = ProgramOrder(layout.features)
        self._prefetcher = Prefetcher(profile.misses) if profile and profile.misses else None

    @property
    def instrumented(self) -> list[IrModule]:
        """The modules that have got LLVM's counters."""
        return self._optimizer.instrumented if self._optimizer else []

    def prepare(self, target: BuildTarget, session: Session) -> Flow[None]:
        if self._layout.instrument or self._layout.pgo_instrument:
            self._runtime = yield from runtime(
                "counters" if self._layout.instrument else "pgo_counters", target, session
            )

    def compile_line(
        self, line: LinkLine, options: BuildOptions, backend: LibraryBackend, session: Session, first_number: int
    ) -> Flow[LinkLine]:
        """Like the builder's `compile_line`: the same line, with objects in the place of its sources and its IR."""
        if self._optimizer:
            line = yield from self._optimizer.optimize_line(line, options, session)
            options = options.after_optimizer()
        if not self._layout.wants_map:
            return (yield from compile_line(line, options, backend, session, first_number))
        line = yield from prepare_modules(line, options, session)
        # Counters and the assembler that we run expect position-independent code, with its debug info in it.
        backend = backend._replace(is_pic=True, dwo_file="")
        part_options = options.for_parts(DeferringBackend(backend))._replace(hides_lines=False)
        modules = yield from compile_modules(line.modules, part_options, session)
        generator = PartGenerator(backend, part_options.include_dirs, session)
        parts = yield from generator.map_parts(modules, first_number)
        if self._layout.instrument:
            parts = yield from generator.add_counters(parts)
        elif self._in_use:
            parts = yield from self._apply(self._in_use, parts, generator, session)
        return line.with_code(finish_objects(with_objects(modules, parts), part_options, session, first_number))

    def last_flags(self) -> LinkLine:
        """A runtime pads the sections of counters to whole pages, so it must come behind even what LTO generates."""
        return self.order.link_flags() if self._in_use else self._runtime

    def check(self, linked: bytes) -> None:
        """Refuse a profile that does not fit the program, and warn of whatever has not gone as planned."""
        if self._in_use:
            self._in_use.check(self._optimizer.staleness() if self._optimizer else None)
            self.order.check(linked)
            if self._prefetcher and (message := self._prefetcher.disappointment()):
                warn(f"{self._in_use.name}: {message}")

    def _apply(
        self, profile: ProfileInUse, parts: list[MappedPart], generator: PartGenerator, session: Session
    ) -> Flow[list[MappedPart]]:
        counts = profile.counts_for(parts)
        if self._prefetcher:
            parts = yield from self._prefetcher.prefetch(parts, generator, session)
            counts = ProfileInUse.carried_over(counts, parts)
        return (yield from self.order.lay_out(parts, counts, generator, session))


def build_with_layout(
    line: LinkLine, name: str, options: BuildOptions, layout: LayoutOptions, session: Session
) -> Flow[tuple[bytes, LayoutSteps]]:
    """The content of the output, and what the steps have found."""
    steps = LayoutSteps(layout)
    yield from steps.prepare(options.target, session)
    if layout.wants_map and options.product is not Product.OBJECT:
        # perf knows a program by it, and not every clang asks for one.
        line = LinkLine.of_flags(["--build-id"]) + line
    program = yield from build_program(line, name, options, session, steps.compile_line, steps.last_flags)
    if layout.wants_map and not session.statistics.modules:
        raise RabbetError(
            "there is no code to profile: the inputs are native code, or lld has had to compile their bitcode "
            "itself (docs/compiler.md says when); give IR or sources, without -flto"
        )
    steps.check(program)
    return program, steps
