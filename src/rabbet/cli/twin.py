"""`rabbet twin`."""

from collections.abc import Sequence

from rabbet.api.twin import run_clone, run_twin
from rabbet.cli.arguments import INPUT_HELP, Parser
from rabbet.cli.option_groups import add_source_options, add_target_options
from rabbet.system.errors import warn
from rabbet.system.files import check_outputs, write_file

DESCRIPTION = """\
Give each function a traced version, which records every block, and control points at which a running frame changes
between the two. IR is twinned as it is, so optimize it first; a source is optimized with -O2.\
"""

EPILOG = """\
examples:
  rabbet twin lua.bc -o twin.bc && rabbet build twin.bc -o lua --optimize none
  RABBET_TRACE=lua.trace RABBET_TRACE_START=1 ./lua script.lua      trace from the start
  RABBET_TRACE=lua.trace RABBET_TRACE_SIGNAL=USR1 ./lua server.lua  each `kill -USR1` toggles
  rabbet trace lua.trace\
"""


def run(argv: Sequence[str]) -> None:
    parser = _parser()
    options = {name: value for name, value in vars(parser.parse_args(argv)).items() if _is_given(value)}
    source, output = options.pop("input"), options.pop("output")
    check_outputs([output, *filter(None, [options.get("table"), options.get("stats")])], [source])
    as_text = options.pop("emit_text", output.endswith(".ll"))
    if options.pop("clone_only", False):
        if options.keys() - {"prefix", "include_dirs", "defines", "std", "debug", "target", "sysroot"}:
            parser.error("--clone-only goes only with --prefix, -S and the options for sources")
        write_file(output, run_clone(source, **options, emit_text=as_text, may_fork=True))
    else:
        if options.pop("prefix", None):
            warn("--prefix names only the clones of --clone-only; a twin's two versions keep their function's name")
        write_file(output, run_twin(source, **options, emit_text=as_text, may_fork=True))


def _is_given(value: object) -> bool:
    return value is not None and value is not False and value != []


def _parser() -> Parser:
    parser = Parser("twin", "INPUT -o OUT [OPTION...]", DESCRIPTION, EPILOG)
    parser.add_argument("input", metavar="INPUT", help=INPUT_HELP)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="text if it ends in .ll, else bitcode")
    parser.add_argument("-S", "--emit-text", action="store_true", help="write IR text whatever the name")
    parser.add_argument(
        "--control-points",
        choices=("marked", "loops", "calls"),
        help="marked: at calls of the marker; loops (the default): also on back edges; calls: also after calls",
    )
    parser.add_argument("--marker", metavar="NAME", help="the function that marks one (default: rabbet_control_point)")
    parser.add_argument("--stackmaps", action="store_true", help="add patchpoints and stack maps, with live values")
    parser.add_argument("--table", metavar="FILE", help="also write the table of indices, as JSON")
    parser.add_jobs()
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    parser.add_argument("--stats", metavar="FILE", help="write JSON: parts, compiled, cached, and more")
    cloning = parser.add_argument_group("cloning")
    cloning.add_argument("--clone-only", action="store_true", help="only clone functions whose address is not taken")
    cloning.add_argument("--prefix", metavar="P", help="for the clones' names (default: __rabbet_clone_)")
    add_source_options(parser)
    add_target_options(parser)
    return parser
