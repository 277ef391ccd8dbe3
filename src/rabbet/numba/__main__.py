"""`python -m rabbet.numba`."""

import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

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
    if not is_module and not os.path.isfile(sys.argv[0]):
        print(f"rabbet: error: there is no file '{sys.argv[0]}'", file=sys.stderr)
        sys.exit(2)
    if not is_module and not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0]))
    enable_on_import()
    # `runpy.run_path` would put this module back when the script ends, while the script's threads may still run.
    sys.modules["__main__"] = module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins)
    if is_module:
        runpy._run_module_as_main(sys.argv[0])  # type: ignore[attr-defined]
    else:
        path = os.path.abspath(sys.argv[0])
        loader = SourceFileLoader("__main__", path)
        vars(module).update(__file__=path, __loader__=loader, __cached__=None)
        exec(loader.source_to_code(loader.get_data(path), path), vars(module))


if __name__ == "__main__":
    main(sys.argv[1:])
