"""Regenerate `rabbet/llvm/_capi.py`: cffi's declarations for the C API functions that `rabbet/llvm` calls.

Needs LLVM's headers (on Debian, the `llvm-N-dev` package). Run it with `make bindings`.
"""

import re
from pathlib import Path

import cffi

from rabbet.toolchain import version
from rabbet.toolchain.discovery import find_toolchain

PACKAGE = Path(__file__).parent.parent / "src/rabbet/llvm"
HEADERS = (
    "Analysis BitReader BitWriter Comdat Core DebugInfo Error IRReader Linker LLJIT LLJITUtils Orc Support Target "
    "TargetMachine Transforms/PassBuilder"
)


def called_functions() -> list[str]:
    sources = "".join(path.read_text() for path in PACKAGE.glob("*.py"))
    return sorted(set(re.findall(r'(?:\blib\.|")(LLVM[A-Z]\w+)(?=[^\w{])', sources)))


def preprocessed_headers() -> str:
    toolchain = find_toolchain()
    includes = "".join(f"#include <llvm-c/{header}.h>\n" for header in HEADERS.split())
    run = toolchain.run("clang", ["-E", "-P", f"-I{toolchain.prefix}/include", "-xc", "-"], includes.encode())
    if run.status:
        raise SystemExit(run.messages)
    return " ".join(re.sub(r"#pragma.*|__attribute__\s*\(\(.*?\)\)(?!\))", "", run.output.decode()).split())


def declaration(name: str, headers: str) -> str:
    """The prototype, with handles as integers and enumerations as `int`."""
    found = re.search(rf"[;}}] ([\w ]+[ *]+){name} ?\(([^()]*)\) ?;", headers)
    if found is None:
        raise SystemExit(f"LLVM's headers do not declare {name}")

    def plain(type_: str) -> str:
        type_ = re.sub(r"LLVM\w+Ref\b|LLVMValueMetadataEntry \*", "uintptr_t ", type_)
        type_ = re.sub("LLVMDiagnosticHandler|LLVMOrcErrorReporterFunction|LLVMOrcCSymbolMapPairs", "void *", type_)
        return re.sub(r"LLVM\w+", "int", type_.replace("LLVMOrcExecutorAddress", "uint64_t"))

    return f"{plain(found[1])} {name}({plain(found[2])});"


def main() -> None:
    headers = preprocessed_headers()
    declarations = [declaration(name, headers) for name in called_functions()]
    declarations += [
        f"void LLVMInitialize{backend}{component}(void);"
        for backend in version.BACKENDS
        for component in version.BACKEND_COMPONENTS
    ]
    ffi = cffi.FFI()
    ffi.cdef("\n".join(declarations))
    ffi.set_source("rabbet.llvm._capi", None)
    ffi.emit_python_code(str(PACKAGE / "_capi.py"))


if __name__ == "__main__":
    main()
