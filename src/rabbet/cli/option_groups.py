"""The arguments that all commands which compile and link a program share."""

import argparse
from collections.abc import Sequence

from rabbet.cli.arguments import Parser
from rabbet.codegen.levels import LEVELS
from rabbet.linker.line import LinkerFlag, unwrap_linker_flags


def add_link_options(parser: Parser) -> None:
    parser.add_argument("-L", dest="library_dirs", metavar="DIR", action="append", default=[], help="look for -l here")
    parser.add_argument("-pthread", action="store_true", help="compile and link for POSIX threads")
    parser.add_jobs()


def add_runtime_options(parser: Parser) -> None:
    parser.add_argument("-static", action="store_true", help="link no shared library")
    parser.add_argument("-nostartfiles", action="store_true", help="the program has its own `_start`")
    parser.add_argument("-nostdlib", action="store_true", help="link neither start files nor the system's libraries")


def add_lto_option(group: "argparse._ArgumentGroup") -> None:
    spellings = "-flto", "-flto=full", "-flto=thin"
    group.add_argument(spellings[0], dest="lto", action="store_true", help="join all bitcode, as rabbet-cc -flto does")
    group.add_argument(*spellings[1:], dest="lto", action="store_true", help=argparse.SUPPRESS)


def add_division_option(group: "argparse._ArgumentGroup") -> None:
    group.add_argument(
        "--no-divide-functions", dest="divide_functions", action="store_false", help="leave giant functions whole"
    )


def add_layout_options(group: "argparse._ArgumentGroup") -> None:
    group.add_argument("--interleave", action="store_true", help="let other functions lie between a large one's blocks")
    group.add_argument(
        "--no-clone-paths", dest="clone_paths", action="store_false", help="copy no block to save a jump"
    )


def add_code_options(parser: Parser) -> "argparse._ArgumentGroup":
    code = parser.add_argument_group("code")
    code.add_argument("-O", dest="opt_level", choices=LEVELS, default="2", help="optimization level (default: -O2)")
    code.add_argument("-march", "--march", metavar="CPU", help="compile every function for this processor, or `native`")
    return code


def add_target_options(parser: Parser) -> None:
    machine = parser.add_argument_group("another machine")
    machine.add_argument(
        "--target", "-target", metavar="TRIPLE", help="such as aarch64-linux-gnu (default: the IR's, or this machine)"
    )
    machine.add_argument("--sysroot", metavar="DIR", help="holds its headers and libraries")


def add_source_options(parser: Parser) -> None:
    sources = parser.add_argument_group("C and C++ sources")
    sources.add_argument(
        "-I", dest="include_dirs", metavar="DIR", action="append", default=[], help="look for headers here"
    )
    sources.add_argument(
        "-D", dest="defines", metavar="NAME[=VALUE]", action="append", default=[], help="define a macro"
    )
    sources.add_argument("-std", "--std", metavar="STANDARD", help="the language standard, such as c++20")
    sources.add_argument("-g", dest="debug", action="store_true", help="emit debug info (IR keeps what it has)")


def parse_with_inputs(parser: Parser, argv: Sequence[str]) -> tuple[argparse.Namespace, list[str | LinkerFlag]]:
    for argument in argv:
        # argparse would take these for a misspelt `-g` or `-shared`.
        if argument == "-s" or (argument.startswith("-g") and argument != "-g"):
            parser.error(f"unknown option '{argument}'")
    # Inputs and linker flags are left to us, because argparse would lose their order.
    options, rest = parser.parse_known_args(argv)
    inputs = _in_link_order(parser, rest)
    if vars(options).pop("pthread"):
        options.defines.append("_REENTRANT")
        inputs += [] if vars(options).get("compile_only") else [LinkerFlag("-lpthread")]
    if vars(options).get("scheduler"):
        import logging

        # Dask logs tracebacks for what we report as one error.
        logging.disable()
    return options, inputs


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
            hint = " (the program's go after --)" if parser.prog.endswith("run") else ""
            parser.error(f"unknown option '{argument}'{hint}")
        else:
            items.append(argument)
    if all(isinstance(item, LinkerFlag) for item in items):
        parser.error("there are no inputs")
    return items
