"""A build with an address map, with counters, or with a profile. It extends the steps of `builder/program.py`."""

from functools import partial

from rabbet.builder.modules import compile_modules, finish_objects
from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import prepare_modules
from rabbet.builder.program import build_program, compile_line
from rabbet.builder.runtimes import runtime
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout import pgo
from rabbet.layout.emit.mapped_parts import PartGenerator, with_objects
from rabbet.layout.emit.program_order import ProgramOrder
from rabbet.layout.emit.tasks import DeferringBackend
from rabbet.layout.options import LayoutOptions
from rabbet.layout.order.plan import ProgramPlan
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.toolchain.target import BuildTarget


class LayoutSteps:
    """What one link does about profiles, whoever drives it: `build_program`, or `rabbet-cc`."""

    def __init__(self, layout: LayoutOptions) -> None:
        self.order = None if layout.profile is None else ProgramOrder(layout.profile, layout.features)
        if self.order and self.order.profile.ir_counts:
            # The profile fits only the code that was optimized with these.
            layout = layout._replace(pgo_counts=self.order.profile.ir_counts)
        self._layout, self._runtime = layout, LinkLine()
        self.compile_line = partial(_compile_line, layout, self.order)

    def prepare(self, target: BuildTarget, session: Session) -> Flow[None]:
        if self._layout.instrument or self._layout.pgo_instrument:
            self._runtime = yield from runtime(
                "counters" if self._layout.instrument else "pgo_counters", target, session
            )

    def last_flags(self) -> LinkLine:
        """A runtime pads the sections of counters to whole pages, so it must come behind even what LTO generates."""
        return self.order.link_flags() if self.order else self._runtime


def build_with_layout(
    line: LinkLine, name: str, options: BuildOptions, layout: LayoutOptions, session: Session
) -> Flow[tuple[bytes, ProgramPlan | None]]:
    """The content of the output and, with a profile, the planned layout."""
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
    if steps.order:
        steps.order.check(program)
    return program, steps.order.plan if steps.order else None


def _compile_line(
    layout: LayoutOptions,
    order: ProgramOrder | None,
    line: LinkLine,
    options: BuildOptions,
    backend: LibraryBackend,
    session: Session,
    first_number: int,
) -> Flow[LinkLine]:
    """Like the builder's `compile_line`: the same line, with objects in the place of its sources and its IR."""
    if layout.pgo_counts or layout.pgo_instrument:
        line = yield from pgo.optimize_modules(line, layout.pgo_counts, options, session)
        options = options.after_optimizer()
    if not layout.wants_map:
        return (yield from compile_line(line, options, backend, session, first_number))
    line = yield from prepare_modules(line, options, session)
    # Counters and the assembler that we run expect position-independent code, with its debug info in it.
    backend = backend._replace(is_pic=True, dwo_file="")
    part_options = options.for_parts(DeferringBackend(backend))._replace(hides_lines=False)
    modules = yield from compile_modules(line.modules, part_options, session)
    generator = PartGenerator(backend, part_options.include_dirs, session)
    parts = yield from generator.map_parts(modules, first_number)
    if layout.instrument:
        parts = yield from generator.add_counters(parts)
    elif order:
        parts = yield from order.lay_out(parts, generator, session)
    return line.with_code(finish_objects(with_objects(modules, parts), part_options, session, first_number))
