"""`rabbet run`."""

import os
from collections.abc import Sequence

from rabbet import arch
from rabbet.builder.options import BuildOptions, Optimize
from rabbet.cli.arguments import Parser
from rabbet.cli.option_groups import add_code_options, add_link_options, add_source_options, parse_with_inputs
from rabbet.jit.program.driver import Run, run_program
from rabbet.jit.protocol.settings import JitSettings
from rabbet.linker.line import LinkLine
from rabbet.system.arguments import as_texts
from rabbet.system.errors import UsageError
from rabbet.system.files import STANDARD_STREAM, check_outputs
from rabbet.tasks.session import SessionOptions

DESCRIPTION = """\
Run a program as if it had been built, compiling each function when it is first called.

inputs, which are linked in the order given:
  INPUT                     as for `rabbet build`: IR, a C or C++ source, an object, an archive or a library
  -l LIB                    a library; libm and the C++ runtime are added when they are needed
  -- ARG...                 the program's arguments\
"""

EPILOG = """\
examples:
  rabbet run lua.bc -- -e 'print(1)'
  rabbet run main.c util.ll -lz -- input.txt
  gdb --args rabbet run app.c -g\
"""


def run(argv: Sequence[str]) -> None:
    end = argv.index("--") if "--" in argv else len(argv)
    parser = _parser()
    options, items = parse_with_inputs(parser, argv[:end])
    if not options.eager:
        arch.host()  # Refuses another host.
    line = LinkLine.from_keywords(items)
    if other := next((flag for flag in line.flags if not flag.startswith("-l")), None):
        parser.error(f"'{other}' is for the linker, and only `rabbet build` takes such flags")
    optimizes_ir, options.optimize = bool(options.optimize), options.optimize or "parts"
    chosen = BuildOptions.from_keywords(**vars(options))
    if options.stats is not None:
        check_outputs([options.stats], line.paths)
        if options.stats == STANDARD_STREAM or (os.path.exists(options.stats) and not os.path.isfile(options.stats)):
            raise UsageError("--stats is rewritten as the program runs, so it must be a regular file")
    line += LinkLine.of_flags(f"-L{directory}" for directory in as_texts("library_dirs", options.library_dirs))
    session = SessionOptions.from_keywords(line.origins(), **vars(options))
    settings = JitSettings.of(session, chosen.level, perf_map=options.perf_map, tiers=not options.no_tiers)
    run_program(line, Run(chosen, optimizes_ir, options.eager, options.stats, argv[end + 1 :]), settings)


def _parser() -> Parser:
    parser = Parser("run", "INPUT... [OPTION...] [-- ARG...]", DESCRIPTION, EPILOG)
    parser.add_argument("--eager", action="store_true", help="compile everything before the program starts")
    parser.add_argument("--no-tiers", action="store_true", help="optimize each function at its first call")
    add_link_options(parser)
    add_code_options(parser).add_argument(
        "--optimize",
        choices=[mode.value for mode in Optimize],
        help="as for `rabbet build` (default: none for IR, and parts for sources)",
    )
    add_source_options(parser)
    reports = parser.add_argument_group("cache and reports")
    reports.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    reports.add_argument("--stats", metavar="FILE", help="write JSON: parts, compiled, cached, recompiled, fallbacks")
    reports.add_argument("--perf-map", action="store_true", help="tell perf the names of compiled functions")
    return parser
