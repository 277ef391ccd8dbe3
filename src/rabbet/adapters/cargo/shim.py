"""Compiling `shim.c`, once, with the C compiler that rustc needs as its linker anyway."""

import os

from rabbet.arch import HOST_PROCESSOR
from rabbet.system.errors import HandOver, cannot
from rabbet.system.files import read_file
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.cache.store import Store
from rabbet.toolchain.rust import run_system_compiler

_SOURCE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "shim.c")


def built_shim(name: str) -> str:
    """Its path. That stays the same, since cargo asks rustc all its questions again when the wrapper changes."""
    version = digest(read_file(_SOURCE), HOST_PROCESSOR, os.confstr("CS_GNU_LIBC_VERSION")).hex()[:16]
    directory = os.path.join(Store.from_environment().directory, f"cargo-{version}")
    path = os.path.join(directory, name)
    if not os.path.exists(path):
        staged = f"{path}.{os.urandom(6).hex()}.tmp"
        try:
            os.makedirs(directory, exist_ok=True)
            run_system_compiler(["-O1", _SOURCE, "-o", staged])
            os.replace(staged, path)
        except OSError as error:
            raise cannot(f"write to the cache in '{os.path.dirname(directory)}'", error) from None
    if not os.access(path, os.X_OK):
        raise HandOver(f"no program may run from '{directory}', so set RABBET_CACHE_DIR to another place")
    return path
