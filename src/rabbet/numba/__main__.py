"""`python -m rabbet.numba`."""

import os
import runpy
import sys

from rabbet.numba.importing import enable_on_import

_USAGE = """usage: python -m rabbet.numba SCRIPT [ARG...]
       python -m rabbet.numba -m MODULE [ARG...]

Run it as Python would, with Numba's code compiled and cached by Rabbet."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    sys.argv = arguments[is_module:]
    if not sys.argv or sys.argv[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        sys.exit(2)
    if not is_module and not os.path.exists(sys.argv[0]):
        print(f"rabbet: error: there is no file '{sys.argv[0]}'", file=sys.stderr)
        sys.exit(2)
    if not is_module and not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    enable_on_import()
    if is_module:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
