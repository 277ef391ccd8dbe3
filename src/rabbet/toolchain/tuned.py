"""Where the tuned libLLVM is, and whether to use it.

The Rust project builds its libLLVM with a profile, which makes it much faster than a distribution's. clang and llc
cannot load it, so only Rabbet's own workers do. Every command asks here, so this imports little.
"""

import os

from rabbet.toolchain.version import RELEASES, Release

ALLOCATOR = "libmimalloc.so.3"
LOADER = "loader.so"
"""Binds the two together: see `tuned_loader.c`."""
MANIFEST = "packages"
"""The name and the checksum of each package that the files are from."""


def library_name(release: Release) -> str:
    return f"{release.library_names[0]}-rust-{release.tuned_rust}-stable"


def directory_in(data: str, release: Release) -> str:
    return os.path.join(data, f"tuned-llvm-{release.major}")


def is_turned_off() -> bool:
    return os.environ.get("RABBET_NO_TUNED_LLVM", "0") not in ("", "0")


def to_use(data: str, release: Release) -> str:
    """The directory of the tuned library among this data; empty if there is none, or it is not wanted."""
    directory = directory_in(data, release)
    is_wanted = release.tuned_rust and not is_turned_off()
    return directory if is_wanted and os.path.exists(os.path.join(directory, MANIFEST)) else ""


def is_ours(library: str) -> bool:
    """The Rust release that it comes from has one of the same name, without the allocator."""
    directory, name = os.path.split(library)
    return name in map(library_name, RELEASES.values()) and os.path.exists(os.path.join(directory, MANIFEST))


def packages_in(directory: str) -> str:
    with open(os.path.join(directory, MANIFEST)) as manifest:
        return manifest.read()
