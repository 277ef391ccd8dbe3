"""What a debugger sees of a divided function.

Each piece is a function with the lines, scopes and variables of its own statements. One frame up, the original has its
parameters, the objects in memory, and every variable that is on its way past the running piece. Describing all
variables in all pieces would take quadratic space.

In a piece, a variable is described by the piece's own copy of its slot. So whatever passes through the frame is also
stored there. Nothing reads those stores, and the optimizer turns them into debug records.
"""

from bisect import bisect_left

from rabbet.cutter.giants.pieces import Assembler, Division, Piece
from rabbet.cutter.giants.variables import Slot, Web, size_of_alloca
from rabbet.llvm.debug_moving import DebugBuilder, DebugScope, Record, set_location
from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.rebuilding import Rebuilder, poison
from rabbet.llvm.values import Value


class DebugInfo:
    """It is made before the code moves. The steps are called in the order in which they stand."""

    def __init__(self, division: Division, assembler: Assembler, builder: Rebuilder, debug: DebugBuilder) -> None:
        self._division, self._assembler, self._builder, self._debug = division, assembler, builder, debug
        self._code, self._traffic = code, traffic = division.code, division.traffic
        self._declarations: dict[int, list[Record]] = {}
        """By their alloca or argument."""
        self._records: list[tuple[int, Record]] = []
        for position, record in debug.records_before(code.values):
            if record.is_address and (record.value in division.variables.markers or record.value in code.arguments):
                self._declarations.setdefault(record.value, []).append(record)
            else:
                self._records.append((position, record))
        slots = (slot for alloca in self._declarations for slot in division.variables.slots.get(alloca, ()))
        self._webs = [web for slot in slots for web in slot.webs]
        # A store that nothing reads still tells the debugger a value, or that there is none.
        stores = (position for web in self._webs for position in web.stores if not traffic.is_needed[position])
        self._idle_stores = [position for position in stores if traffic.piece_at[position] != traffic.caller]
        for position in self._idle_stores:
            assembler.is_kept[position] = True
        self._scopes: list[DebugScope] = []
        self._call_locations: list[int] = []

    def move_locations(self) -> None:
        code, pieces = self._code, self._assembler.pieces
        self._scopes = [DebugScope(self._debug, piece.function, code.function) for piece in pieces]
        tracks_assignments = bool(code.module.flag("debug-info-assignment-tracking"))
        for piece, scope in zip(pieces, self._scopes, strict=True):
            moved = [code.values[position] for position in piece.positions]
            self._call_locations.append(scope.location_for_call(moved))
            ends = [code.values[at] for at in piece.positions if code.opcodes[at] in (Op.BRANCH, Op.SWITCH, Op.INVOKE)]
            scope.adopt([*piece.entry.instructions(), *moved], ends, tracks_assignments=tracks_assignments)

    def describe_values(self) -> None:
        """The records that optimized code has among its instructions."""
        code, assembler = self._code, self._assembler
        for position, record in self._records:
            piece = assembler.pieces[number := self._traffic.piece_at[position]]
            following = bisect_left(piece.positions, position)
            value = self._value_in(number, record.value)
            if following < len(piece.positions) and (value or not record.is_address):
                before = Instruction(code.values[piece.positions[following]])
                self._scopes[number].add(record._replace(value=value), before)

    def describe_slots(self) -> None:
        code, traffic, assembler, builder = self._code, self._traffic, self._assembler, self._builder
        for position in self._idle_stores:
            store, web = Instruction(code.values[position]), self._division.variables.web_at[position]
            assert web is not None
            value = self._value_in(traffic.piece_at[position], code.operands[position][0])
            store.set_operand(0, value or poison(web.slot.type))
        for web in self._webs:
            if web.has_one_value:
                self._show_known_value(web)
        for position in assembler.frame_accesses:
            piece, web = assembler.pieces[traffic.piece_at[position]], self._division.variables.web_at[position]
            if web and web.slot.alloca in self._declarations and piece is not assembler.caller:
                access, copy = Instruction(code.values[position]), assembler.local(piece, web.slot)
                builder.before(access.following).store(access if access.opcode == Op.LOAD else access.operand(0), copy)
        for piece, scope in zip(assembler.pieces, self._scopes, strict=True):
            for original, value in piece.inputs.items():
                for record in self._declarations.get(original, ()):
                    scope.add(record._replace(value=value), piece.entry.terminator)
            for slot, copy in piece.locals.items():
                for record in self._describing(slot):
                    scope.add(record._replace(value=copy), piece.entry.terminator)

    def describe_caller(self) -> None:
        division, assembler, scope = self._division, self._assembler, self._scopes[-1]
        for call, location in zip(assembler.calls, self._call_locations, strict=False):
            set_location(call, location)
        for web in self._webs:
            if (cell := division.cells.get(web)) is None or web.slot in assembler.caller.locals:
                continue
            # The first and the last piece may give the variable other values, and describe it themselves.
            users = self._traffic.cargoes[web].users
            first, last = (0, len(assembler.calls)) if web.slot.is_pinned else (users[0] + 1, users[-1])
            for record in (
                self._describing(web.slot, division.frame.starts[cell.area] + cell.offset) if first < last else ()
            ):
                scope.add(record._replace(value=assembler.frame, is_address=False), assembler.calls[first])
                if last < len(assembler.calls):
                    scope.add(record._replace(value=0, is_address=False), assembler.calls[last])

    def _show_known_value(self, web: Web) -> None:
        """Where a constant or an argument has taken the place of loads, the variable holds that from the start."""
        code, traffic, assembler = self._code, self._traffic, self._assembler
        stored = code.operands[web.start][0]
        stored = traffic.substitutes.get(stored, stored)
        if stored in code.positions:
            return
        numbers = {traffic.piece_at[load] for load in web.loads} - {traffic.piece_at[web.start], traffic.caller}
        if stored in code.arguments and len(web.slot.webs) == 1:
            numbers.add(traffic.caller)
        for number in sorted(numbers):
            piece: Piece = assembler.pieces[number]
            if value := self._value_in(number, stored):
                copy = assembler.local(piece, web.slot)
                self._builder.before(piece.entry.terminator).store(value, copy)

    def _value_in(self, number: int, value: int) -> Value:
        """What stands in a piece for a value, if anything does."""
        code, traffic, inputs = self._code, self._traffic, self._assembler.pieces[number].inputs
        value = traffic.substitutes.get(value, value)
        if not value or value in inputs:
            return inputs.get(value, Value(0))
        if (position := code.positions.get(value)) is None:
            return Value(value if Value(value).is_constant else 0)
        return Value(
            code.values[position] if traffic.is_needed[position] and traffic.piece_at[position] == number else 0
        )

    def _describing(self, slot: Slot, stored_at: int | None = None) -> list[Record]:
        """The declarations of its variable, narrowed to the slot."""
        declared = (each for each in self._declarations.get(slot.alloca, ()) if self._debug.is_plain(each.expression))
        size = self._code.module.size_of(slot.type)
        fragment = None if size == size_of_alloca(self._code, slot.alloca) else range(slot.offset, slot.offset + size)
        expression = self._debug.expression(stored_at=stored_at, fragment=fragment)
        return [record._replace(expression=expression) for record in declared]
