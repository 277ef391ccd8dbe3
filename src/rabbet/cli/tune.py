"""`rabbet tune`."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rabbet.api.build import run_tune, run_tune_build
from rabbet.builder.options import Optimize
from rabbet.cli import option_groups as groups
from rabbet.cli.arguments import Parser
from rabbet.cli.progress import progress_bar
from rabbet.cli.tables import changes, table
from rabbet.system.demangling import printable
from rabbet.system.files import check_outputs

if TYPE_CHECKING:
    from rabbet.layout.tuning import TuneResult

DESCRIPTION = """\
Optimize a program with LLVM's profile-guided optimization, and then lay its basic blocks out by a second profile.
Inputs are as for `rabbet build`. The training command runs four times: with the plain build, to count twice, and with
the result. Then the builds take turns at it, until the gain can be told from noise.\
"""

OWN_BUILD = """\
Tune the programs and libraries that your own build links with `rabbet-cc -flto`. The build runs five times, and leaves
them tuned. `rabbet tune --help` has the form that takes inputs.\
"""

CARGO = """\
Tune a Rust program. `cargo rabbet build --release` runs five times, and leaves it tuned. cargo's profile needs
`lto = "fat"`.\
"""

CARGO_EPILOG = """\
examples:
  cargo rabbet tune --train '{} input' --save-profile app.profile --bin app
  RABBET_USE_PROFILE=app.profile cargo rabbet build --release      the same program again, without training\
"""

EPILOG = """\
examples:
  rabbet tune lua.bc -o lua --train '{} tests.lua' --save-profile lua.profile
  rabbet build lua.bc -o lua --profile lua.profile      the same program again, without training
  rabbet tune -flto lua.o liblua.a -lm -o lua --train '{} tests.lua'      in place of a link by rabbet-cc -flto
  rabbet tune --build 'make -B' --train './app input' --save-profile app.profile      through your own build
  RABBET_USE_PROFILE=$PWD/app.profile make      which then applies the profile\
"""


def run(argv: Sequence[str]) -> None:
    if any(argument.partition("=")[0] == "--build" for argument in argv):
        result = run_tune_build(**vars(_parser_for_a_build().parse_args(argv)))
        print(f"tuned: {', '.join(map(printable, result.profile.programs))}\n")
    else:
        options, inputs = groups.parse_with_inputs(new_parser(), argv)
        with progress_bar("tuning") as progress:
            result = run_tune(inputs, **vars(options), progress=progress, may_fork=True)
    _report(result)


def run_for_cargo(argv: Sequence[str], own_path: str) -> None:
    from rabbet.adapters.cargo.tuning import tune_with_cargo
    from rabbet.layout.training import Training

    parser = Parser("tune", "--train 'COMMAND {}' [OPTION...] [cargo build's own arguments]", CARGO, CARGO_EPILOG)
    parser.prog = f"cargo {parser.prog}"
    _add_training_options(parser, "for the shell; {} is the program", "RABBET_USE_PROFILE")
    options, arguments = parser.parse_known_args(argv)
    check_outputs(profiles := [] if options.save_profile is None else [options.save_profile], [])
    result = tune_with_cargo(arguments, Training.from_keywords(**vars(options)), own_path)
    for path in profiles:
        result.profile.save(path)
    print(f"tuned: {printable(os.path.relpath(result.output))}\n")
    _report(result)


def _report(result: "TuneResult") -> None:
    assert result.profile.times
    print(table(result.profile.times.rows()), end="\n\n")
    print(changes({"taken branches *": result.taken_branches, "pages of code that ran *": result.hot_pages}))
    print("* by the profile, and for the layout alone")


def _parser_for_a_build() -> Parser:
    parser = Parser("tune", "--build 'COMMAND' --train 'COMMAND' [OPTION...]", OWN_BUILD, EPILOG)
    parser.add_argument("--build", metavar="COMMAND", required=True, help="for the shell; it must link anew each time")
    _add_training_options(parser, "for the shell", "RABBET_USE_PROFILE")
    return parser


def _add_training_options(parser: Parser, train: str, user_of_profile: str) -> None:
    parser.add_argument("--train", metavar="COMMAND", required=True, help=train)
    parser.add_argument("--save-profile", metavar="FILE", help=f"keep both kinds of counts, for {user_of_profile}")
    parser.add_argument(
        "--measure", metavar="SECONDS", type=float, default=60, help="the most to spend on measuring (default: 60)"
    )


def new_parser() -> Parser:
    parser = Parser("tune", "INPUT... -o OUT --train 'COMMAND {}' [OPTION...]", DESCRIPTION, EPILOG)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the output; an executable by default")
    _add_training_options(parser, "for the shell; {} is the program", "`build --profile`")
    parser.add_argument("-shared", "--shared", action="store_true", help="make a shared library")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="generate code on this Dask cluster")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    groups.add_link_options(parser)
    groups.add_runtime_options(parser)
    modes = [mode.value for mode in Optimize]
    code = groups.add_code_options(parser)
    groups.add_lto_option(code)
    groups.add_division_option(code)
    code.add_argument("--optimize", choices=modes, default="parts", help="none: only lay out")
    groups.add_layout_options(parser.add_argument_group("layout"))
    groups.add_source_options(parser)
    groups.add_target_options(parser)
    return parser
