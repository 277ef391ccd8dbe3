"""Replaying a trace's paths through the program's IR, and copying each instruction on the way into one function.

Paths from one place share their code for as long as they agree, and a branch or a promoted value tells them apart. Any
way that none of them took is a guard's exit. At the next place they all join again, so the function grows with the
bytecode that has run, and not with the number of ways through it.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from rabbet.llvm.instructions import Block, Instruction, Op, append_block
from rabbet.llvm.metadata import erase_from
from rabbet.llvm.rebuilding import Rebuilder, set_successor
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Value, function_of
from rabbet.llvm.values import Kind as ValueKind
from rabbet.twins.compiling.constants import FixedValues, constant_of, keep_roundings
from rabbet.twins.compiling.exits import Exits, Frame
from rabbet.twins.compiling.paths import Path, Place
from rabbet.twins.compiling.source import SourceModule
from rabbet.twins.marks.calls import LOCATED_MARKER, MARKER, PROMOTIONS, can_follow, is_programs_own, located_points
from rabbet.twins.marks.liveness import load_from_frame
from rabbet.twins.records import Event, Kind

K = TypeVar("K", bound=Hashable)

_MOST_INSTRUCTIONS, _MOST_FRAMES, _MOST_VALUES = 12_000, 12, 8
_LEFT_OUT = ("llvm.lifetime.", "llvm.assume", "llvm.experimental.noalias.scope.decl")
# These hold within one run of a function or a loop, and not between two copies of it.
_OF_ONE_RUN = ("alias.scope", "noalias", "llvm.access.group")


class _Branch(NamedTuple):
    """Some paths that have agreed so far, and the block in which their code goes on."""

    block: Block
    at: Instruction
    frames: list[Frame]
    paths: Sequence[Path]
    position: int = 0

    def by_next(self, key_of: Callable[[Event], K | None]) -> dict[K, list[Path]]:
        """Its paths, by their next event. Those that have ended, or whose key is None, are left out."""
        groups: dict[K, list[Path]] = {}
        for path in (path for path in self.paths if self.position < len(path)):
            if (key := key_of(path[self.position])) is not None:
                groups.setdefault(key, []).append(path)
        return groups

    def by_value(self, kind: Kind) -> dict[int, list[Path]]:
        return self.by_next(lambda event: event[1] if event[0] == kind else None)


class Replay:
    """Fills one function, which takes the frame of the first place's point."""

    def __init__(self, function: Function, interpreter: Function, source: SourceModule, builder: Rebuilder) -> None:
        self._function, self._source, self._builder = function, source, builder
        self._points, self._interpreter = located_points(interpreter), interpreter
        self._entry = append_block(function)
        builder.at_end(self._entry).unreachable()
        self.exits = Exits(function, source, builder)
        self.fail_if: Function | None = None
        """Is asked ahead of each guard, with its number."""
        self._starts: dict[Place, Block] = {}
        self._slots: dict[Hashable, Instruction] = {}
        self._fixed = FixedValues()
        self._copied = self._guards = 0

    def run(self, paths: Mapping[Place, Sequence[Path]]) -> None:
        builder, self._starts = self._builder, {place: append_block(self._function) for place in paths}
        first = next(iter(paths))
        live = self._live_at(first[0])
        builder.at_end(start := append_block(self._function))
        loaded = load_from_frame([value.type for value in live], self._function.parameters()[0], builder)
        self._go_to(first, Frame(dict(zip(live, loaded, strict=True))))
        for place, block in self._starts.items():
            slots = {value: self._slot(value, value.type) for value in self._live_at(place[0])}
            frame = Frame({value: builder.at_end(block).load(value.type, slot) for value, slot in slots.items()})
            pending = [_Branch(block, self._points[place[0]].following, [frame], paths[place])]
            while pending:
                pending += reversed(self._follow(pending.pop()))
        self.exits.finish()
        keep_roundings(self._function, builder)
        self._entry.terminator.erase()
        builder.at_end(self._entry).jump(start)

    def _follow(self, branch: _Branch) -> list[_Branch]:
        """Copy instructions up to the next that has an event. Returns what goes on from there."""
        at, frame = branch.at, branch.frames[-1]
        while at != at.block.terminator and not (at.opcode == Op.CALL and at.is_real_call):
            if at.opcode == Op.ALLOCA:
                frame.values[at] = self._slot((len(branch.frames), at), at)
            elif not at.callee_name.startswith(_LEFT_OUT):
                self._copy(at, frame, branch.block)
            at = at.following
        branch = branch._replace(at=at)
        self._builder.at_end(branch.block)
        if self._copied + self.exits.stores > _MOST_INSTRUCTIONS:
            return self._leave(branch)
        if at.opcode == Op.CALL:
            steps = {MARKER: self._skip, LOCATED_MARKER: self._point, **dict.fromkeys(PROMOTIONS, self._promote)}
            return steps.get(at.callee_name, self._call)(branch)
        if at.opcode == Op.RETURN and frame.call:
            return self._return(branch)
        # An `invoke` is left to the way back, which has its landing pad.
        return self._jump(branch) if at.opcode in (Op.BRANCH, Op.SWITCH) else self._leave(branch)

    def _skip(self, branch: _Branch) -> list[_Branch]:
        return [branch._replace(at=branch.at.following)]

    def _leave(self, branch: _Branch) -> list[_Branch]:
        self._builder.at_end(branch.block)
        self.exits.before(branch.at, branch.frames)
        return []

    def _jump(self, branch: _Branch) -> list[_Branch]:
        targets = branch.at.successors()
        groups = branch.by_next(lambda event: block if (block := self._block_of(event)) in targets else None)
        if not groups:
            return self._leave(branch)
        if len(targets) == 1:
            return [self._enter(branch._replace(paths=groups[targets[0]]), targets[0])]
        guarded, exit_ = self._guard(branch)
        ways = {target: self._fork(branch, paths) for target, paths in groups.items()}
        jump = self._copy(branch.at, branch.frames[-1], guarded)
        for kind in ("prof", "llvm.loop"):
            erase_from([jump], kind)
        for at, target in enumerate(targets):
            set_successor(jump, at, ways[target].block if target in ways else exit_)
        return [self._enter(way, target) for target, way in ways.items()]

    def _enter(self, branch: _Branch, target: Block) -> _Branch:
        frame, source = branch.frames[-1], branch.at.block
        phis = [each for each in target.instructions() if each.opcode == Op.PHI]
        frame.values.update({phi: frame.of(value) for phi in phis for value, way in phi.incoming() if way == source})
        return branch._replace(at=target.start, position=branch.position + 1)

    def _promote(self, branch: _Branch) -> list[_Branch]:
        call, groups = branch.at, branch.by_value(Kind.PROMOTED)
        ways = self._choose(branch, call.operand(0), dict(list(groups.items())[:_MOST_VALUES]))
        for bits, way in ways.items():
            constant, values = constant_of(bits, call.type, self._builder), way.frames[-1].values
            values.update(
                {call: constant} if call.operand(0).is_constant else dict.fromkeys((call, call.operand(0)), constant)
            )
        return [way._replace(at=call.following, position=way.position + 1) for way in ways.values()]

    def _point(self, branch: _Branch) -> list[_Branch]:
        number, frame = self._points.index(branch.at), branch.frames[0]
        is_here = branch.by_next(lambda event: True if event == (Kind.POINT, self._place_number(number)) else None)
        branch = branch._replace(paths=is_here.get(True, []), position=branch.position + 1)
        groups = {
            at: paths for at, paths in branch.by_value(Kind.LOCATION).items() if not at or (number, at) in self._starts
        }
        self._builder.at_end(exit_ := append_block(self._function))
        self.exits.at_point(branch.at, number, frame)
        ways = self._choose(branch, branch.at.operand(0), groups, exit_)
        for location, way in ways.items():
            if location:
                self._builder.at_end(way.block)
                self._go_to((number, location), frame)
        return [ways[0]._replace(at=branch.at.following, position=branch.position + 1)] if 0 in ways else []

    def _place_number(self, number: int) -> int:
        return self._source.table.points.index((self._source.index_of(self._interpreter), number))

    def _call(self, branch: _Branch) -> list[_Branch]:
        call = branch.at
        assert is_programs_own(call)
        groups = branch.by_next(lambda event: self._callee_of(call, event)) if len(branch.frames) < _MOST_FRAMES else {}
        if call.callee in groups:
            return [self._inline(branch._replace(paths=groups[Function(call.callee)]), Function(call.callee))]
        ways = []
        for callee, paths in groups.items() if call.callee.kind not in ValueKind.GLOBALS else ():
            # Any other callee is called, and the program goes on from there.
            is_it = self._builder.at_end(branch.block).equal(branch.frames[-1].of(call.callee), callee)
            way, others = self._fork(branch, paths), append_block(self._function)
            self._builder.branch(is_it, way.block, others)
            ways.append(self._inline(way, callee))
            branch = branch._replace(block=others)
        return ways + self._call_out(branch)

    def _callee_of(self, call: Instruction, event: Event) -> Function | None:
        """The function that the event enters, if the call can be followed there."""
        callee = function_of(block) if (block := self._block_of(event)) else None
        if not (callee and block == callee.entry and can_follow(call, callee, self._source.followed)):
            return None
        is_alike = all(
            callee.string_attribute(key) == self._interpreter.string_attribute(key)
            for key in ("target-cpu", "target-features")
        )
        return callee if is_alike else None

    def _inline(self, branch: _Branch, callee: Function) -> _Branch:
        arguments = map(branch.frames[-1].of, branch.at.arguments())
        frames = [*branch.frames, Frame(dict(zip(callee.parameters(), arguments, strict=True)), branch.at)]
        return branch._replace(at=Block(callee.entry).first, frames=frames, position=branch.position + 1)

    def _return(self, branch: _Branch) -> list[_Branch]:
        *frames, inner = branch.frames
        if result := next(branch.at.operands(), None):
            frames[-1].values[inner.call] = inner.of(result)
        return [self._behind(branch._replace(at=inner.call, frames=frames))]

    def _call_out(self, branch: _Branch) -> list[_Branch]:
        """A pure function's result is taken from the trace, if its arguments cannot be others than they were."""
        call, frame = branch.at, branch.frames[-1]
        results = branch.by_value(Kind.RESULT) if call.callee_name in self._source.pure else {}
        if results:
            branch = branch._replace(
                paths=[path for each in results.values() for path in each], position=branch.position + 1
            )
        behind = self._behind(branch)
        if len(results) == 1 and behind.paths and all(frame.of(each) in self._fixed for each in call.arguments()):
            frame.values[call] = constant_of(next(iter(results)), call.type, self._builder)
        else:
            self._copy(call, frame, branch.block)
        return [behind]

    def _behind(self, branch: _Branch) -> _Branch:
        """Where the paths go on when the call has returned. One in which it has not is dropped."""
        if (number := self._source.numbers_in(branch.at.function).get(branch.at)) is None:
            return branch._replace(at=branch.at.following)
        return branch._replace(
            at=branch.at.following, paths=branch.by_value(Kind.RETURNED).get(number, []), position=branch.position + 1
        )

    def _choose(
        self, branch: _Branch, value: Value, groups: Mapping[int, list[Path]], exit_: Block | None = None
    ) -> dict[int, _Branch]:
        guarded, exit_ = self._guard(branch, exit_)
        ways = {bits: self._fork(branch, paths) for bits, paths in groups.items()}
        builder, chosen = self._builder.at_end(guarded), branch.frames[-1].of(value)
        word = builder.as_integer(chosen) if chosen.type.kind == TypeKind.POINTER else chosen
        builder.switch_on(word, {bits: way.block for bits, way in ways.items()}, exit_)
        return ways

    def _guard(self, branch: _Branch, exit_: Block | None = None) -> tuple[Block, Block]:
        """The block for a guard's test, and the one for its failure, where the program repeats the instruction."""
        if not exit_:
            self._leave(branch._replace(block=(exit_ := append_block(self._function))))
        if not self.fail_if:
            return branch.block, exit_
        builder, guarded = self._builder.at_end(branch.block), append_block(self._function)
        answer = builder.call(self.fail_if, builder.integer(self._guards))
        builder.branch(builder.equal(answer, answer.with_integer(0)), guarded, exit_)
        self._guards += 1
        return guarded, exit_

    def _fork(self, branch: _Branch, paths: Sequence[Path]) -> _Branch:
        frames = [frame.copy() for frame in branch.frames]
        return branch._replace(block=append_block(self._function), frames=frames, paths=paths)

    def _go_to(self, place: Place, frame: Frame) -> None:
        block = self._builder.block
        slots = {value: self._slot(value, value.type) for value in self._live_at(place[0])}
        for value, slot in slots.items():
            self._builder.at_end(block).store(frame.of(value), slot)
        self._builder.at_end(block).jump(self._starts[place])

    def _copy(self, instruction: Instruction, frame: Frame, block: Block) -> Instruction:
        copy = frame.values[instruction] = self._builder.at_end(block).copy(instruction)
        operands = [frame.of(operand) for operand in instruction.operands()]
        for at, operand in enumerate(operands):
            copy.set_operand(at, operand)
        if copy.opcode in (Op.LOAD, Op.STORE, Op.CALL):
            for kind in _OF_ONE_RUN:
                erase_from([copy], kind)
        if copy.opcode == Op.CALL:
            copy.is_marked_tail = False  # It may now be given a slot of this very function.
        self._fixed.note(copy)
        self._copied += 1
        return copy

    def _slot(self, key: Hashable, like: Type | Instruction) -> Instruction:
        """For a value of this type, or a copy of this `alloca`. This moves the builder."""
        if key not in self._slots:
            builder = self._builder.before(self._entry.first)
            self._slots[key] = builder.copy(like) if isinstance(like, Instruction) else builder.alloca(like)
        return self._slots[key]

    def _live_at(self, number: int) -> list[Value]:
        return self._source.liveness_in(self._interpreter).before(self._points[number])

    def _block_of(self, event: Event) -> Block | None:
        return self._source.block(event[1]) if event[0] == Kind.BLOCK else None
