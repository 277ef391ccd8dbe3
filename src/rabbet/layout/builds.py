"""A build with an address map, with counters, or with a profile. It extends the steps of `builder/program.py`."""

from rabbet.builder.modules import compile_modules, finish_objects
from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import prepare_for_lto, prepare_modules
from rabbet.builder.program import compile_line
from rabbet.builder.runtimes import check_trace_runtime, runtime, trace_support
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout import pgo
from rabbet.layout.emit.mapped_parts import PartGenerator, with_objects
from rabbet.layout.emit.program_order import ProgramOrder
from rabbet.layout.emit.tasks import DeferringBackend
from rabbet.layout.options import LayoutOptions
from rabbet.layout.order.plan import ProgramPlan
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.linker.program import link_into_object, start_link
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session


def build_with_layout(
    line: LinkLine, name: str, options: BuildOptions, layout: LayoutOptions, session: Session
) -> Flow[tuple[bytes, ProgramPlan | None]]:
    """The content of the output and, with a profile, the planned layout."""
    order = None if layout.profile is None else ProgramOrder(layout.profile, layout.features)
    if order and order.profile.ir_counts:
        # The profile fits only the code that was optimized with these.
        layout = layout._replace(pgo=order.profile.ir_counts)
    if options.lto:
        line = yield from prepare_for_lto(line, options, session)
    else:
        line = yield from _compile_line(line, options, options.backend, layout, order, session)
    if options.product is Product.OBJECT:
        _check_for_code(session)
        return link_into_object(line, name, session), None
    tracing = yield from trace_support(line, session)
    counters = (yield from runtime("counters", session)) if layout.instrument else LinkLine()
    with start_link(line + counters + tracing, name, options.link, session) as link:
        if joined := (yield from link.join_bitcode(options.level)):
            module, number = LinkLine.of_modules([joined.module]), line.next_module_number
            objects = yield from _compile_line(module, options, joined.backend, layout, order, session, number)
            link.replace_bitcode(objects)
        program = link.finish(order.link_flags() if order else None)
    if layout.wants_map:
        _check_for_code(session)
    if order:
        order.check(program)
    check_trace_runtime(program, line, tracing, options.product)
    return program, order.plan if order else None


def _compile_line(
    line: LinkLine,
    options: BuildOptions,
    backend: LibraryBackend,
    layout: LayoutOptions,
    order: ProgramOrder | None,
    session: Session,
    first_number: int = 0,
) -> Flow[LinkLine]:
    """Like the builder's `compile_line`: the same line, with objects in the place of its sources and its IR."""
    if layout.pgo is not None:
        line = yield from pgo.optimize_modules(line, layout.pgo, options, session)
        options = options.after_optimizer()
    if not layout.wants_map:
        return (yield from compile_line(line, options, backend, session, first_number))
    line = yield from prepare_modules(line, options, session)
    # Counters and the assembler that we run expect position-independent code, with its debug info in it.
    backend = backend._replace(is_pic=True, dwo_file="")
    part_options = options.for_parts(DeferringBackend(backend))
    modules = yield from compile_modules(line.modules, part_options, session)
    generator = PartGenerator(backend, part_options.include_dirs, session)
    parts = yield from generator.map_parts(modules, first_number)
    if layout.instrument:
        parts = yield from generator.add_counters(parts)
    elif order:
        parts = yield from order.lay_out(parts, generator, session)
    return line.with_code(finish_objects(with_objects(modules, parts), part_options, session, first_number))


def _check_for_code(session: Session) -> None:
    if not session.statistics.modules:
        raise RabbetError(
            "there is no code to profile: the inputs are native code, or lld has had to compile their bitcode "
            "itself (docs/compiler.md says when); give IR or sources, without -flto"
        )
