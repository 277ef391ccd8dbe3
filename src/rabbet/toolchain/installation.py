"""Installing LLVM from conda-forge into the user's data directory.

A conda prefix cannot be moved, so it is filled in place, under a lock. A marker file is written last: a prefix
without it is the remains of an interrupted install, and is thrown away.
"""

import os
import shutil

from rabbet.system.errors import RabbetError
from rabbet.system.files import write_file
from rabbet.toolchain import downloading, tuned, version

_MARKER = "rabbet-install-complete"
_BY_HAND = (
    f"install LLVM {version.MAJOR} yourself (on Debian: apt install {version.DEBIAN_PACKAGES}), "
    "or set RABBET_LLVM to the prefix of one"
)


def own_prefix() -> str:
    return os.path.join(tuned.data_directory(), f"llvm-{version.MAJOR}")


def is_own(prefix: str) -> bool:
    return os.path.exists(os.path.join(prefix, _MARKER))


def installed_prefix() -> str | None:
    prefix = own_prefix()
    return prefix if is_own(prefix) else None


def install() -> str:
    """Install the toolchain unless it is there already, and return its prefix."""
    if prefix := installed_prefix():
        return prefix
    if downloading.is_forbidden():
        raise RabbetError(f"LLVM {version.MAJOR} is needed, and RABBET_NO_DOWNLOAD forbids downloading it; {_BY_HAND}")
    prefix = own_prefix()
    with downloading.installing(f"LLVM {version.MAJOR}", prefix):
        if not installed_prefix():
            _fill(prefix)
    return prefix


def _fill(prefix: str) -> None:
    downloading.say(f"installing LLVM {version.MAJOR} from conda-forge into {prefix} (once; about 1.4 GB)")
    downloads = f"{prefix}.downloads"
    for remains in (prefix, downloads):
        shutil.rmtree(remains, ignore_errors=True)
    try:
        downloading.download_packages(prefix, downloads)
    except Exception as error:  # py-rattler's errors have no common root.
        shutil.rmtree(prefix, ignore_errors=True)
        raise RabbetError(f"cannot install LLVM from conda-forge: {error}\n{_BY_HAND}") from None
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    write_file(os.path.join(prefix, _MARKER), b"")
