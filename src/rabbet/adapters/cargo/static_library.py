"""A `staticlib`, for which rustc calls no linker. We replace the modules that it leaves in the archive."""

import os
import re
from collections.abc import Callable, Sequence

from rabbet.adapters.cargo.rlibs import BUILTINS, MODULE_ENDING, Crates, indexed_archive, module_in
from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.cutter import promoted_names
from rabbet.linker.lto.crates import is_for_c
from rabbet.system import archives
from rabbet.system.arguments import response_file
from rabbet.system.errors import HandOver
from rabbet.system.files import read_file, write_file, write_in
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.rust import Rustc


def finish_static_library(
    line: RustcLine, compile_: Callable[[Crates], list[bytearray]], rustc: Rustc, scratch: str
) -> None:
    if line.kinds != {"staticlib"}:
        raise HandOver("rustc has not called its linker")
    stem = line.name + line.codegen.get("extra-filename", "")
    path = os.path.join(line.values("--out-dir")[-1], f"lib{stem}.a")
    crates, others = Crates([], [], set(), set()), []
    for member in archives.read_members(path):
        if not member.name.endswith(MODULE_ENDING) or member.name.startswith(BUILTINS):
            others.append(member)
        else:
            (crates.own if member.name.startswith(f"{stem}.") else crates.libraries).append(module_in(member))
    joined = archives.Member(stem + MODULE_ENDING, _joined(compile_(crates), rustc, scratch))
    write_file(path, indexed_archive([joined, *others]))


def _joined(codes: Sequence[bytearray], rustc: Rustc, scratch: str) -> bytes:
    """One object, in which all of Rust's own symbols are local: a program may link several such libraries."""
    paths = [write_in(scratch, f"lto.{number}.o", code) for number, code in enumerate(codes)]
    joined, inputs = os.path.join(scratch, "joined.o"), write_in(scratch, "parts", response_file(paths))
    rustc.run("rust-lld", ["-flavor", "gnu", "-r", f"@{inputs}", "-o", joined])
    defined = (os.fsdecode(name) for name, is_defined in Relocatable(read_file(joined)).global_names() if is_defined)
    own = (name for name in defined if not is_for_c(name) or re.search(promoted_names.SUFFIX_PATTERN, name))
    flags = ["--remove-section=.llvm_addrsig", *(f"--localize-symbol={name}" for name in own)]
    rustc.run("rust-objcopy", ["@" + write_in(scratch, "locals", response_file(flags)), joined])
    return promoted_names.with_original_names(read_file(joined))
