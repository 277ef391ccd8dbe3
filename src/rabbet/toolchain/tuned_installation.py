"""Installing the tuned libLLVM and mimalloc. The directory is made under another name, and renamed once it works."""

import os
import shutil
import sys

from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.toolchain import downloading, tuned, version
from rabbet.toolchain.tools import Toolchain, run_command

_WHAT = "the tuned libLLVM"
# `llvm.allocator.py` has the numbers of this release's options.
_MIMALLOC = ("mimalloc", "3.4.1")
_LOADER_SOURCE = os.path.join(os.path.dirname(__file__), "tuned_loader.c")
_TRY_LOADING = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).LLVMContextCreate()"


def install_tuned(toolchain: Toolchain) -> None:
    """Install it, unless it is there already. The toolchain compiles its loader."""
    directory = tuned.directory_in(tuned.data_directory())
    if _is_whole(directory):
        return
    if downloading.is_forbidden():
        raise RabbetError(f"RABBET_NO_DOWNLOAD forbids downloading {_WHAT}")
    with downloading.installing(_WHAT, directory):
        if _is_whole(directory):
            return
        downloading.say(f"installing {_WHAT} and mimalloc from conda-forge into {directory} (once; about 200 MB)")
        scratch = f"{directory}.downloads"
        for remains in (directory, scratch):
            shutil.rmtree(remains, ignore_errors=True)
        try:
            os.rename(_assemble(scratch, toolchain), directory)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(directory: str) -> bool:
    names = (tuned.LIBRARY, tuned.ALLOCATOR, tuned.LOADER, tuned.MANIFEST)
    return all(os.path.exists(os.path.join(directory, name)) for name in names)


def _assemble(scratch: str, toolchain: Toolchain) -> str:
    try:
        packages = downloading.unpack_packages((version.TUNED_PACKAGE, _MIMALLOC), scratch)
    except Exception as error:  # py-rattler's errors have no common root.
        raise RabbetError(f"cannot install {_WHAT} from conda-forge: {error}") from None
    os.mkdir(kept := os.path.join(scratch, "kept"))
    for (package, _), library in ((version.TUNED_PACKAGE, tuned.LIBRARY), (_MIMALLOC, tuned.ALLOCATOR)):
        os.rename(os.path.realpath(os.path.join(scratch, package, "lib", library)), os.path.join(kept, library))
        os.renames(os.path.join(scratch, package, "info", "licenses"), os.path.join(kept, "licenses", package))
    _make_loader(kept, toolchain)
    write_file(os.path.join(kept, tuned.MANIFEST), "".join(f"{package}\n" for package in packages).encode())
    return kept


def _make_loader(directory: str, toolchain: Toolchain) -> None:
    loader, *libraries = (os.path.join(directory, name) for name in (tuned.LOADER, tuned.ALLOCATOR, tuned.LIBRARY))
    compiling = ["-O2", "-fPIC", "-fno-plt", "-ffreestanding", _LOADER_SOURCE]
    linking = ["-shared", "-nostdlib", f"--ld-path={toolchain.tool('ld.lld')}", "-Wl,--no-as-needed,-rpath,$ORIGIN"]
    run = toolchain.run("clang", [*compiling, *linking, *libraries, "-o", loader])
    if not run.status:
        run = run_command([sys.executable, "-I", "-S", "-c", _TRY_LOADING, loader])
    if run.status:
        reason = run.messages.rpartition("\n")[2] or f"status {run.status}"
        raise RabbetError(f"{_WHAT} does not work on this machine: {reason}")
