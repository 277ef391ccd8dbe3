"""Assembling llc's text into the object that llc would have written itself."""

import re

from rabbet.layout.emit import line_tables
from rabbet.layout.emit.listings import COMMENT, DATA
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import HOST_TRIPLE, Toolchain

_QUOTED = r'"((?:[^"\\\n]|\\.)*)"'
_FILE = re.compile(rf"(?m)^\t\.file\t(\d+) (?:{_QUOTED} )?{_QUOTED}")
_DWARF_VERSION = re.compile(rf"\n{DATA}(\d) +{COMMENT} DWARF version number\n")


class NotAssembled(ModuleError):
    """The assembler has refused llc's text."""


def assemble(assembly: str, toolchain: Toolchain) -> bytes:
    # Our own directory must not get into the table of lines: the object is cached, and may be made elsewhere.
    command = ["-c", "-xassembler", f"--target={HOST_TRIPLE}", "-w", "-fdebug-compilation-dir=.", "-", "-o", "-"]
    if version := _DWARF_VERSION.search(assembly):
        command.append(f"-fdebug-default-version={version[1]}")
    assembly = line_tables.mark_units(_keep_files_apart_from_root(assembly))
    run = toolchain.run("clang", command, assembly.encode("utf-8", "surrogateescape"))
    if run.status:
        raise NotAssembled(f"its code cannot pass through assembly text, as profiles need:\n{run.messages[:1000]}")
    return line_tables.split_by_unit(run.output)


def _keep_files_apart_from_root(assembly: str) -> str:
    """The assembler takes a file with the name and checksum of file 0 for that one, and leaves its number unassigned.

    It ignores the directory (`isRootFile` in LLVM's MCDwarf.cpp), and splits a path only afterwards. So such a file,
    as `./a.c` is beside `a.c`, is given as one path.
    """
    root = next((found[3] for found in _FILE.finditer(assembly) if found[1] == "0"), None)

    def joined(found: re.Match[str]) -> str:
        number, directory, name = found.groups()
        return f'\t.file\t{number} "{directory or "."}/{name}"' if number != "0" and name == root else found[0]

    return assembly if root is None else _FILE.sub(joined, assembly)
