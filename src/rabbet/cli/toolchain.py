"""`rabbet toolchain`."""

import os
from collections.abc import Sequence

from rabbet.cli.arguments import Parser
from rabbet.system.errors import RabbetError
from rabbet.toolchain import tuned, version
from rabbet.toolchain.discovery import existing_toolchain, find_toolchain, own_toolchain
from rabbet.toolchain.downloading import say
from rabbet.toolchain.tools import Toolchain
from rabbet.toolchain.tuned_installation import install_tuned

DESCRIPTION = f"""\
  show       describe the LLVM that Rabbet uses
  install    install LLVM {version.MAJOR} from conda-forge into your data directory (no root; about 1.4 GB)

Rabbet uses the LLVM at RABBET_LLVM, else an LLVM {version.MAJOR} on the system, else its own, which it
installs when it is first needed unless RABBET_NO_DOWNLOAD=1.

`install --fast` adds a faster build of libLLVM, and mimalloc, to the LLVM that you have (about 200 MB).
Rabbet's own LLVM comes with them. RABBET_NO_TUNED_LLVM=1 goes back to clang's own library.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("toolchain", "show [--prefix] | install [--fast] [--prefix]", DESCRIPTION)
    parser.add_argument("action", choices=("show", "install"), help="what to do")
    parser.add_argument("--fast", action="store_true", help="install the tuned libLLVM, and use it from now on")
    parser.add_argument("--prefix", action="store_true", help="print only the prefix, for scripts")
    options = parser.parse_args(argv)
    if options.fast and options.action != "install":
        parser.error("--fast goes with install")

    if options.action == "show":
        toolchain = existing_toolchain()
    else:
        toolchain = _install_fast() if options.fast else own_toolchain()
    if toolchain is None:
        raise RabbetError(f"there is no LLVM {version.MAJOR} yet; run `rabbet toolchain install`, or set RABBET_LLVM")
    print(toolchain.prefix if options.prefix else _describe(toolchain))


def _install_fast() -> Toolchain:
    install_tuned(find_toolchain())
    toolchain = find_toolchain()
    if not toolchain.tuned:
        variable = "RABBET_NO_TUNED_LLVM" if tuned.is_turned_off() else "RABBET_LLVM"
        say(f"the tuned libLLVM is installed, but is not used while {variable} is set")
    return toolchain


def _describe(toolchain: Toolchain) -> str:
    banner = toolchain.run("clang", ["--version"]).output.decode(errors="replace").partition("\n")[0]
    lines = [f"prefix:  {toolchain.prefix}", f"library: {toolchain.library}", f"clang:   {banner.partition(' (')[0]}"]
    if toolchain.tuned:
        lines.append(f"tuned:   yes; a target that it lacks goes to {toolchain.own_library}")
        lines.append(f"malloc:  {os.path.join(toolchain.tuned, tuned.ALLOCATOR)}")
    else:
        lines += [f"tuned:   no; {_why_not_tuned()}", "malloc:  the C library's"]
    return "\n".join(lines)


def _why_not_tuned() -> str:
    if tuned.is_turned_off():
        return "RABBET_NO_TUNED_LLVM is set"
    if tuned.to_use(tuned.data_directory()):
        return "RABBET_LLVM is set"
    return "`rabbet toolchain install --fast` adds a faster library"
