"""Carrying a division out: the instructions move into the pieces, and the original function becomes their caller.

    define @f(%x) {                                define internal i32 @f.piece.h1(%x, ptr noalias %area) {
      %frame = alloca ...                            ...
      %exit = call @f.piece.h1(%x, %frame)           store %result, %area
      switch %exit, %second, [1, %shared]            ret i32 0
    second: ...                                    }

A piece returns the number of the way by which it left: on to the next piece, to a shared block or a restart, or out of
the function. A result or an exception travels in a variable of the caller's.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import compress, groupby, pairwise, repeat
from typing import NamedTuple

from rabbet.cutter.giants.boundaries import Boundary
from rabbet.cutter.giants.code import SPINE, Code
from rabbet.cutter.giants.exceptions import Selectors, resume_by_call
from rabbet.cutter.giants.frame import Cell, Frame
from rabbet.cutter.giants.limits import PIECE_INFIX
from rabbet.cutter.giants.objects import Objects
from rabbet.cutter.giants.obstacles import INHERITED_ATTRIBUTES
from rabbet.cutter.giants.traffic import Import, Traffic
from rabbet.cutter.giants.variables import Slot, Variables, Web
from rabbet.llvm.attributes import mark_parameter
from rabbet.llvm.instructions import Block, Instruction, Op, append_block
from rabbet.llvm.listing import set_operands
from rabbet.llvm.rebuilding import Rebuilder, alignment_in, result_type, set_alignments, set_successor
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Value

# Ways out of a piece, beside the numbers of blocks.
_ONWARDS, _RETURN = -1, -2


class Division(NamedTuple):
    """All that has been decided."""

    code: Code
    variables: Variables
    boundaries: list[Boundary]
    traffic: Traffic
    objects: Objects
    frame: Frame
    cells: dict[int | Web, Cell]


class Piece:
    """A function that is being filled. The caller is one too."""

    def __init__(self, function: Function, inputs: dict[int, Value]) -> None:
        self.function = function
        self.inputs = inputs
        """What stands here for each value of the caller's."""
        self.entry = append_block(function)
        self.locals: dict[Slot, Value] = {}
        self.addresses: dict[Cell, Value] = {}
        self.exits: dict[int, Block] = {}
        self.ways: list[int] = []
        """Its ways out, by their numbers."""
        self.positions: list[int] = []
        """Of the instructions that have moved into it."""


class Assembler:
    """Builds the pieces and the caller. The steps are called in the order in which they stand."""

    def __init__(self, division: Division, builder: Rebuilder) -> None:
        self._division, self._builder = division, builder
        self._code, self._traffic = code, traffic = division.code, division.traffic
        self.is_kept = bytearray(traffic.is_needed)
        for marker in division.objects.markers:
            self.is_kept[marker] = True
        self._remains = builder.set_body_aside(code.function)
        self._remains_end = Block(self._remains.entry).last
        self.caller = Piece(code.function, {argument: argument for argument in code.arguments})
        self.pieces: list[Piece] = []
        self.calls: list[Instruction] = []
        self.frame = Value(0)
        self.frame_accesses: list[int] = []
        """The positions of the loads and stores of slots that pass the pieces' copies by."""
        self._areas: list[Value] = []
        self._carriers: dict[int, Value] = {}
        """The caller's variables for a result and for an exception, by their types."""
        self._heads: dict[int, Block] = {}
        self._tails: dict[int, Block] = {}
        self._stages = [append_block(code.function) for _ in division.boundaries]
        """The caller's block for each piece."""
        self._pads: list[Instruction] = []
        self._detours: dict[tuple[int, int], Block] = {}

    def declare_pieces(self) -> None:
        division, code, builder, frame = self._division, self._code, self._builder, self._division.frame
        builder.at_end(self.caller.entry)
        if frame.size:
            self.frame = builder.alloca(builder.array_type("i8", frame.size), frame.alignment)
        self._areas = [builder.offset(self.frame, start) for start in frame.starts]
        self.caller.inputs.update({area: area for area in self._areas})
        for boundary, inputs in zip(division.boundaries, self._inputs_of_pieces(), strict=False):
            name, types = code.function.name + PIECE_INFIX + boundary.label, [each.type for each in inputs]
            function = builder.function_like(code.function, name, builder.type("i32"), types, INHERITED_ATTRIBUTES)
            function.add_attribute("noinline")
            for index, each in enumerate(inputs):
                if each in division.objects.unaliased or not (each in code.positions or each in code.arguments):
                    mark_parameter(function, index, "noalias")
            self.pieces.append(Piece(function, dict(zip(inputs, function.parameters(), strict=True))))
        self.pieces.append(self.caller)
        # It looks small now, but each copy would bring the frame along.
        code.function.add_attribute("noinline")

    def _inputs_of_pieces(self) -> list[list[Value]]:
        """In the order of their first use, which only an edit to the piece itself can change."""
        division, code, traffic = self._division, self._code, self._traffic
        uses: list[tuple[int, int]] = []
        for position, _, source, _ in traffic.imports:
            if (cell := division.cells.get(code.positions.get(source, -1))) is not None:
                uses += [(position, self._areas[cell.area]), (code.positions[source], self._areas[cell.area])]
            elif source in code.arguments or division.objects.owners.get(source) == traffic.caller:
                uses.append((position, source))
        for web, cell in division.cells.items():
            if isinstance(web, Web):
                uses += [(at, self._areas[cell.area]) for at in web.stores + web.loads if traffic.is_needed[at]]
        for block, span in code.spans.items():
            if code.opcodes[span[-1]] == Op.RETURN and code.operands[span[-1]]:
                uses.append((span[-1], self._carrier(Value(code.operands[span[-1]][0]))))
            elif code.opcodes[span[-1]] == Op.INVOKE and self._is_outside(pad := code.graph.successors[block][1]):
                uses.append((span[-1], self._carrier(Value(code.values[code.spans[pad].start]))))
        inputs: list[dict[int, None]] = [{} for _ in range(traffic.caller + 1)]
        for position, value in sorted(uses, key=lambda use: use[0]):
            inputs[traffic.piece_at[position]][value] = None
        return [list(map(Value, each)) for each in inputs]

    def _carrier(self, value: Value) -> Value:
        if value.type not in self._carriers:
            self._carriers[value.type] = carrier = self._builder.alloca(value.type)
            self.caller.inputs[carrier] = carrier
        return self._carriers[value.type]

    def _is_outside(self, block: int) -> bool:
        """Whether the way to it leads through the caller."""
        return block in self._code.chain.shared or block in self._code.chain.restarts

    def move_instructions(self) -> None:
        code, builder, traffic = self._code, self._builder, self._traffic
        for alloca, owner in self._division.objects.owners.items():
            builder.take_out([alloca])
            builder.at_end(self.pieces[owner].entry).put_in([alloca])
            self.pieces[owner].inputs[alloca] = Value(alloca)
        starts = [boundary.position for boundary in self._division.boundaries]
        firsts: dict[int, Block] = {}
        for block, span in code.spans.items():
            piece = traffic.piece_at[span.start]
            cuts = starts[bisect_left(starts, span.start) : bisect_right(starts, span[-1])]
            if cuts[:1] == [span.start] and (not block or block in code.chain.restarts):
                firsts[piece] = self._heads[block] = append_block(self.pieces[piece].function)
                del cuts[0]
            else:
                # If a cut is at its very start, its empty head still joins the ways of the piece before.
                piece -= cuts[:1] == [span.start]
                self._heads[block] = append_block(self.pieces[piece].function)
            kept = list(compress(span, self.is_kept[span.start : span.stop]))
            if self._is_outside(block) and code.opcodes[span.start] == Op.LANDING_PAD:
                del kept[0]
            builder.take_out([code.values[at] for at in kept])
            target = self._heads[block]
            for start, stop in pairwise([span.start, *cuts, span.stop]):
                moved = kept[bisect_left(kept, start) : bisect_left(kept, stop)]
                builder.at_end(target).put_in(map(code.values.__getitem__, moved))
                self.pieces[piece].positions += moved
                if stop != span.stop:
                    self._leave(self.pieces[piece], _ONWARDS)
                    piece += 1
                    firsts[piece] = target = append_block(self.pieces[piece].function)
            self._tails[block] = target
        for number, first in firsts.items():
            builder.at_end(self.pieces[number].entry).jump(first)
        builder.at_end(self.caller.entry).jump(self._stages[0])

    def _leave(self, piece: Piece, way: int) -> None:
        if way not in piece.ways:
            piece.ways.append(way)
        self._builder.give_back(self._builder.integer(piece.ways.index(way)))

    def connect_blocks(self) -> None:
        code, builder = self._code, self._builder
        for block, span in code.spans.items():
            end, piece = Instruction(code.values[span[-1]]), self.pieces[self._traffic.piece_at[span[-1]]]
            for index, target in enumerate(code.graph.successors[block]):
                set_successor(
                    end, index, self._exit(piece, target) if self._is_outside(target) else self._heads[target]
                )
            if span[-1] in self._division.cells:
                # An invoke's result exists only on the edge.
                detour = self._detours[block, code.graph.successors[block][0]] = append_block(piece.function)
                builder.at_end(detour).jump(end.successors()[0])
                set_successor(end, 0, detour)
        numbers = {block: number for number, block in enumerate(code.graph.blocks)}
        for block, span in code.spans.items():
            for position in span:
                old = Instruction(code.values[position])
                if code.opcodes[position] == Op.LANDING_PAD and self._is_outside(block):
                    carrier = self.pieces[self._traffic.piece_at[position]].inputs[self._carriers[old.type]]
                    self._replace(position, builder.before(self._heads[block].start).load(old.type, carrier))
                elif code.opcodes[position] == Op.LANDING_PAD:
                    self._pads.append(old)
                elif code.opcodes[position] != Op.PHI:
                    break
                elif self.is_kept[position]:
                    # The C API cannot change a phi's blocks.
                    sources = [(value, numbers[source]) for value, source in old.incoming()]
                    incoming = [(value, self._detours.get((at, block), self._tails[at])) for value, at in sources]
                    self._replace(position, builder.before(old).phi(old.type, incoming))
                    # Deleting it now would free its handle for reuse, while the listing still has it.
                    builder.before(self._remains_end).move(old)

    def _replace(self, position: int, new: Instruction) -> None:
        """The listing's operands go on naming the old instruction, whose position leads to the new."""
        Value(self._code.values[position]).replace_uses_with(new)
        self._code.values[position] = new

    def _exit(self, piece: Piece, target: int) -> Block:
        if target not in piece.exits:
            code, builder = self._code, self._builder
            piece.exits[target] = append_block(piece.function)
            builder.at_end(piece.exits[target])
            if code.opcodes[start := code.spans[target].start] == Op.LANDING_PAD:
                self._pads.append(pad := builder.copy(Instruction(code.values[start])))
                builder.forget_location(pad)
                builder.store(pad, piece.inputs[self._carriers[pad.type]])
            if piece is self.caller:
                builder.jump(self._in_caller(target))
            else:
                self._leave(piece, target)
        return piece.exits[target]

    def _in_caller(self, block: int) -> Block:
        if block in self._code.chain.shared:
            return self._heads[block]
        return self._stages[self._traffic.piece_at[self._code.spans[block].start]]

    def connect_values(self) -> None:
        code, builder, traffic = self._code, self._builder, self._traffic
        for source, cell in self._division.cells.items():
            if not isinstance(source, Web):
                value = Instruction(code.values[source])
                address = self._address(self.pieces[traffic.piece_at[source]], cell)
                if value.opcode == Op.INVOKE:
                    following = value.successors()[0].start
                else:
                    following = value.block.start if value.opcode == Op.PHI else value.following
                _keep_apart(builder.before(following).store(value, address))
        on_edges: dict[tuple[int, int, tuple[int, ...]], Value] = {}
        for each in traffic.imports:
            user = Instruction(code.values[each.position])
            if code.opcodes[each.position] == Op.PHI:
                # Two edges from one block must bring the very same value.
                edge = (origin := user.incoming_block(each.operand)), each.source, each.steps
                on_edges[edge] = on_edges.get(edge) or self._fetch(each, origin.terminator)
                user.set_operand(each.operand, on_edges[edge])
            else:
                user.set_operand(each.operand, self._fetch(each, user))

    def connect_variables(self) -> None:
        """Each piece has its own copy of a slot, and uses the frame only for the webs that leave it."""
        code, web_at, load = self._code, self._division.variables.web_at, Op.LOAD
        in_frame: dict[int, Value] = {}
        for source, cell in self._division.cells.items():
            if isinstance(source, Web):
                in_frame.update(self._pass_through_frame(source, cell))
        self.frame_accesses = sorted(in_frame)
        accesses, indices, pointers = [], [], []
        for piece in self.pieces:
            for position in piece.positions:
                if (web := web_at[position]) is not None:
                    accesses.append(code.values[position])
                    indices.append(0 if code.opcodes[position] == load else 1)
                    pointers.append(in_frame.get(position) or piece.locals.get(web.slot) or self.local(piece, web.slot))
        set_operands(accesses, indices, pointers)

    def _pass_through_frame(self, web: Web, cell: Cell) -> Iterator[tuple[int, Value]]:
        """The position and the new address of each access that goes to the frame alone."""
        code, builder, traffic = self._code, self._builder, self._traffic
        alignment = traffic.cargoes[web].alignment
        needed = sorted(at for at in web.stores + web.loads if traffic.is_needed[at])
        piece_at = traffic.piece_at.__getitem__
        # Shared blocks lie in the midst of the pieces.
        for number, group in groupby(sorted(needed, key=piece_at), piece_at):
            piece, accesses = self.pieces[number], list(group)
            address, stores = self._address(piece, cell), [at for at in accesses if code.opcodes[at] != Op.LOAD]
            written = [code.values[at] for at in stores]
            if 0 < len(stores) < len(accesses) and piece is not self.caller:
                # What it stores it must read from its copy: the optimizer follows memory for only a short way.
                if web.start < 0 or traffic.piece_at[web.start] != number:
                    copy = self.local(piece, web.slot)
                    builder.store(builder.before(piece.entry.terminator).load(web.slot.type, address), copy)
                written = [builder.before(store := Instruction(each)).copy(store) for each in written]
                set_operands(written, repeat(1), repeat(address))
                set_alignments(written, alignment)
            else:
                set_alignments(map(code.values.__getitem__, accesses), alignment)
                yield from zip(accesses, repeat(address))
            if stores and code.places[stores[-1]] == SPINE:
                _keep_apart(written[-1])

    def local(self, piece: Piece, slot: Slot) -> Value:
        """The piece's own copy of a slot."""
        if slot not in piece.locals:
            piece.locals[slot] = self._builder.before(piece.entry.terminator).alloca(
                slot.type, alignment_in(slot.alloca)
            )
        return piece.locals[slot]

    def _address(self, piece: Piece, cell: Cell) -> Value:
        if cell not in piece.addresses:
            area = piece.inputs[self._areas[cell.area]]
            piece.addresses[cell] = self._builder.before(piece.entry.terminator).offset(area, cell.offset)
        return piece.addresses[cell]

    def _fetch(self, wanted: Import, user: Instruction) -> Value:
        code, builder, piece = self._code, self._builder, self.pieces[self._traffic.piece_at[wanted.position]]
        if (cell := self._division.cells.get(source := code.positions.get(wanted.source, -1))) is not None:
            address = self._address(piece, cell)
            value: Value = builder.before(user).load(Value(code.values[source]).type, address)
        else:
            value = piece.inputs.get(wanted.source, Value(wanted.source))
        for step in wanted.steps:
            base, value = value, builder.before(user).copy(Instruction(code.values[step]))
            value.set_operand(0, base)
            builder.forget_location(value)
        return value

    def finish_exits(self, selectors: Selectors) -> None:
        code, builder = self._code, self._builder
        selectors.translate(self._pads)
        for position in code.with_opcodes(Op.RETURN, Op.RESUME):
            end, piece = Instruction(code.values[position]), self.pieces[self._traffic.piece_at[position]]
            if code.opcodes[position] == Op.RESUME:
                resume_by_call(end, builder)
            elif piece is not self.caller:
                builder.before(end)
                for result in end.operands():
                    builder.store(result, piece.inputs[self._carriers[result.type]])
                self._leave(piece, _RETURN)
                end.erase()

    def call_pieces(self) -> None:
        builder, function = self._builder, self._code.function
        for number, (piece, stage) in enumerate(zip(self.pieces, self._stages, strict=False)):
            targets = []
            for way in piece.ways:
                if way == _RETURN:
                    targets.append(append_block(function))
                    builder.at_end(targets[-1])
                    result = result_type(function)
                    is_void = result.kind == TypeKind.VOID
                    builder.give_back(None if is_void else builder.load(result, self._carriers[result]))
                else:
                    targets.append(self._stages[number + 1] if way == _ONWARDS else self._in_caller(way))
            arguments = list(map(Value, piece.inputs))[: len(piece.function.parameters())]
            self.calls.append(builder.at_end(stage).call(piece.function, *arguments))
            if len(targets) > 1:
                builder.switch(self.calls[-1], targets)
            elif targets:
                builder.jump(targets[0])
            else:
                builder.unreachable()

    def drop_remains(self) -> None:
        self._remains.delete()


def _keep_apart(store: int) -> None:
    """The vectorizer would pair values that are neighbours in the frame by chance, which costs a tenth in speed."""
    Instruction(store).is_volatile = True
