"""Where the tuned libLLVM is, and whether to use it.

The Rust project builds its libLLVM with a profile, which makes it much faster than a distribution's. clang and llc
cannot load it, so only Rabbet's own workers do. Every command asks here, so this imports nothing.
"""

import os

from rabbet.toolchain import version

LIBRARY = version.TUNED_LIBRARY_NAME
ALLOCATOR = "libmimalloc.so.3"
LOADER = "loader.so"
"""Binds the two together: see `tuned_loader.c`."""
MANIFEST = "packages"
"""The name and the checksum of each package that the files are from."""

_DIRECTORY = f"tuned-llvm-{version.MAJOR}"


def data_directory() -> str:
    """Where Rabbet installs things. platformdirs says the same, but is slow to import."""
    home = os.environ.get("XDG_DATA_HOME", "").strip()
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.local/share"), "rabbet")


def directory_in(data: str) -> str:
    return os.path.join(data, _DIRECTORY)


def is_turned_off() -> bool:
    return os.environ.get("RABBET_NO_TUNED_LLVM", "0") not in ("", "0")


def to_use(data: str) -> str:
    """The directory of the tuned library among this data; empty if there is none, or it is not wanted."""
    directory = directory_in(data)
    return directory if not is_turned_off() and os.path.exists(os.path.join(directory, MANIFEST)) else ""


def is_ours(library: str) -> bool:
    """The Rust release that it comes from has one of the same name, without the allocator."""
    directory, name = os.path.split(library)
    return name == LIBRARY and os.path.exists(os.path.join(directory, MANIFEST))


def packages_in(directory: str) -> str:
    with open(os.path.join(directory, MANIFEST)) as manifest:
        return manifest.read()
