"""A build, step by step."""

from rabbet.builder.modules import compile_modules, finish_objects
from rabbet.builder.options import BuildOptions
from rabbet.builder.preparation import prepare_for_lto, prepare_modules
from rabbet.builder.runtimes import check_trace_runtime, trace_support
from rabbet.codegen.backend import Backend
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.linker.program import link_into_object, start_link
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session


def build_program(line: LinkLine, name: str, options: BuildOptions, session: Session) -> Flow[bytes]:
    """The content of the output. `name` is its name in reports."""
    if options.lto:
        line = yield from prepare_for_lto(line, options, session)
    else:
        line = yield from compile_line(line, options, options.backend, session)
    if options.product is Product.OBJECT:
        return link_into_object(line, name, session)
    tracing = yield from trace_support(line, session)
    with start_link(line + tracing, name, options.link, session) as link:
        if joined := (yield from link.join_bitcode(options.level)):
            module = LinkLine.of_modules([joined.module])
            objects = yield from compile_line(module, options, joined.backend, session, line.next_module_number)
            link.replace_bitcode(objects)
        program = link.finish()
    check_trace_runtime(program, line, tracing, options.product)
    return program


def compile_line(
    line: LinkLine, options: BuildOptions, backend: Backend, session: Session, first_number: int = 0
) -> Flow[LinkLine]:
    """The same line, with objects in the place of each source and each file of IR."""
    line = yield from prepare_modules(line, options, session)
    part_options = options.for_parts(backend)
    compiled = yield from compile_modules(line.modules, part_options, session)
    return line.with_code(finish_objects(compiled, part_options, session, first_number))
