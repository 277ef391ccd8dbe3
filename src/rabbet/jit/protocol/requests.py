"""What a `rabbet.JIT` asks of its server. Each request names the type of its reply, which mypy checks on both sides.

First calls do not come this way: the C runtime makes them, in the format of `wire.py`.
"""

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, NewType, TypeVar, dataclass_transform

from rabbet.jit.protocol.settings import JitSettings
from rabbet.jit.protocol.summary import Adaptation, Instance, ModuleSummary, ReadOptions

R = TypeVar("R")
Reply = NewType("Reply", object)


class Startup(NamedTuple):
    """The first message, which the server reads from its lifeline."""

    settings: JitSettings
    arena: range
    library_calls: Mapping[str, int]
    """The address of each libcall in the client, for where no module defines it."""
    needs_runtime: bool


@dataclass_transform()
class Request(Generic[R]):
    """A record of its annotated fields, whose reply is an `R`. Importing `dataclasses` would slow each start."""

    def __init__(self, *values: object, **named: object) -> None:
        vars(self).update(zip(type(self).__annotations__, values, strict=False), **named)

    def reply(self, value: R) -> Reply:
        return Reply(value)


class GetRuntime(Request[bytes]):
    """Get the C runtime, as a shared library."""


class GetCounts(Request[tuple[int, int]]):
    """Get how many parts have been compiled, and how many were found in the cache."""


class AddModule(Request[tuple[int, ModuleSummary, Instance]]):
    """Read a module and give it a number. It includes a `Release` and an `Instantiate`, to save two round trips."""

    name: str
    content: bytes
    options: ReadOptions
    released: Sequence[int]


class Instantiate(Request[Instance]):
    """Make another instance of a module, with addresses for its stubs."""

    module: int


class Reserve(Request[tuple[int, int]]):
    """Take addresses from the arena. The reply is a new owner, by which to release them, and their start."""

    size: int


class CompileEagerPart(Request[bytes]):
    """Get the object of an eager part, for the client to link as a shared library."""

    instance: int
    adaptation: Adaptation


class CompileModule(Request[bytes]):
    """Get all of a module as one position-independent object."""

    module: int


class Relink(Request[None]):
    """These parts of an instance are to be linked anew at their next first call, since an address has changed."""

    instance: int
    parts: Sequence[int]
    addresses: Mapping[str, int]
    keeps_old_code: bool
    """Calls may still be running in it. Otherwise it has been unmapped."""


class ListImports(Request[list[list[str]]]):
    """Compile parts, each given by its module's number and its own, and get the undefined symbols of each object."""

    parts: Sequence[tuple[int, int]]


class PlaceData(Request[dict[str, int]]):
    """Compile an eager part that is plain data, and get the addresses that the wanted symbols will have.

    Data may point at other modules' data that points back, so all of it is placed before any `LinkData`.
    """

    instance: int
    adaptation: Adaptation
    wanted: list[str]


class LinkData(Request[bytes]):
    """Link placed data, once its names are bound. The reply is a chunk's message, or empty if it has no pages."""

    instance: int


class Bind(Request[None]):
    """For each instance: the addresses of more of its names, and the functions that are about to be called."""

    addresses: Mapping[int, Mapping[str, int]]
    expected: Mapping[int, Sequence[str]]


class Release(Request[None]):
    """Forget the modules, instances and owners that have these numbers."""

    numbers: Sequence[int]
