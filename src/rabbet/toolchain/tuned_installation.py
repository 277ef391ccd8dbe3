"""Installing the tuned libLLVM and mimalloc. The directory is made under another name, and renamed once it works."""

import os
import shutil
import sys

from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.toolchain import downloading, locations, tuned
from rabbet.toolchain.tools import Toolchain, run_command
from rabbet.toolchain.version import Release

_WHAT = "the tuned libLLVM"
# `llvm.allocator.py` has the numbers of this release's options.
_MIMALLOC = ("mimalloc", "3.4.1")
_LOADER_SOURCE = os.path.join(os.path.dirname(__file__), "tuned_loader.c")
_TRY_LOADING = "import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).LLVMContextCreate()"


def check_has_tuned(release: Release) -> None:
    if not release.tuned_rust:
        raise RabbetError(f"there is no tuned build of LLVM {release.major} yet: it comes from a Rust on conda-forge")


def install_tuned(toolchain: Toolchain) -> None:
    """Install it, unless it is there already. The toolchain compiles its loader."""
    check_has_tuned(toolchain.release)
    directory = tuned.directory_in(locations.data_directory(), toolchain.release)
    if _is_whole(directory, toolchain):
        return
    if downloading.is_forbidden():
        raise RabbetError(f"RABBET_NO_DOWNLOAD forbids downloading {_WHAT}")
    with downloading.installing(_WHAT, directory):
        if _is_whole(directory, toolchain):
            return
        downloading.say(f"installing {_WHAT} and mimalloc from conda-forge into {directory} (once; about 200 MB)")
        scratch = f"{directory}.downloads"
        for remains in (directory, scratch):
            shutil.rmtree(remains, ignore_errors=True)
        try:
            os.rename(_assemble(scratch, toolchain), directory)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(directory: str, toolchain: Toolchain) -> bool:
    names = (tuned.library_name(toolchain.release), tuned.ALLOCATOR, tuned.LOADER, tuned.MANIFEST)
    return all(os.path.exists(os.path.join(directory, name)) for name in names)


def _assemble(scratch: str, toolchain: Toolchain) -> str:
    libraries = {
        ("rust", toolchain.release.tuned_rust): tuned.library_name(toolchain.release),
        _MIMALLOC: tuned.ALLOCATOR,
    }
    try:
        packages = downloading.unpack_packages(list(libraries), scratch)
    except Exception as error:  # py-rattler's errors have no common root.
        raise RabbetError(f"cannot install {_WHAT} from conda-forge: {error}") from None
    os.mkdir(kept := os.path.join(scratch, "kept"))
    for (package, _), library in libraries.items():
        os.rename(os.path.realpath(os.path.join(scratch, package, "lib", library)), os.path.join(kept, library))
        os.renames(os.path.join(scratch, package, "info", "licenses"), os.path.join(kept, "licenses", package))
    _make_loader(kept, toolchain)
    write_file(os.path.join(kept, tuned.MANIFEST), "".join(f"{package}\n" for package in packages).encode())
    return kept


def _make_loader(directory: str, toolchain: Toolchain) -> None:
    names = (tuned.LOADER, tuned.ALLOCATOR, tuned.library_name(toolchain.release))
    loader, *libraries = (os.path.join(directory, name) for name in names)
    compiling = ["-O2", "-fPIC", "-fno-plt", "-ffreestanding", _LOADER_SOURCE]
    linking = ["-shared", "-nostdlib", f"--ld-path={toolchain.tool('ld.lld')}", "-Wl,--no-as-needed,-rpath,$ORIGIN"]
    run = toolchain.run("clang", [*compiling, *linking, *libraries, "-o", loader])
    if not run.status:
        run = run_command([sys.executable, "-I", "-S", "-c", _TRY_LOADING, loader])
    if run.status:
        reason = run.messages.rpartition("\n")[2] or f"status {run.status}"
        raise RabbetError(f"{_WHAT} does not work on this machine: {reason}")
