"""Cache keys: digests of all that decides a result."""

import enum
import hashlib
import os
from collections.abc import Iterator
from functools import cache

from rabbet.system import PACKAGE_DIRECTORY
from rabbet.toolchain.tools import Toolchain

DIGEST_BYTES = 32
# Set in a field's length, so that no bytes can pass for encoded data.
_IS_ENCODED = 1 << 63


def digest(*fields: object) -> bytes:
    """SHA-256 of each field's length and content. Bytes count as they are, and all else as `encode` spells it."""
    state = hashlib.sha256()
    for field in fields:
        content, mark = (field, 0) if isinstance(field, bytes) else (encode(field), _IS_ENCODED)
        state.update((len(content) | mark).to_bytes(8, "little"))
        state.update(content)
    return state.digest()


def encode(data: object) -> bytes:
    """Plain data as JSON, behind the name of its type. A record is the list of its fields.

    Raises TypeError for a set or any other object, whose spelling could vary or could leave something out.
    """
    import json  # `split` hashes only bytes, and has no time for this import.

    return json.dumps([type(data).__name__, data], default=_as_json, check_circular=False).encode()


def _as_json(value: object) -> dict[str, str]:
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, enum.Enum):
        return {type(value).__name__: value.name}
    raise TypeError(f"a {type(value).__name__} cannot be part of a cache key")


def software_digest(toolchain: Toolchain) -> bytes:
    """Stands for the exact builds of LLVM and Rabbet."""
    return digest(toolchain.identity(), own_sources())


@cache
def own_sources() -> bytes:
    return digest(*_contents_under(PACKAGE_DIRECTORY))


def _contents_under(directory: str) -> Iterator[bytes]:
    """Every command pays for this, and `os.walk` with `open` takes twice the system calls."""
    for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
        if not entry.is_dir():
            descriptor = os.open(entry.path, os.O_RDONLY)
            yield os.read(descriptor, os.fstat(descriptor).st_size)
            os.close(descriptor)
        elif entry.name != "__pycache__":
            yield from _contents_under(entry.path)
