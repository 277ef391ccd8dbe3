"""Getting packages from conda-forge: whether we may, one process at a time, and the downloads themselves."""

import os
import sys
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from rabbet.system.errors import cannot

T = TypeVar("T")

_CHANNEL = "conda-forge"


def is_forbidden() -> bool:
    return os.environ.get("RABBET_NO_DOWNLOAD", "0") not in ("", "0")


def say(message: str) -> None:
    print(f"rabbet: {message}", file=sys.stderr, flush=True)


@contextmanager
def installing(what: str, directory: str) -> Iterator[None]:
    """Be the only process to work on this directory. Another may have filled it in the meantime."""
    import filelock

    try:
        os.makedirs(os.path.dirname(directory), exist_ok=True)
        lock = filelock.FileLock(f"{directory}.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            say(f"waiting for another process to install {what}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()
    except OSError as error:
        raise cannot(f"install {what} into '{directory}'", error) from None


def download_packages(prefix: str, downloads: str, *choices: Sequence[str]) -> None:
    """Make a conda prefix with the first choice of packages that can be had, and all that they need."""
    from pathlib import Path

    import rattler
    from rattler.exceptions import SolverError

    async def solve_and_install() -> None:
        gateway, machine = rattler.Gateway(cache_dir=Path(downloads, "index")), rattler.VirtualPackage.detect()
        for wanted in choices:
            try:
                packages = await rattler.solve([_CHANNEL], wanted, gateway=gateway, virtual_packages=machine)
                break
            except SolverError:
                if wanted is choices[-1]:
                    raise
        await rattler.install(
            packages, prefix, cache_dir=Path(downloads, "packages"), show_progress=sys.stderr.isatty()
        )

    _wait_for(solve_and_install)


def unpack_packages(releases: Sequence[tuple[str, str]], downloads: str) -> list[str]:
    """Unpack each (name, version), without its dependencies, into `downloads/NAME`. Returns names and checksums."""
    from pathlib import Path

    import rattler
    from rattler.package_streaming import download_and_extract

    async def unpack() -> list[str]:
        gateway, unpacked = rattler.Gateway(cache_dir=Path(downloads, "index")), []
        for name, release in releases:
            found = await gateway.query([_CHANNEL], [rattler.Subdir.current()], [f"{name}=={release}"], False)
            builds = [record for records in found for record in records]
            if not builds:
                raise LookupError(f"it has no {name} {release} for this machine")
            # The first build stays the same when others are added, and so machines agree whenever they install.
            record = min(builds, key=lambda build: (build.build_number, build.file_name))
            checksum, _ = await download_and_extract(rattler.Client(), record.url, Path(downloads, name))
            if checksum != record.sha256:
                raise ValueError(f"{record.file_name} does not have the checksum that the index gives")
            unpacked.append(f"{record.file_name} {checksum.hex()}")
        return unpacked

    return _wait_for(unpack)


def _wait_for(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(start())
    # A notebook's thread already runs an event loop, and cannot start another.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, start()).result()
