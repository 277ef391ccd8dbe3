"""`rabbet toolchain`."""

from collections.abc import Sequence

from rabbet.cli.arguments import Parser
from rabbet.system.errors import RabbetError
from rabbet.toolchain import version
from rabbet.toolchain.discovery import existing_toolchain, toolchain_at
from rabbet.toolchain.installation import install
from rabbet.toolchain.tools import Toolchain

DESCRIPTION = f"""\
  show       describe the LLVM that Rabbet uses
  install    install LLVM {version.MAJOR} from conda-forge into your data directory (no root; about 1.4 GB)

Rabbet uses the LLVM at RABBET_LLVM, else an LLVM {version.MAJOR} on the system, else its own, which it
installs when it is first needed unless RABBET_NO_DOWNLOAD=1.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("toolchain", "show [--prefix] | install [--prefix]", DESCRIPTION)
    parser.add_argument("action", choices=("show", "install"), help="what to do")
    parser.add_argument("--prefix", action="store_true", help="print only the prefix, for scripts")
    options = parser.parse_args(argv)

    toolchain = toolchain_at(install()) if options.action == "install" else existing_toolchain()
    if toolchain is None:
        raise RabbetError(f"there is no LLVM {version.MAJOR} yet; run `rabbet toolchain install`, or set RABBET_LLVM")
    print(toolchain.prefix if options.prefix else _describe(toolchain))


def _describe(toolchain: Toolchain) -> str:
    banner = toolchain.run("clang", ["--version"]).output.decode(errors="replace").partition("\n")[0]
    return f"prefix:  {toolchain.prefix}\nlibrary: {toolchain.library}\nclang:   {banner.partition(' (')[0]}"
