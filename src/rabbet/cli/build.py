"""`rabbet build`."""

from collections.abc import Sequence

from rabbet.api.build import run_build
from rabbet.builder.options import Optimize
from rabbet.cli import option_groups as groups
from rabbet.cli.arguments import Parser
from rabbet.cli.progress import progress_bar

DESCRIPTION = """\
Cut each module into parts, optimize and compile in parallel those that the cache does not have, and link.

inputs, which are linked in the order given:
  INPUT                     bitcode, IR text, an object, an archive or a shared library, known by its
                            content; or a C or C++ source, known by its suffix. - is standard input,
                            and @FILE holds more arguments
  -l LIB                    a library; libm and the C++ runtime are added when they are needed
  -Wl,ARG[,ARG...]          arguments for lld\
"""

EPILOG = """\
examples:
  rabbet build app.bc -o app --optimize none      optimized IR: only generate code, as llc does
  rabbet build src/*.c -I include -g -o app -lz   from sources
  rabbet build lib.ll -shared -o libx.so -Wl,-soname,libx.so\
"""


def run(argv: Sequence[str]) -> None:
    options, inputs = groups.parse_with_inputs(new_parser(), argv)
    with progress_bar("compiling") as progress:
        run_build(inputs, **vars(options), progress=progress, may_fork=True)


def new_parser() -> Parser:
    parser = Parser("build", "INPUT... -o OUT [OPTION...]", DESCRIPTION, EPILOG)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the output; an executable by default")
    parser.add_argument("-c", "--compile-only", action="store_true", help="make one object file")
    parser.add_argument("-shared", "--shared", action="store_true", help="make a shared library")
    groups.add_link_options(parser)
    groups.add_runtime_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="compile on this Dask cluster, such as tcp://host:8786")

    code = groups.add_code_options(parser)
    groups.add_lto_option(code)
    groups.add_division_option(code)
    code.add_argument(
        "--optimize",
        choices=[mode.value for mode in Optimize],
        default="parts",
        help="parts: run LLVM's pipeline on each part, in parallel (the default); whole: on each module, before the "
        "cut; none: only generate code",
    )
    groups.add_source_options(parser)
    groups.add_target_options(parser)

    layout = parser.add_argument_group("profiles (see also `rabbet tune`)")
    layout.add_argument("--instrument", action="store_true", help="count; each run adds to $RABBET_PROFILE")
    layout.add_argument("--address-map", action="store_true", help="add the map that `rabbet profile import` needs")
    layout.add_argument("--profile", metavar="FILE", help="lay blocks and functions out by this profile")
    groups.add_layout_options(layout)

    reports = parser.add_argument_group("cache and reports")
    reports.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    reports.add_argument("--stats", metavar="FILE", help="write JSON: parts, compiled, cached, and more")
    reports.add_argument("--time-trace", metavar="FILE", help="write Chrome trace events, for Perfetto")
    return parser
