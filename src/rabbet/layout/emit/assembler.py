"""Assembling llc's text into the object that llc would have written itself."""

import re
from contextlib import suppress

from rabbet.arch.interface import Architecture
from rabbet.codegen.messages import withheld_warnings
from rabbet.layout.emit import line_tables
from rabbet.layout.emit.listings import COMMENT, DATA
from rabbet.llvm.context import Context
from rabbet.llvm.target import TargetMachine
from rabbet.system.errors import ModuleError
from rabbet.toolchain.tools import Toolchain

_QUOTED = r'"((?:[^"\\\n]|\\.)*)"'
_FILE = re.compile(rf"(?m)^\t\.file\t(\d+) (?:{_QUOTED} )?{_QUOTED}")
_SOURCE_NAME = re.compile(r'(?m)^\t\.file\t("[^"\\/\n]+")\n')
_DWARF_VERSION = re.compile(rf"\n{DATA}(\d) +{COMMENT} DWARF version number\n")


class NotAssembled(ModuleError):
    """The assembler has refused llc's text."""


def assemble(assembly: str, architecture: Architecture, toolchain: Toolchain) -> bytes:
    assembly = line_tables.mark_units(
        _keep_files_apart_from_root(architecture.load_profiling().for_assembler(assembly))
    )
    dwarf_version = found[1] if (found := _DWARF_VERSION.search(assembly)) else ""
    # Only clang's assembler can be told a version. Left alone it is 4, or 5 once there is a file 0.
    implied_version = "5" if "\n\t.file\t0 " in assembly else "4"
    code = _assemble_here(assembly, architecture) if dwarf_version in ("", implied_version) else None
    return line_tables.split_by_unit(code or _run_assembler(assembly, architecture, dwarf_version, toolchain))


def _assemble_here(assembly: str, architecture: Architecture) -> bytes | None:
    """Make the text all that a module has. None if that might not give what clang's assembler gives."""
    # The code generator adds both of these itself.
    name = _SOURCE_NAME.search(assembly)
    if not name or ".note.GNU-stack" not in assembly:
        return None
    with Context() as context, withheld_warnings():
        module = context.read_text(f"source_filename = {name[1]}".encode("utf-8", "surrogateescape"))
        module.triple, module.assembly = architecture.triple, assembly[: name.start()] + assembly[name.end() :]
        # The processor decides how code is padded.
        processor, features = architecture.baseline_processor, architecture.load_profiling().ASSEMBLER_FEATURES
        with TargetMachine(module, processor=processor, features=features) as machine, suppress(ModuleError):
            machine.adopt_module()
            return machine.emit_object()
    return None


def _run_assembler(assembly: str, architecture: Architecture, dwarf_version: str, toolchain: Toolchain) -> bytes:
    # Our own directory must not get into the table of lines: the object is cached, and may be made elsewhere.
    command = [
        "-c",
        "-xassembler",
        f"--target={architecture.triple}",
        "-w",
        "-fdebug-compilation-dir=.",
        "-",
        "-o",
        "-",
    ]
    if features := architecture.load_profiling().ASSEMBLER_FEATURES:
        command += ["-Xclangas", "-target-feature", "-Xclangas", features]
    if dwarf_version:
        command.append(f"-fdebug-default-version={dwarf_version}")
    run = toolchain.run("clang", command, assembly.encode("utf-8", "surrogateescape"))
    if run.status:
        raise NotAssembled(f"its code cannot pass through assembly text, as profiles need:\n{run.messages[:1000]}")
    return run.output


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
