"""`rabbet link`."""

from collections.abc import Sequence

from rabbet.api.link import run_link
from rabbet.cli.arguments import INPUT_HELP, Parser
from rabbet.system.files import check_outputs, write_file

DESCRIPTION = """\
Join modules into one, by the static linker's rules: a strong definition wins over a weak one, the first
weak one over later ones, and two strong ones are an error. Nothing is optimized or dropped.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("link", "INPUT... -o OUT", DESCRIPTION)
    parser.add_argument("inputs", metavar="INPUT", nargs="+", help=INPUT_HELP)
    parser.add_argument("-o", "--output", metavar="OUT", required=True, help="text if it ends in .ll, else bitcode")
    parser.add_argument("-S", "--emit-text", action="store_true", help="write IR text whatever the name")
    options = parser.parse_intermixed_args(argv)

    check_outputs([options.output], options.inputs)
    as_text = options.emit_text or options.output.endswith(".ll")
    write_file(options.output, run_link(options.inputs, as_text, may_fork=True))
