"""Where an LLVM may be on this machine, and which version a tool is from."""

import os
import re
from collections.abc import Iterator
from functools import cache

from rabbet.toolchain import version

MARKER = "rabbet-install-complete"
"""The last file that an installation of ours gets."""

# Enough of a tool to hold its table of dynamic symbol names.
_HEAD_BYTES = (1 << 16, 1 << 20)


def data_directory() -> str:
    """Where Rabbet installs things. platformdirs says the same, but is slow to import."""
    home = os.environ.get("XDG_DATA_HOME", "").strip()
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.local/share"), "rabbet")


def own_prefix(major: int) -> str:
    return os.path.join(data_directory(), f"llvm-{major}")


def is_own(prefix: str) -> bool:
    return os.path.exists(os.path.join(prefix, MARKER))


def likely_prefixes(major: int, tool: str = "clang") -> Iterator[str]:
    """The system's, those of this tool on the PATH, and our own."""
    yield from (pattern.format(major) for pattern in version.SYSTEM_PREFIXES)
    for directory in os.get_exec_path():
        for name in (f"{tool}-{major}", tool):
            if os.path.exists(path := os.path.join(directory, name)):
                yield os.path.dirname(os.path.dirname(os.path.realpath(path)))
    if is_own(prefix := own_prefix(major)):
        yield prefix


def find_tool(name: str, prefix: str, major: int) -> str | None:
    """That of this version, or else of the nearest older one. Either is looked for under `prefix` first."""
    for wanted in range(major, version.OLDEST - 1, -1):
        for directory in (prefix, *likely_prefixes(wanted, name)):
            for path in (os.path.join(directory, "bin", each) for each in (name, f"{name}-{wanted}")):
                if major_of(path) == wanted:
                    return path
    return None


def major_of(tool: str) -> int | None:
    """None if it is missing, or does not say."""
    return _major_of(os.path.realpath(tool), os.path.basename(tool)) if os.access(tool, os.X_OK) else None


@cache
def _major_of(path: str, name: str) -> int | None:
    # A tool that is linked to libLLVM names its version, which spares us starting it.
    with open(path, "rb") as file:
        for head in map(file.read, _HEAD_BYTES):
            if found := next((major for major in version.RELEASES if b"LLVM_%d." % major in head), None):
                return found

    from rabbet.toolchain.spawning import Started

    with Started([name, "--version"], path=path) as asked:
        banner = re.search(rb"(?:version|LLD) (\d+)\.", asked.finish()[1])
    return int(banner[1]) if banner else None
