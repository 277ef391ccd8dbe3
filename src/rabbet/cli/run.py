"""`rabbet run`."""

import os
from collections.abc import Sequence

from rabbet.builder.options import LinkerFlag, Optimize, check_options, linker_flags, source_flags
from rabbet.cache.store import Store
from rabbet.cli.arguments import Parser
from rabbet.cli.building import add_code_options, add_link_options, add_source_options, parse_with_inputs
from rabbet.errors import UsageError
from rabbet.files import STANDARD_STREAM, check_outputs
from rabbet.inputs.sources import Input, open_input
from rabbet.jit.running import Run, run_program
from rabbet.jit.server import Settings
from rabbet.toolchain.discovery import find_toolchain
from rabbet.workers.pool import check_jobs, usable_cpus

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
    for item in items:
        if isinstance(item, LinkerFlag) and not item.text.startswith("-l"):
            parser.error(f"'{item.text}' is for the linker, and only `rabbet build` takes such flags")
    flags = source_flags(options.include_dirs, options.defines, options.std, options.debug)
    chosen = check_options(options.opt_level, options.optimize or "parts", False, False, options.march, flags)
    inputs = [item if isinstance(item, LinkerFlag) else open_input(item) for item in items]
    if options.stats is not None:
        check_outputs([options.stats], [item.path for item in inputs if isinstance(item, Input) and item.path])
        if options.stats == STANDARD_STREAM or (os.path.exists(options.stats) and not os.path.isfile(options.stats)):
            raise UsageError("--stats is rewritten as the program runs, so it must be a regular file")
    inputs += linker_flags((), options.library_dirs, ())
    store = None if options.no_cache else Store.from_environment()
    jobs = check_jobs(options.jobs) or usable_cpus()
    settings = Settings(find_toolchain(), store, chosen.level, jobs, options.perf_map)
    run_program(inputs, Run(chosen, bool(options.optimize), options.eager, options.stats, argv[end + 1 :]), settings)


def _parser() -> Parser:
    parser = Parser("run", "INPUT... [OPTION...] [-- ARG...]", DESCRIPTION, EPILOG)
    parser.add_argument("--eager", action="store_true", help="compile everything before the program starts")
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
