"""The `rabbet` command: choosing a subcommand."""

import importlib
import sys
from collections.abc import Sequence
from typing import NoReturn

import rabbet
from rabbet.cli.exits import exit_after
from rabbet.system.arguments import expand_response_files
from rabbet.system.errors import UsageError

COMMANDS = {
    "build": "compile and link a program in parallel, from a cache",
    "run": "run a program, compiling each function when it is first called",
    "tune": "build with profile-guided optimization and block layout",
    "profile": "show, merge or import profiles",
    "twin": "give a module a traced version, to switch to as it runs",
    "trace": "show what a twinned program has recorded",
    "offload": "optimize CUDA, HIP and OpenMP code across kernel launches",
    "split": "cut a module into N modules",
    "link": "join modules into one",
    "cache": "show, prune or clear the cache",
    "toolchain": "show or install the LLVM that Rabbet uses",
}

HELP = """\
usage: rabbet COMMAND [ARGUMENT...]

Rabbet cuts LLVM IR modules apart and joins them again.

commands:
{commands}

examples:
  rabbet build app.bc -o app                    what clang -O2 does, on every core
  rabbet build app.bc -o app --optimize none    what llc and the linker do
  rabbet build main.c util.cpp -o app -lz       from sources
  rabbet run app.bc -- input.txt                what lli does, but only for what is called
  rabbet tune app.bc -o app --train '{{}} in'     a faster program, from a training run
  rabbet split app.bc -n 16 -o parts            parts/part-000.bc ... part-015.bc
  rabbet link parts/*.bc -o app.ll
  rabbet offload build app.cu -o app --offload-arch sm_80

rabbet-cc and rabbet-c++ take clang's command line: make CC=rabbet-cc

environment:
  RABBET_CACHE_DIR     where the cache is (default: ~/.cache/rabbet)
  RABBET_CACHE_SIZE    its size limit (default: 5G)
  RABBET_LLVM          the prefix of the LLVM to use
  RABBET_NO_DOWNLOAD   set to 1 to forbid installing LLVM
  RABBET_OPTIMIZE      set to whole to keep rabbet-cc from optimizing in parts
  RABBET_STATS         a file for rabbet-cc's statistics
  RABBET_USE_PROFILE   a profile for rabbet-cc -flto to apply

`rabbet COMMAND --help` describes a command, and `rabbet --version` prints the version.\
"""


def main() -> NoReturn:
    exit_after(lambda: _dispatch(sys.argv[1:]))


def _dispatch(argv: Sequence[str]) -> None:
    # What follows `--` is the program's own, `@` and all.
    end = argv.index("--") if argv[:1] == ["run"] and "--" in argv else len(argv)
    command, *arguments = [*expand_response_files(argv[:end]), *argv[end:]] or [""]
    if command == "help" and arguments:
        command, arguments = arguments[0], ["--help"]
    if command in COMMANDS:
        importlib.import_module(f"rabbet.cli.{command}").run(arguments)
    elif command in ("-h", "--help", "help"):
        print(HELP.format(commands="\n".join(f"  {name:<12}{summary}" for name, summary in COMMANDS.items())))
    elif command == "--version":
        print(f"rabbet {rabbet.__version__}")
    else:
        problem = f"'{command}' is not a command" if command else "no command was given"
        raise UsageError(f"{problem}; choose from {', '.join(COMMANDS)}, or see `rabbet --help`")
