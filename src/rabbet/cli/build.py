"""`rabbet build`."""

from collections.abc import Sequence

import rabbet
from rabbet.builder.options import LinkerFlag, Optimize, unwrap_linker_flags
from rabbet.cli.arguments import Parser
from rabbet.cli.progress import progress_bar
from rabbet.codegen.levels import LEVELS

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
    parser = _parser()
    for argument in argv:
        # argparse would take these for a misspelt `-g` or `-shared`.
        if argument == "-s" or (argument.startswith("-g") and argument != "-g"):
            parser.error(f"unknown option '{argument}'")
    # Inputs and linker flags are left to us, because argparse would lose their order.
    options, rest = parser.parse_known_args(argv)
    inputs = _in_link_order(parser, rest)
    if vars(options).pop("pthread"):
        options.defines.append("_REENTRANT")
        inputs += [] if options.compile_only else [LinkerFlag("-lpthread")]
    if options.scheduler:
        import logging

        # Dask logs tracebacks for what we report as one error.
        logging.disable()
    with progress_bar("compiling") as progress:
        rabbet.build(inputs, **vars(options), progress=progress)


def _parser() -> Parser:
    parser = Parser("build", "INPUT... -o OUT [OPTION...]", DESCRIPTION, EPILOG)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the output; an executable by default")
    parser.add_argument("-c", "--compile-only", action="store_true", help="make one object file")
    parser.add_argument("-shared", "--shared", action="store_true", help="make a shared library")
    parser.add_argument("-L", dest="library_dirs", metavar="DIR", action="append", default=[], help="look for -l here")
    parser.add_argument("-pthread", action="store_true", help="compile and link for POSIX threads")
    parser.add_jobs()
    parser.add_argument("--scheduler", metavar="ADDRESS", help="compile on this Dask cluster, such as tcp://host:8786")

    code = parser.add_argument_group("code")
    code.add_argument("-O", dest="opt_level", choices=LEVELS, default="2", help="optimization level (default: -O2)")
    code.add_argument(
        "--optimize",
        choices=[mode.value for mode in Optimize],
        default="parts",
        help="parts: run LLVM's pipeline on each part, in parallel (the default); whole: on each module, before the "
        "cut; none: only generate code",
    )
    code.add_argument("-march", "--march", metavar="CPU", help="compile every function for this processor, or `native`")

    sources = parser.add_argument_group("C and C++ sources")
    sources.add_argument(
        "-I", dest="include_dirs", metavar="DIR", action="append", default=[], help="look for headers here"
    )
    sources.add_argument(
        "-D", dest="defines", metavar="NAME[=VALUE]", action="append", default=[], help="define a macro"
    )
    sources.add_argument("-std", "--std", metavar="STANDARD", help="the language standard, such as c++20")
    sources.add_argument("-g", dest="debug", action="store_true", help="emit debug info (IR keeps what it has)")

    reports = parser.add_argument_group("cache and reports")
    reports.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    reports.add_argument("--stats", metavar="FILE", help="write JSON: parts, compiled, cached, and more")
    reports.add_argument("--time-trace", metavar="FILE", help="write Chrome trace events, for Perfetto")
    return parser


def _in_link_order(parser: Parser, arguments: Sequence[str]) -> list[str | LinkerFlag]:
    items: list[str | LinkerFlag] = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            items += remaining
        elif argument == "-l":
            items.append(LinkerFlag(f"-l{next(remaining, '') or parser.error('-l needs the name of a library')}"))
        elif argument.startswith(("-l", "-Wl,")):
            items += unwrap_linker_flags(argument)
        elif argument.startswith("-") and argument != "-":
            parser.error(f"unknown option '{argument}'")
        else:
            items.append(argument)
    if all(isinstance(item, LinkerFlag) for item in items):
        parser.error("there are no inputs")
    return items
