"""A build, step by step."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from rabbet.builder.modules import compile_modules, finish_objects
from rabbet.builder.options import BuildOptions, Optimize
from rabbet.builder.preparation import prepare_modules
from rabbet.builder.runtimes import check_trace_runtime, trace_support
from rabbet.codegen.backend import LibraryBackend
from rabbet.linker.driver import Driver
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.linker.program import link_into_object, start_link
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session
from rabbet.toolchain.discovery import Origin
from rabbet.toolchain.tools import Toolchain

if TYPE_CHECKING:
    from rabbet.linker.lto.choosing import ChosenBitcode

CompileStep = Callable[[LinkLine, BuildOptions, LibraryBackend, Session, int], Flow[LinkLine]]


def compile_line(
    line: LinkLine, options: BuildOptions, backend: LibraryBackend, session: Session, first_number: int
) -> Flow[LinkLine]:
    """The same line, with objects in the place of each source and each file of IR.

    The modules get numbers from `first_number` on.
    """
    line = yield from prepare_modules(line, options, session)
    part_options = options.for_parts(backend)
    compiled = yield from compile_modules(line.modules, part_options, session)
    return line.with_code(finish_objects(compiled, part_options, session, first_number))


def build_program(
    line: LinkLine,
    name: str,
    options: BuildOptions,
    session: Session,
    compile_step: CompileStep = compile_line,
    last_flags: Callable[[], LinkLine] = LinkLine,
) -> Flow[bytes]:
    """The content of the output. `name` is its name in reports.

    A job with steps of its own for each part, such as block layout, gives its `compile_step`, and any `last_flags` for
    the link that depend on all that it has compiled.
    """
    _check_linker_can_read(line, options, session.toolchain)
    if options.product is Product.OBJECT:
        return link_into_object((yield from compile_step(line, options, options.backend(), session, 0)), name, session)
    with Driver(line, options.link, session.toolchain) as driver:
        if options.lto:
            # The optimizer waits until lld has resolved the symbols.
            line = yield from prepare_modules(line, options._replace(optimize=Optimize.PARTS), session)
        else:
            line = yield from compile_step(line, options, options.backend(), session, 0)
        tracing = yield from trace_support(line, options.target, session)
        with start_link(line + tracing, name, driver, session) as link:
            if chosen := (yield from link.choose_bitcode(options.level)):
                compiling = _compile_bitcode(chosen, options, compile_step, session, line.next_module_number)
                yield from link.replace_bitcode(chosen, compiling)
            program = link.finish(last_flags())
    check_trace_runtime(program, line, tracing, options.product)
    return program


def _check_linker_can_read(line: LinkLine, options: BuildOptions, toolchain: Toolchain) -> None:
    if not toolchain.has("ld.lld"):
        # With -flto, all inputs become this LLVM's bitcode. Those that came so have chosen it, and get the blame.
        own = [Origin(toolchain.major, item.name) for item in line.code_inputs]
        for origin in (*line.origins(), *own) if options.lto else line.origins_for_linker():
            origin.check_for_linker(toolchain)


def _compile_bitcode(
    chosen: "ChosenBitcode", options: BuildOptions, compile_step: CompileStep, session: Session, number: int
) -> Flow[Sequence[bytes | bytearray]]:
    from rabbet.builder.lto.compiling import compile_apart  # Most links have no bitcode, and no time for these.
    from rabbet.linker.lto.joining import join_bitcode

    backend = options.backend(chosen.backend)
    # Another job's steps, and `-march`, need the whole module.
    may_stay_apart = compile_step is compile_line and not options.march
    part_options = options.for_parts(backend)
    if may_stay_apart and (
        codes := (yield from compile_apart(chosen.inputs, part_options, options.giants, session, number))
    ):
        return codes
    joined = LinkLine.of_modules([(yield from join_bitcode(chosen, session))])
    return [each.code for each in (yield from compile_step(joined, options, backend, session, number)).objects]
