"""Installing LLVM from conda-forge into the user's data directory.

A conda prefix cannot be moved, so it is filled in place, under a lock. A marker file is written last: a prefix
without it is the remains of an interrupted install, and is thrown away.
"""

import os
import shutil
import sys

import platformdirs

from rabbet.system.errors import RabbetError, cannot
from rabbet.system.files import write_file
from rabbet.toolchain import version

_MARKER = "rabbet-install-complete"
_BY_HAND = (
    f"install LLVM {version.MAJOR} yourself (on Debian: apt install {version.DEBIAN_PACKAGES}), "
    "or set RABBET_LLVM to the prefix of one"
)


def own_prefix() -> str:
    return os.path.join(platformdirs.user_data_dir("rabbet"), f"llvm-{version.MAJOR}")


def installed_prefix() -> str | None:
    prefix = own_prefix()
    return prefix if os.path.exists(os.path.join(prefix, _MARKER)) else None


def install() -> str:
    """Install the toolchain unless it is there already, and return its prefix."""
    if prefix := installed_prefix():
        return prefix
    if os.environ.get("RABBET_NO_DOWNLOAD", "0") not in ("", "0"):
        raise RabbetError(f"LLVM {version.MAJOR} is needed, and RABBET_NO_DOWNLOAD forbids downloading it; {_BY_HAND}")
    import filelock

    prefix = own_prefix()
    try:
        os.makedirs(os.path.dirname(prefix), exist_ok=True)
        lock = filelock.FileLock(f"{prefix}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            _say(f"waiting for another process to install LLVM {version.MAJOR}")
            lock.acquire()
        try:
            if not installed_prefix():
                _fill(prefix)
        finally:
            lock.release()
    except OSError as error:
        raise cannot(f"install LLVM into '{prefix}'", error) from None
    return prefix


def _fill(prefix: str) -> None:
    _say(f"installing LLVM {version.MAJOR} from conda-forge into {prefix} (once; about 1.4 GB)")
    downloads = f"{prefix}.downloads"
    for remains in (prefix, downloads):
        shutil.rmtree(remains, ignore_errors=True)
    try:
        download_packages(prefix, downloads)
    except Exception as error:  # py-rattler's errors have no common root.
        shutil.rmtree(prefix, ignore_errors=True)
        raise RabbetError(f"cannot install LLVM from conda-forge: {error}\n{_BY_HAND}") from None
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
    write_file(os.path.join(prefix, _MARKER), b"")


def download_packages(prefix: str, downloads: str) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor
    from pathlib import Path

    import rattler

    async def solve_and_install() -> None:
        packages = await rattler.solve(
            ["conda-forge"],
            version.CONDA_PACKAGES,
            gateway=rattler.Gateway(cache_dir=Path(downloads, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(
            packages, prefix, cache_dir=Path(downloads, "packages"), show_progress=sys.stderr.isatty()
        )

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        asyncio.run(solve_and_install())
    else:
        # A notebook's thread already runs an event loop, and cannot start another.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, solve_and_install()).result()


def _say(message: str) -> None:
    print(f"rabbet: {message}", file=sys.stderr, flush=True)
