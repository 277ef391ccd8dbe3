"""What passes between Numba's process and its server, as plain data.

Numba's names hold counters and addresses, which differ from run to run. So IR and objects call such a symbol `#N`, and
a list beside them has its real name at index N. Only the text goes into a cache key.
"""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from rabbet.jit.protocol.requests import Request

NUMBERED = "#"


class Settings(NamedTuple):
    """All of Numba's configuration that its passes and its code generator read."""

    machine: dict[str, object]
    """The keywords of llvmlite's `create_target_machine`."""
    level: int
    first_level: int
    first_vectorizes: bool
    """These two are for the pipeline that runs ahead of the main one, so that more references can be pruned."""
    vectorizes_loops: bool
    vectorizes_lines: bool
    pruning: int
    uses_svml: bool


class NumberedModule(NamedTuple):
    """IR text, and the real names of its numbered symbols."""

    text: str
    names: list[str]


class AddUnit(Request[None]):
    """Announce modules that become one object."""

    number: int
    modules: Sequence[NumberedModule]
    defined: Sequence[str]
    owners: Mapping[str, int]
    """For each function that they declare and a unit defines: that unit."""
    siblings: Set[int]
    """The units of the same library. Their functions are not inlined."""
    linked: Sequence[bytes]
    """The bitcode of the libraries that Numba has compiled itself, to be linked in as it would."""
    settings: Settings
    is_wrapper: bool
    """Otherwise others may want to inline it, and it is optimized right away."""


class GetObjects(Request[dict[int, bytes]]):
    """Get the objects of these units and of all that they call, with their real names. Loaded ones are left out."""

    numbers: Sequence[int]
    loaded: Set[int]
