"""What code that we do not see may do with a program's symbols and kernels."""

import ctypes
import os
import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rabbet.linker.line import LinkLine
from rabbet.llvm.assembler import study_assembly
from rabbet.llvm.module import Module
from rabbet.llvm.reading import inline_assembly
from rabbet.offload.abi.runtime_calls import STUB
from rabbet.system.errors import warn
from rabbet.toolchain.tools import Toolchain, as_operand

_RUNTIMES = re.compile(r"-l(c|m|dl|rt|pthread|stdc\+\+|omp|omptarget|cuda|cudart|cudart_static)")
_EXPORTING_NOTHING = re.compile(
    r"-L.*|--?(rpath|z|O|(no-)?as-needed|gc-sections|build-id|strip|s$|Map|(start|end)-group).*"
)
_WITH_VALUE = ("-rpath", "--rpath", "-z")


class ExternalUses(NamedTuple):
    """How far code outside the optimized modules can refer to them. Without `whole_program`, it may use any export."""

    whole_program: bool
    defined: frozenset[str] = frozenset()
    undefined: frozenset[str] = frozenset()
    """What the objects and libraries of a whole program define, and what they refer to."""
    keeps_every_kernel: bool = False
    """The device code may be used with a host that was compiled without us."""

    def with_assembly(self, modules: Sequence[Module]) -> "ExternalUses":
        """Assembly text may use any symbol that it names. PTX has no macros, and LLVM no assembler for it."""
        in_ptx = [module for module in modules if module.triple.startswith("nvptx")]
        studied = [study_assembly(module, module.to_bitcode()) for module in modules if module not in in_ptx]
        texts = (text for m in in_ptx for text in (m.assembly, *inline_assembly(m, m.to_bitcode()).values()))
        is_closed = self.whole_program and not any(assembly.opaque for assembly in studied)
        named = self.undefined.union(*(assembly.whole.mentioned for assembly in studied))
        named = named.union(*(re.findall(r"[\w$]+", text) for text in texts))
        return self._replace(whole_program=is_closed, undefined=named)

    def may_use(self, name: str) -> bool:
        # A program may define a variable of the C library's, or a hook that a runtime looks for.
        is_hook = name.startswith("__") and not name.startswith(STUB)
        is_named = name in self.defined or name in self.undefined
        return not self.whole_program or is_named or is_hook or _is_in_c_library(name)

    def callee_containing(self, host: Module, fragment: str) -> str:
        """The name of an external function that the program calls and that has this fragment in it, if any."""
        declared = (function.name for function in host.functions() if function.is_declaration and function.is_used)
        return next((name for name in (*declared, *sorted(self.undefined)) if fragment in name), "")


def uses_by_link(line: LinkLine, toolchain: Toolchain, *, is_sure: bool) -> ExternalUses:
    """Read them from an executable's objects, libraries and linker flags.

    Where those leave a doubt, the program is not whole, unless the user `is_sure` that it is.
    """
    flags = line.flags
    for before, flag in zip(["", *flags], flags, strict=False):
        if not (is_sure or flag.startswith("-l") or before in _WITH_VALUE or _EXPORTING_NOTHING.fullmatch(flag)):
            return _not_whole(f"the linker's {flag} may let other code launch kernels")
    symbols: list[tuple[str, str]] = []
    for path in native_files(line, toolchain):
        dynamic = ["--dynamic"] if path and ".so" in os.path.basename(path) else []
        run = path and toolchain.run("llvm-nm", [*dynamic, "--extern-only", "--format=posix", as_operand(path)])
        if run and not run.status:
            symbols += re.findall(r"(?m)^([^\s@]+)\S* (\w)", os.fsdecode(run.output))
        elif not is_sure:
            return _not_whole(f"the symbols of {path or 'one library or object'} cannot be read")
    undefined = frozenset(name for name, letter in symbols if letter in "Uwv")
    defined = frozenset(name for name, _ in symbols) - undefined
    return ExternalUses(whole_program=True, defined=defined, undefined=undefined)


def native_files(line: LinkLine, toolchain: Toolchain) -> list[str | None]:
    """The paths of the objects and libraries, except the runtimes. None for one that is no file or is not found."""
    names = (name for name in line.libraries if not _RUNTIMES.fullmatch(f"-l{name}"))
    libraries = [_find_library(name, line.library_dirs, toolchain) for name in names]
    return [item.path for item in line.native_inputs] + libraries


def _not_whole(reason: str) -> ExternalUses:
    warn(f"every exported kernel keeps its general version, because {reason}; --whole-program overrides this")
    return ExternalUses(whole_program=False)


def _find_library(name: str, directories: Sequence[str], toolchain: Toolchain) -> str | None:
    files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    given = [os.path.join(directory, file) for directory in directories for file in files]
    system = (os.fsdecode(toolchain.run("clang", [f"-print-file-name={file}"]).output).strip() for file in files)
    return next(filter(os.path.isfile, given), None) or next(filter(os.path.isabs, system), None)


@cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("libc.so.6")


def _is_in_c_library(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not name.startswith("_") and hasattr(_c_library(), name)
