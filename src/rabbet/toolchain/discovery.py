"""Choosing the toolchain: `RABBET_LLVM`, then the system's LLVM, then the one that Rabbet installs.

The tuned libLLVM goes with any of them, except that `RABBET_LLVM` gets only what belongs to its prefix.
"""

import os
import re
from collections.abc import Iterator

from rabbet.system.errors import RabbetError
from rabbet.toolchain import tuned, version
from rabbet.toolchain.tools import HOST_ARCHITECTURE, TOOLS, Toolchain, run_command

# Enough of a tool to hold its table of dynamic symbol names.
_HEAD_BYTES = 1 << 20
_MULTIARCH = f"{HOST_ARCHITECTURE}-linux-gnu"


def find_toolchain() -> Toolchain:
    """The toolchain to use, installed now if there is none."""
    return existing_toolchain() or own_toolchain()


def own_toolchain() -> Toolchain:
    """The one that Rabbet installs for itself. A new one gets the tuned library too, if that can be had."""
    from rabbet.toolchain import downloading, installation
    from rabbet.toolchain.tuned_installation import install_tuned

    is_new = not installation.installed_prefix()
    toolchain = toolchain_at(installation.install())
    if is_new and not tuned.is_turned_off():
        try:
            install_tuned(toolchain)
        except RabbetError as error:
            downloading.say(f"{error}; builds will be slower until `rabbet toolchain install --fast` succeeds")
    return toolchain._replace(tuned=tuned.to_use(tuned.data_directory()))


def existing_toolchain() -> Toolchain | None:
    if prefix := os.environ.get("RABBET_LLVM"):
        try:
            return _with_what_belongs(toolchain_at(prefix))
        except RabbetError as error:
            raise RabbetError(
                f"RABBET_LLVM: {error}; point it at the prefix of an LLVM {version.MAJOR}, or unset it"
            ) from None
    for prefix in _candidates():
        try:
            return toolchain_at(prefix)._replace(tuned=tuned.to_use(tuned.data_directory()))
        except RabbetError:
            continue
    return None


def _with_what_belongs(toolchain: Toolchain) -> Toolchain:
    """A prefix that Rabbet has installed includes the tuned library beside it."""
    if not toolchain.is_conda:
        return toolchain
    from rabbet.toolchain.installation import is_own

    data = os.path.dirname(toolchain.prefix)
    return toolchain._replace(tuned=tuned.to_use(data)) if is_own(toolchain.prefix) else toolchain


def toolchain_at(prefix: str) -> Toolchain:
    """The tools there, with their own library."""
    prefix = os.path.abspath(prefix)
    library = _library_near(prefix) or _library_loaded_by(os.path.join(prefix, "bin", "llc"))
    if library is None:
        raise RabbetError(f"'{prefix}' has no lib/{version.LIBRARY_NAMES[0]}, and no llc that loads one")
    toolchain = Toolchain(prefix, library)
    for tool in map(toolchain.tool, TOOLS):
        if not os.access(tool, os.X_OK):
            raise RabbetError(f"'{tool}' is missing")
        if not _has_our_version(tool):
            raise RabbetError(f"'{tool}' is not from LLVM {version.MAJOR}")
    return toolchain


def _library_near(prefix: str) -> str | None:
    # Debian keeps it in the multiarch directory, beside the prefix. Only its -dev package links to it from `lib`.
    directories = [os.path.join(prefix, name) for name in ("lib", "lib64", f"lib/{_MULTIARCH}")]
    directories.append(os.path.join(os.path.dirname(prefix), _MULTIARCH))
    paths = (os.path.join(directory, name) for directory in directories for name in version.LIBRARY_NAMES)
    return next(filter(os.path.isfile, paths), None)


def _library_loaded_by(tool: str) -> str | None:
    """Ask the dynamic loader, as ldd does."""
    if not os.access(tool, os.X_OK):
        return None
    listing = run_command([tool, "--version"], environment=os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}).output
    loaded = re.findall(r"(?m)^\s*(\S+) => (.+) \(0x\w+\)$", os.fsdecode(listing))
    return next((os.path.abspath(path) for name, path in loaded if name in version.LIBRARY_NAMES), None)


def _candidates() -> Iterator[str]:
    yield from version.SYSTEM_PREFIXES
    for directory in os.get_exec_path():
        for name in (f"llc-{version.MAJOR}", "llc"):
            if os.path.exists(llc := os.path.join(directory, name)):
                yield os.path.dirname(os.path.dirname(os.path.realpath(llc)))

    from rabbet.toolchain.installation import installed_prefix

    if prefix := installed_prefix():
        yield prefix


def _has_our_version(tool: str) -> bool:
    # A tool that is linked to libLLVM names its version, which spares us starting it.
    with open(tool, "rb") as file:
        if any(version.SYMBOL_VERSION in file.read(size) for size in (1 << 16, _HEAD_BYTES)):
            return True
    banner = run_command([tool, "--version"]).output
    return re.search(rb"(version|LLD) %d\." % version.MAJOR, banner) is not None
