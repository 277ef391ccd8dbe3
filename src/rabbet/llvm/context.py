"""A context, which owns the modules read into it and collects LLVM's diagnostics."""

import re
from typing import Self

from rabbet.llvm import enums, library
from rabbet.llvm.library import ffi, lib, owned_string
from rabbet.llvm.module import Module
from rabbet.system.errors import ModuleError, warn

# Stands for the file's name, which must reach neither the cache nor the output.
_BUFFER_NAME = b"module"
_SMALLEST_MODULE = 256

load_library, loaded_release, set_option = library.load, library.loaded_release, library.set_option


class Context:
    """An `LLVMContext`. Closing it frees its modules, and so invalidates all their handles."""

    def __init__(self, *, keep_value_names: bool = True) -> None:
        self.handle: int = lib.LLVMContextCreate()
        self._errors: list[str] = []
        self._buffers: list[bytes] = []
        # Without a handler, LLVM prints an error and exits.
        self._handler = ffi.callback("void(uintptr_t, void *)", self._on_diagnostic)
        lib.LLVMContextSetDiagnosticHandler(self.handle, ffi.cast("void *", self._handler), ffi.NULL)
        lib.LLVMContextSetDiscardValueNames(self.handle, not keep_value_names)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        lib.LLVMContextDispose(self.handle)
        self._buffers.clear()
        self._handler = None  # It refers back to us, and workers seldom collect cycles.

    def empty_module(self) -> Module:
        return Module(self, lib.LLVMModuleCreateWithNameInContext(_BUFFER_NAME, self.handle))

    def read_bitcode(self, bitcode: bytes, *, lazily: bool = False) -> Module:
        """Read a module; `lazily` leaves function bodies unread until they are materialized."""
        module = ffi.new("uintptr_t *")
        buffer = self._buffer_over(bitcode)
        if lazily:
            failed = lib.LLVMGetBitcodeModuleInContext2(self.handle, buffer, module)
        else:
            failed = lib.LLVMParseBitcodeInContext2(self.handle, buffer, module)
            lib.LLVMDisposeMemoryBuffer(buffer)
        if failed:
            raise _bitcode_error(self.take_errors(), bitcode)
        return Module(self, module[0])

    def read_text(self, text: bytes) -> Module:
        module, message = ffi.new("uintptr_t *"), ffi.new("char **")
        buffer = self._buffer_over(text)
        failed = lib.LLVMParseIRInContext2(self.handle, buffer, module, message)
        lib.LLVMDisposeMemoryBuffer(buffer)
        if failed:
            raise _syntax_error(owned_string(message[0]))
        return Module(self, module[0])

    def take_errors(self) -> str:
        errors, self._errors = self._errors, []
        return "\n".join(dict.fromkeys(errors))

    def raise_errors(self) -> None:
        """Some calls report success after an error, code generation with bad assembly among them."""
        if self._errors:
            raise ModuleError(self.take_errors())

    def _buffer_over(self, content: bytes) -> int:
        """A memory buffer without a copy. The content is kept alive, since a lazy module reads it later."""
        self._buffers.append(content)
        buffer: int = lib.LLVMCreateMemoryBufferWithMemoryRange(content, len(content), _BUFFER_NAME, True)
        return buffer

    def _on_diagnostic(self, diagnostic: int, _: object) -> None:
        severity = lib.LLVMGetDiagInfoSeverity(diagnostic)
        if severity in (enums.SEVERITY_ERROR, enums.SEVERITY_WARNING):
            message = owned_string(lib.LLVMGetDiagInfoDescription(diagnostic)).strip()
            (self._errors.append if severity == enums.SEVERITY_ERROR else warn)(message)


def _bitcode_error(reason: str, bitcode: bytes) -> ModuleError:
    # LLVM says the same of a file that ends before its first module.
    if reason == "Expected a single module" and len(bitcode) > _SMALLEST_MODULE:
        return ModuleError("the file holds several modules; compile with -fno-split-lto-unit, or use llvm-modextract")
    return ModuleError(f"the bitcode is truncated or corrupt ({reason}); generate it again")


def _syntax_error(report: str) -> ModuleError:
    found = re.match(r"\w+:(\d+):(\d+): error: (.*)", report.rstrip(), re.DOTALL)
    if found is None:
        return ModuleError(report.strip())
    reason, *excerpt = found[3].split("\n")
    if any(len(line) > 200 for line in excerpt):
        excerpt = []
    if reason == "expected top-level entity":
        excerpt.append("(what is not bitcode, a native file, or named like a C or C++ source is read as IR text)")
    return ModuleError("\n".join([reason, *excerpt]), (int(found[1]), int(found[2])))
