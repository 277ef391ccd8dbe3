"""Cache keys: digests of all that decides a result."""

import hashlib
import os
from functools import cache

from rabbet.toolchain.tools import Toolchain


def digest(*fields: object) -> bytes:
    """Fields other than bytes count by their `repr`, so pass only plain data in a fixed order: no sets."""
    state = hashlib.sha256()
    for field in fields:
        content = field if isinstance(field, bytes) else ascii(field).encode()
        state.update(len(content).to_bytes(8, "little"))
        state.update(content)
    return state.digest()


def software_digest(toolchain: Toolchain) -> bytes:
    """Stands for the exact builds of LLVM and Rabbet."""
    return digest(toolchain.identity(), own_sources())


@cache
def own_sources() -> bytes:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    sources = []
    for directory, folders, files in os.walk(package):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(files):
            with open(os.path.join(directory, name), "rb") as file:
                sources.append(file.read())
    return digest(*sources)
