"""All that depends on the processor: one interface, and a folder for each architecture, named as in its triple.

To add one, make its folder, with `ARCHITECTURE` in its `__init__.py`. Nothing else lists the folders.
"""

import importlib
import os
from functools import cache

from rabbet.arch.interface import Architecture, Stubs
from rabbet.system.errors import RabbetError
from rabbet.toolchain.tools import HOST_ARCHITECTURE

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))


@cache
def supported() -> dict[str, Architecture]:
    names = (name for name in sorted(os.listdir(_DIRECTORY)) if os.path.exists(f"{_DIRECTORY}/{name}/__init__.py"))
    return {name: importlib.import_module(f"{__name__}.{name}").ARCHITECTURE for name in names}


def host() -> Architecture:
    """For code that runs on this machine beside one of Rabbet's runtimes."""
    if (found := supported().get(HOST_ARCHITECTURE)) and found.include_directory:
        return found
    raise _refusal("the JIT, profiles and twins work", [name for name, a in supported().items() if a.include_directory])


def host_stubs() -> Stubs:
    if (found := supported().get(HOST_ARCHITECTURE)) and found.stubs:
        return found.stubs
    raise _refusal("the JIT works", [name for name, each in supported().items() if each.stubs])


def _refusal(what: str, names: list[str]) -> RabbetError:
    return RabbetError(f"this machine is {HOST_ARCHITECTURE}, and {what} only on {' and '.join(names)}")
