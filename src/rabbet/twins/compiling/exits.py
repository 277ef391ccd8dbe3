"""The ways out of a trace's function: to a control point, or through `ways_back.py` where a guard has failed."""

from collections.abc import Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.rebuilding import Rebuilder, result_type
from rabbet.llvm.values import Function, Value
from rabbet.twins.compiling.source import SourceModule
from rabbet.twins.marks.liveness import ALIGNMENT, offsets_of, store_in_frame


class Frame(NamedTuple):
    """A running call of a function of the program. The first is the interpreter's own, and the others are inlined."""

    values: dict[Value, Value]
    """What stands for each of its values in the trace's function."""
    call: Instruction = Instruction(0)
    """In the frame before it."""

    def copy(self) -> "Frame":
        return self._replace(values=dict(self.values))

    def of(self, value: Value) -> Value:
        return self.values.get(value, value)


class Exits:
    """Each method ends the builder's block."""

    def __init__(self, function: Function, source: SourceModule, builder: Rebuilder) -> None:
        self._function, self._source, self._builder = function, source, builder
        self._values, self._size = builder.local(function, builder.type("i8")), 0
        self.stores = 0
        """So far, which is most of the code that exits take."""
        self.ways_back: dict[int, Function] = {}
        """Declarations, by the index of the function that each finishes. They take an instruction's position."""

    def at_point(self, point: Instruction, number: int, frame: Frame) -> None:
        live = self._source.liveness_in(point.function).before(point)
        store_in_frame(list(map(frame.of, live)), self._function.parameters()[0], self._builder)
        self._builder.give_back(self._builder.integer(number))

    def before(self, instruction: Instruction, frames: Sequence[Frame]) -> None:
        """Each frame is finished in turn, from the innermost on, and hands its result to its caller."""
        builder, returned = self._builder, dict[Value, Value]()
        for frame in reversed(frames):
            live = self._source.liveness_in(instruction.function).before(instruction)
            store_in_frame([returned.get(value) or frame.of(value) for value in live], self._values, builder)
            self.stores += len(live)
            self._size = max(self._size, offsets_of([value.type for value in live], builder.module)[-1])
            way_back = self._way_back(instruction.function, is_inlined=bool(frame.call))
            position = builder.integer(self._source.position_of(instruction))
            result = builder.call(way_back, position, self._values, *self._function.parameters())
            if frame.call:
                instruction, returned = frame.call.following, {frame.call: result}
        builder.give_back(result)

    def finish(self) -> None:
        sized = self._builder.local(self._function, self._builder.array_type("i8", self._size), ALIGNMENT)
        self._values.replace_uses_with(sized)
        self._values.erase()

    def _way_back(self, function: Function, *, is_inlined: bool) -> Function:
        if (index := self._source.index_of(function)) not in self.ways_back:
            result = result_type(function) if is_inlined else self._builder.type("i32")
            declared = self._builder.declare_returning(
                f"{self._function.name}.back.{index}", result, "i32", "ptr", "ptr"
            )
            # Merged calls would no longer show which positions are in use.
            for attribute in ("cold", "nomerge"):
                declared.add_attribute(attribute)
            self.ways_back[index] = declared
        return self.ways_back[index]
