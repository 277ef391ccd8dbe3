"""What each piece needs from outside it, once the boundaries are known.

The optimizer will see one piece at a time, and cannot tell that a value which leaves it is never used. So we walk back
from all that has an effect, and drop the rest. On the way we note each operand that comes from another piece.

The original function, which will call the pieces, counts as one more piece behind the last.
"""

from itertools import pairwise
from typing import NamedTuple

from rabbet.cutter.giants.boundaries import Boundary
from rabbet.cutter.giants.code import ARITHMETIC, LIFETIME_END, LIFETIME_START, Code
from rabbet.cutter.giants.constants import is_pure_intrinsic
from rabbet.cutter.giants.frame import Cargo, aligned
from rabbet.cutter.giants.obstacles import KeptWhole
from rabbet.cutter.giants.variables import Variables, Web, size_of_alloca
from rabbet.llvm.instructions import Op
from rabbet.llvm.listing import alignment_of, is_storable
from rabbet.llvm.types import Type
from rabbet.llvm.values import Kind, Value

# Variables get homes as long as one in so many has use for one.
_SPARSEST_HOMES = 4
# Every statement may advance a pointer, and then it is not worth tracing back.
_MOST_STEPS = 4


class Import(NamedTuple):
    """An operand that must be replaced."""

    position: int
    operand: int
    """Its index."""
    source: int
    """A constant, an argument, an alloca, or an instruction of another piece."""
    steps: tuple[int, ...]
    """The positions of the `getelementptr`s that lead from the source to the operand. Repeating them costs nothing."""


class Traffic:
    """Which instructions stay, and what passes between the pieces."""

    def __init__(
        self, code: Code, variables: Variables, boundaries: list[Boundary], substitutes: dict[int, int]
    ) -> None:
        self._code, self._variables, self.substitutes = code, variables, substitutes
        self.caller = len(boundaries)
        self.piece_at: list[int] = []
        for piece, (start, stop) in enumerate(pairwise([*(each.position for each in boundaries), len(code.values)])):
            self.piece_at += [piece] * (stop - start)
        for span in map(code.spans.__getitem__, code.chain.shared):
            self.piece_at[span.start : span.stop] = [self.caller] * len(span)
        self.is_needed = bytearray(len(code.values))
        self.imports: list[Import] = []
        self.cargoes: dict[int | Web, Cargo] = {}
        """For each web that has accesses in several pieces, and each position whose result another piece uses."""
        self._restarts = [self.piece_at[restart] for restart in code.restarts]
        self._shapes: dict[int, tuple[int, int]] = {}
        self._list_cargoes(self._walk_back())

    def _walk_back(self) -> set[Web]:
        """Gives the webs that are read."""
        code, web_at, piece_at, is_needed = self._code, self._variables.web_at, self.piece_at, self.is_needed
        opcodes, all_operands, positions, substitutes = code.opcodes, code.operands, code.positions, self.substitutes
        optional = ARITHMETIC | {Op.LOAD, Op.PHI, Op.ALLOCA}
        pure = [name for name in code.callees.values() if is_pure_intrinsic(name)]
        idle = set(code.calls_of(LIFETIME_START, LIFETIME_END, "llvm.eh.typeid.for", *pure))
        pending = [at for at, op in enumerate(opcodes) if op not in optional and web_at[at] is None and at not in idle]
        read, load, alloca = set[Web](), Op.LOAD, Op.ALLOCA
        arguments = set(code.arguments)
        while pending:
            if is_needed[position := pending.pop()]:
                continue
            is_needed[position] = True
            operands = all_operands[position]
            if (web := web_at[position]) is not None:
                if opcodes[position] == load:
                    if web not in read:
                        read.add(web)
                        pending += web.stores
                    continue
                operands = operands[:1]
            piece = piece_at[position]
            for index, operand in enumerate(operands):
                source = positions.get(operand)
                if source is None:
                    if operand not in arguments:
                        continue
                elif piece_at[source] == piece and opcodes[source] != alloca and operand not in substitutes:
                    pending.append(source)
                    continue
                self.imports.append(found := self._trace(position, index, operand))
                if (source := positions.get(found.source)) is not None and opcodes[source] != alloca:
                    pending.append(source)
        self.imports.sort()
        return read

    def _trace(self, position: int, index: int, operand: int) -> Import:
        code, steps = self._code, list[int]()
        while operand not in self.substitutes and (source := code.positions.get(operand)) is not None:
            base, *indices = code.operands[source] or (0,)
            if code.opcodes[source] != Op.ELEMENT_POINTER or any(code.leaves.get(i) != Kind.INTEGER for i in indices):
                break
            if len(steps) == _MOST_STEPS:
                break
            operand, steps = base, [source, *steps]
        return Import(position, index, self.substitutes.get(operand, operand), tuple(steps))

    def _list_cargoes(self, read: set[Web]) -> None:
        code, piece_at, is_needed = self._code, self.piece_at, self.is_needed
        crossing: dict[Web, list[int]] = {}
        for web in read:
            users = {piece_at[at] for at in web.stores + web.loads if is_needed[at]}
            if len(users) > 1 or (web.slot.is_pinned and self._restarts):
                crossing[web] = sorted(users)
        homes = self._homes({web.slot.alloca for web in crossing})
        found: list[tuple[int, int | Web, Cargo]] = []
        for web, pieces in crossing.items():
            slot, cargo = web.slot, self._cargo(web.slot.type, pieces)
            home = homes[slot.alloca] + slot.offset if slot.alloca in homes else None
            home = None if home is None or home % cargo.alignment else home
            found.append(((web.stores or web.loads)[0], web, cargo._replace(home=home, is_pinned=slot.is_pinned)))
        readers: dict[int, set[int]] = {}
        for position, _, value, _ in self.imports:
            if (source := code.positions.get(value)) is not None and code.opcodes[source] != Op.ALLOCA:
                readers.setdefault(source, {piece_at[source]}).add(piece_at[position])
        found += [(at, at, self._cargo(Value(code.values[at]).type, sorted(each))) for at, each in readers.items()]
        self.cargoes = {key: cargo for _, key, cargo in sorted(found, key=lambda entry: entry[0])}

    def _cargo(self, type_: Type, users: list[int]) -> Cargo:
        if type_ not in self._shapes:
            if not is_storable(type_):
                raise KeptWhole(f"a value of type {type_.spelling} cannot be passed in memory")
            self._shapes[type_] = self._code.module.size_of(type_), alignment_of(self._code.module, type_)
        enters_loop = any(users[0] < restart <= users[-1] for restart in self._restarts)
        return Cargo(*self._shapes[type_], users, self.caller if enters_loop else users[-1])

    def _homes(self, crossing: set[int]) -> dict[int, int]:
        """An offset for each of the first variables, whether it needs one or not: an edit may change that."""
        slots, count, dense = self._variables.slots, 0, 0
        for number, (alloca, members) in enumerate(slots.items(), 1):
            if alloca in crossing and sum(len(web.stores) for slot in members for web in slot.webs) > 1:
                count += 1
                dense = number if count * _SPARSEST_HOMES >= number else dense
        homes, end = {}, 0
        for alloca in list(slots)[:dense]:
            size = size_of_alloca(self._code, alloca)
            homes[alloca] = aligned(end, min(size & -size, 64) or 1)
            end = homes[alloca] + size
        return homes
