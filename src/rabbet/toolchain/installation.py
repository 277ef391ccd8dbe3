"""Installing LLVM from conda-forge into the user's data directory.

A conda prefix cannot be moved, so it is filled in place, under a lock. A marker file is written last: a prefix
without it is the remains of an interrupted install, and is thrown away.
"""

import os
import shutil

from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.toolchain import downloading, locations
from rabbet.toolchain.version import OLDEST, Release


def install(release: Release) -> str:
    """Install the toolchain unless it is there already, and return its prefix."""
    prefix, what = locations.own_prefix(release.major), f"LLVM {release.major}"
    if locations.is_own(prefix):
        return prefix
    if downloading.is_forbidden():
        raise RabbetError(f"{what} is needed, and RABBET_NO_DOWNLOAD forbids downloading it; {_by_hand(release)}")
    with downloading.installing(what, prefix):
        if not locations.is_own(prefix):
            _fill(prefix, release)
    return prefix


def choices_of_packages(major: int) -> list[list[str]]:
    """The best first. conda-forge may have a new clang long before its lld and its tools, and then older ones serve."""
    older = range(major - 1, OLDEST - 1, -1)
    linkers = [f"lld={each}" for each in (major, *older)]
    # These have the version in their names, and so may lie beside a newer clang.
    tools = [f"llvm-tools={major}", *(f"llvm-tools-{each}" for each in older)]
    compilers = [f"libllvm{major}", f"clang={major}", f"clangxx={major}"]
    return [[*compilers, linker, each] for linker in linkers for each in tools]


def _fill(prefix: str, release: Release) -> None:
    downloading.say(f"installing LLVM {release.major} from conda-forge into {prefix} (once; about 1.4 GB)")
    downloads = f"{prefix}.downloads"
    for remains in (prefix, downloads):
        shutil.rmtree(remains, ignore_errors=True)
    try:
        downloading.download_packages(prefix, downloads, *choices_of_packages(release.major))
    except Exception as error:  # py-rattler's errors have no common root.
        shutil.rmtree(prefix, ignore_errors=True)
        raise RabbetError(f"cannot install LLVM from conda-forge: {error}\n{_by_hand(release)}") from None
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    write_file(os.path.join(prefix, locations.MARKER), b"")


def _by_hand(release: Release) -> str:
    return (
        f"install LLVM {release.major} yourself (on Debian: apt install {release.debian_packages}), "
        "or set RABBET_LLVM to the prefix of one"
    )
