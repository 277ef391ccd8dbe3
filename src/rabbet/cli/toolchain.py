"""`rabbet toolchain`."""

import os
from collections.abc import Iterator, Sequence

from rabbet.cli.arguments import Parser
from rabbet.system.errors import RabbetError
from rabbet.toolchain import locations, tuned
from rabbet.toolchain.discovery import existing_toolchain, find_toolchain, own_toolchain, toolchain_of
from rabbet.toolchain.downloading import say
from rabbet.toolchain.tools import TOOLS, Toolchain
from rabbet.toolchain.tuned_installation import check_has_tuned, install_tuned
from rabbet.toolchain.version import OLDEST, RELEASES

_VERSIONS = " or ".join(map(str, RELEASES))
DESCRIPTION = f"""\
  show       describe the LLVM that Rabbet uses
  install    install LLVM {_VERSIONS} from conda-forge into your data directory (no root; about 1.4 GB)

Rabbet uses the oldest LLVM at hand that can read the inputs: the system's, or else its own. If there is none at
all, it installs one, unless RABBET_NO_DOWNLOAD=1. RABBET_LLVM overrides the choice, with a prefix or a version.

`install --fast` adds a faster build of libLLVM, and mimalloc, to the LLVM that you have (about 200 MB).
Rabbet's own LLVM {OLDEST} comes with them. RABBET_NO_TUNED_LLVM=1 goes back to clang's own library.\
"""


def run(argv: Sequence[str]) -> None:
    parser = Parser("toolchain", "show | install [--fast] [OPTION...]", DESCRIPTION)
    parser.add_argument("action", choices=("show", "install"), help="what to do")
    parser.add_argument("--llvm", metavar="VERSION", type=int, choices=RELEASES, help=_VERSIONS)
    parser.add_argument("--fast", action="store_true", help="install the tuned libLLVM, and use it from now on")
    parser.add_argument("--prefix", action="store_true", help="print only the prefix, for scripts")
    options = parser.parse_args(argv)
    if options.fast and options.action != "install":
        parser.error("--fast goes with install")

    if options.action == "show":
        toolchain = toolchain_of(options.llvm) if options.llvm else existing_toolchain()
    else:
        toolchain = _install_fast(options.llvm) if options.fast else own_toolchain(options.llvm or OLDEST)
    if toolchain is None:
        flag = f" --llvm {options.llvm}" if options.llvm else ""
        raise RabbetError(
            f"there is no LLVM {options.llvm or _VERSIONS} yet; run `rabbet toolchain install{flag}`, "
            "or set RABBET_LLVM"
        )
    print(toolchain.prefix if options.prefix else "\n".join(_describe(toolchain)))


def _install_fast(major: int | None) -> Toolchain:
    def chosen() -> Toolchain:
        return toolchain_of(major) or own_toolchain(major) if major else find_toolchain()

    if major:
        check_has_tuned(RELEASES[major])
    install_tuned(chosen())
    if not (toolchain := chosen()).tuned:
        variable = "RABBET_NO_TUNED_LLVM" if tuned.is_turned_off() else "RABBET_LLVM"
        say(f"the tuned libLLVM is installed, but is not used while {variable} is set")
    return toolchain


def _describe(toolchain: Toolchain) -> Iterator[str]:
    banner = toolchain.run("clang", ["--version"]).output.decode(errors="replace").partition("\n")[0]
    yield from (
        f"prefix:  {toolchain.prefix}",
        f"library: {toolchain.library}",
        f"clang:   {banner.partition(' (')[0]}",
    )
    if toolchain.tuned:
        yield f"tuned:   yes; a target that it lacks goes to {toolchain.own_library}"
        yield f"malloc:  {os.path.join(toolchain.tuned, tuned.ALLOCATOR)}"
    else:
        yield from (f"tuned:   no; {_why_not_tuned(toolchain)}", "malloc:  the C library's")
    if lacking := [name for name in TOOLS if not toolchain.has(name)]:
        yield f"lacks:   {', '.join(lacking)}; libLLVM and older tools stand in"
    if "ld.lld" in lacking:
        yield f"lld:     {toolchain.tool('ld.lld')}, for native code only"
        yield f"         -flto links, and bitcode in archives, need lld {toolchain.major}; all else works"
    yield f"use:     {_when_used(toolchain)}"
    for other in filter(None, (toolchain_of(major) for major in RELEASES if major != toolchain.major)):
        yield f"also:    LLVM {other.major} in {other.prefix}, {_when_used(other)}"


def _when_used(toolchain: Toolchain) -> str:
    default = existing_toolchain()
    if default and default.prefix == toolchain.prefix:
        return "as RABBET_LLVM says" if os.environ.get("RABBET_LLVM") else "by default"
    if os.environ.get("RABBET_LLVM"):
        return "not while RABBET_LLVM is set"
    if default and default.major == toolchain.major:
        return f"with RABBET_LLVM={toolchain.prefix}"
    return f"for the bitcode that needs it, and for all with RABBET_LLVM={toolchain.major}"


def _why_not_tuned(toolchain: Toolchain) -> str:
    if not toolchain.release.tuned_rust:
        return f"there is no such build of LLVM {toolchain.major} yet"
    if tuned.is_turned_off():
        return "RABBET_NO_TUNED_LLVM is set"
    if tuned.to_use(locations.data_directory(), toolchain.release):
        return "RABBET_LLVM is set"
    return "`rabbet toolchain install --fast` adds a faster library"
