"""What was done for each launch, and what stood in the way."""

import math
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rabbet.offload.abi.kernels import Argument, ArgumentKind
from rabbet.offload.abi.runtime_calls import readable
from rabbet.offload.analysis.plan import FactKind, Facts


class LaunchReport(NamedTuple):
    """What was done for one launch.

    An argument goes by its name, or else its number from 1. For a field of it, `+` and the offset follow.
    """

    kernel: str | None
    """None if it is not known which kernel this launches."""
    caller: str
    location: str | None
    version: str | None
    """The kernel that it launches now."""
    constants: dict[str, int | float | str]
    grid: list[int | None]
    block: list[int | None]
    noalias: list[str]
    removed_arguments: list[str]
    obstacles: list[str]
    noalias_if_checked: Sequence[str] = ()
    fast_version: str | None = None
    """The kernel that it launches instead, if the runtime says that its pointers are in different allocations."""

    def lines(self) -> Iterator[str]:
        place = readable(self.caller) + (f" ({readable(self.location)})" if self.location else "")
        yield f"{place} launches {readable(self.kernel) if self.kernel else 'an unknown kernel'}"
        if self.version != self.kernel:
            yield f"  clone: {(self.version or '').rpartition('_')[2]}"
        if self.constants:
            yield "  constants: " + ", ".join(f"{listed([label])} = {value}" for label, value in self.constants.items())
        for name, sizes in (("grid", self.grid), ("block", self.block)):
            if any(sizes):
                yield f"  {name}: " + " x ".join(str(size or "?") for size in sizes)
        checked = ("noalias after a check at the launch", self.noalias_if_checked)
        for name, labels in (("noalias", self.noalias), ("removed", self.removed_arguments), checked):
            if labels:
                yield f"  {name}: {listed(labels)}"
        for obstacle in self.obstacles:
            yield "  " + (
                obstacle.replace("no noalias", "without that check, no noalias", 1) if self.fast_version else obstacle
            )


class Report(NamedTuple):
    """What optimizing across launches has done. `docs/offload.md` describes its text and its JSON."""

    launches: list[LaunchReport]
    general_kernels: dict[str, str]
    """The kernels that keep their general version, and why."""
    removed_kernels: list[str]
    removed_functions: list[str]
    removed_variables: list[str]

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "launches": [launch._asdict() for launch in self.launches]}

    def __str__(self) -> str:
        lines = [line for launch in self.launches for line in launch.lines()] or ["there are no launches to report on"]
        lines += [f"{readable(name)} keeps its general version: {why}" for name, why in self.general_kernels.items()]
        for what, names in zip(("kernel", "device function", "device variable"), self[2:], strict=True):
            lines += [f"removed the {what} {readable(name)}" for name in names]
        return "\n".join(lines)


NOTHING_DONE = Report([], {}, [], [], [])


def listed(labels: Sequence[str]) -> str:
    """Arguments' labels as a phrase: "a, b", or where the IR has no names, "arguments 1, 2"."""
    noun = "arguments " if len(labels) > 1 else "argument "
    return (noun if labels[0][0].isdigit() else "") + ", ".join(labels)


def with_version(
    base: LaunchReport, arguments: Sequence[Argument], facts: Facts, dropped: Sequence[int], version: str
) -> LaunchReport:
    """The report of a launch that now goes to this version of its kernel."""
    values = {(about, subject): value for about, subject, value in sorted(facts)}
    constants = [(arguments[index], bits) for about, index, bits in sorted(facts) if about is FactKind.CONSTANT]
    return base._replace(
        version=version,
        constants={argument.label: _number(argument, bits) for argument, bits in constants},
        grid=[values.get((FactKind.GRID, axis)) for axis in range(3)],
        block=[values.get((FactKind.BLOCK, axis)) for axis in range(3)],
        noalias=[arguments[index].label for about, index in values if about is FactKind.NOALIAS],
        removed_arguments=[arguments[index].label for index in dropped if not arguments[index].is_padding],
    )


def _number(argument: Argument, bits: int) -> int | float | str:
    """A constant's bits as the source would write them."""
    size = {"i8": 1, "i16": 2, "i32": 4, "float": 4}.get(argument.holds, argument.size)
    size = size if bits < 1 << 8 * size else argument.size
    raw = bits.to_bytes(size, "little")
    if argument.sort is ArgumentKind.POINTER:
        return "null"
    if argument.sort is ArgumentKind.INTEGER and argument.holds not in ("float", "double"):
        return int.from_bytes(raw, "little", signed=True)
    (number,) = struct.unpack("<d" if size == 8 else "<f", raw)
    # JSON has no infinities.
    return float(f"{number:.{17 if size == 8 else 7}g}") if math.isfinite(number) else str(number)
