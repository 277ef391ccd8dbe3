"""All that depends on the processor: one interface, and a folder for each architecture, named as in its triple.

To add one, make its folder, with `ARCHITECTURE` in its `__init__.py`. Nothing else lists the folders.
"""

import importlib
import os
from functools import cache

from rabbet.arch.interface import Architecture, Stubs
from rabbet.arch.triples import is_linux, processor_of
from rabbet.system import elf
from rabbet.system.errors import RabbetError

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


@cache
def _named(name: str) -> Architecture | None:
    if not name.isidentifier() or not os.path.exists(f"{_DIRECTORY}/{name}/__init__.py"):
        return None
    architecture: Architecture = importlib.import_module(f"{__name__}.{name}").ARCHITECTURE
    return architecture


def supported() -> list[Architecture]:
    return list(filter(None, map(_named, sorted(os.listdir(_DIRECTORY)))))


def titles() -> str:
    """For messages that refuse any other."""
    return " and ".join(each.title for each in supported())


def of(triple: str) -> Architecture | None:
    """On any system."""
    return _named(processor_of(triple))


def of_linux(triple: str) -> Architecture | None:
    """None also for another system, and for an ABI with pointers of 32 bits."""
    return of(triple) if is_linux(triple) and not triple.endswith("32") else None


def of_usual_linux(triple: str) -> Architecture | None:
    """With glibc or musl, for which LLVM has no defaults of their own."""
    return of_linux(triple) if triple.endswith(("-linux", "-gnu", "-musl")) else None


def of_elf(head: bytes) -> Architecture | None:
    return next((each for each in supported() if each.elf_machine == elf.machine_of(head)), None)


def host() -> Architecture:
    """For the JIT, whose code runs on this machine."""
    if found := _named(HOST_PROCESSOR):
        return found
    raise RabbetError(f"this machine is {HOST_PROCESSOR}, and the JIT works only on {titles()}")


@cache
def host_stubs() -> Stubs:
    return host().load_stubs()


HOST_PROCESSOR = os.uname().machine
HOST_TRIPLE = _host.triple if (_host := _named(HOST_PROCESSOR)) else f"{HOST_PROCESSOR}-unknown-linux-gnu"
