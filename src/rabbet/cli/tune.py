"""`rabbet tune`."""

from collections.abc import Sequence

from rabbet.api.build import run_tune
from rabbet.builder.options import Optimize
from rabbet.cli import option_groups as groups
from rabbet.cli.arguments import Parser
from rabbet.cli.progress import progress_bar
from rabbet.cli.tables import changes, table

DESCRIPTION = """\
Optimize a program with LLVM's profile-guided optimization, and then lay its basic blocks out by a second profile.
Inputs are as for `rabbet build`. The training command runs four times: with the plain build, to count twice, and with
the result. Then the builds take turns at it, until the gain can be told from noise.\
"""

EPILOG = """\
examples:
  rabbet tune lua.bc -o lua --train '{} tests.lua' --save-profile lua.profile
  rabbet build lua.bc -o lua --profile lua.profile      the same program again, without training
  rabbet tune -flto lua.o liblua.a -lm -o lua --train '{} tests.lua'      in place of a link by rabbet-cc -flto\
"""


def run(argv: Sequence[str]) -> None:
    options, inputs = groups.parse_with_inputs(new_parser(), argv)
    with progress_bar("tuning") as progress:
        result = run_tune(inputs, **vars(options), progress=progress, may_fork=True)
    assert result.profile.times
    print(table(result.profile.times.rows()), end="\n\n")
    print(changes({"taken branches *": result.taken_branches, "pages of code that ran *": result.hot_pages}))
    print("* by the profile, and for the layout alone")


def new_parser() -> Parser:
    parser = Parser("tune", "INPUT... -o OUT --train 'COMMAND {}' [OPTION...]", DESCRIPTION, EPILOG)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="the output; an executable by default")
    parser.add_argument("--train", metavar="COMMAND", required=True, help="for the shell; {} is the program")
    parser.add_argument("--save-profile", metavar="FILE", help="keep both kinds of counts, for `build --profile`")
    parser.add_argument(
        "--measure", metavar="SECONDS", type=float, default=60, help="the most to spend on those turns (default: 60)"
    )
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
