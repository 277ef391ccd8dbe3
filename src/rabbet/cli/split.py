"""`rabbet split`."""

import os
import re
from collections.abc import Sequence

from rabbet.api.split import run_split
from rabbet.cli.arguments import INPUT_HELP, Parser
from rabbet.cli.progress import progress_bar
from rabbet.system.files import Outputs, check_outputs, is_same_file, output_directory

DESCRIPTION = """\
Cut a module into exactly N modules of about equal cost: DIR/part-000.bc, DIR/part-001.bc, ...
Compiled apart and linked, they give the same program. Parts left in DIR by a larger split are removed.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("split", "INPUT -n N -o DIR [OPTION...]", DESCRIPTION)
    parser.add_argument("input", metavar="INPUT", help=INPUT_HELP)
    parser.add_argument("-n", "--parts", metavar="N", type=int, required=True, help="the number of parts")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the directory, made if it is missing")
    parser.add_argument("-S", "--emit-text", action="store_true", help="write IR text (.ll), not bitcode")
    parser.add_argument("--preserve-locals", action="store_true", help="promote no local: each stays with its users")
    parser.add_jobs()
    options = parser.parse_args(argv)

    parts = run_split(options.input, **vars(options), may_fork=True)
    suffix = "ll" if options.emit_text else "bc"
    # Of equal width, so that a shell's `part-*` lists them in order.
    digits = max(3, len(str(options.parts - 1)))
    paths = [os.path.join(options.output, f"part-{index:0{digits}}.{suffix}") for index in range(options.parts)]
    with output_directory(options.output), Outputs() as outputs, progress_bar("cutting") as progress:
        check_outputs(paths, [options.input])
        for done, part in enumerate(parts, 1):
            outputs.write(
                paths[part.index], part.bitcode if part.text is None else part.text.encode("utf-8", "surrogateescape")
            )
            progress(done, options.parts)
        outputs.supersede(_earlier_parts(options.output, suffix, options.input))


def _earlier_parts(directory: str, suffix: str, source: str) -> list[str]:
    """`DIR/*.bc` must never mix two splits."""
    names = (name for name in os.listdir(directory) if re.fullmatch(rf"part-\d{{3,}}\.{suffix}", name))
    paths = (os.path.join(directory, name) for name in names)
    return [path for path in paths if not is_same_file(path, source) and not os.path.islink(path)]
