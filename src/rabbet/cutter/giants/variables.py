"""Local variables, and the separate lives of each.

Before the optimizer, every variable is an `alloca`. Promoting them all is the very step that takes quadratic time in a
giant function, so it is left to each piece, and here we only find out which stores can reach which loads.

A *slot* is a scalar, or a member at a constant offset, that nothing but plain loads and stores touch. Generators use
one again and again. A store on the spine ends all that it held before, so such stores divide its accesses into *webs*:

    a = x;  y = a;  |  a = z;  if (c) a = w;  y = a;  |  a = ...

A web that lies within one piece never leaves it. The rule fails only behind a long jump backwards, so a slot that
shared blocks touch, or that carries a value round a giant loop, is *pinned*: it has one web for the whole function.
"""

from itertools import pairwise
from typing import NamedTuple

from rabbet.cutter.giants.code import LIFETIME_END, LIFETIME_START, SHARED, SPINE, Code
from rabbet.llvm.instructions import Instruction, Op
from rabbet.llvm.listing import has_fixed_size, is_storable, types_of
from rabbet.llvm.types import Type
from rabbet.llvm.values import Kind, Value

# Unpacking more would multiply the size of the function.
_MOST_BULK_ACCESSES = 4


class Slot:
    """A variable, or one member of it."""

    __slots__ = ("alloca", "is_pinned", "last_store", "offset", "type", "webs")

    def __init__(self, alloca: int, offset: int, type_: Type) -> None:
        self.alloca, self.offset, self.type = alloca, offset, type_
        self.is_pinned = False
        self.last_store = -1
        self.webs: list[Web] = []


class Web:
    """Loads of a slot, and the stores that they may see, by position."""

    __slots__ = ("loads", "slot", "start", "stores")

    def __init__(self, slot: Slot, start: int) -> None:
        self.slot = slot
        self.start = start
        """No value from before this position is seen. It is -1 if nothing says so."""
        self.stores: list[int] = []
        self.loads: list[int] = []

    @property
    def has_one_value(self) -> bool:
        return len(self.stores) == 1 and self.stores[0] == self.start


class BulkAccess(NamedTuple):
    """A `memcpy` of a known size into or out of an alloca, or a `memset` to zero."""

    position: int
    offset: int
    size: int
    is_write: bool


class Variables:
    """A function's allocas: the slots, and the rest, which stay objects in memory."""

    def __init__(self, code: Code) -> None:
        self._code = code
        self.allocas = [code.values[position] for position in code.with_opcodes(Op.ALLOCA)]
        self.markers: dict[int, list[int]] = {alloca: [] for alloca in self.allocas}
        """Where each one's lifetime starts or ends."""
        self.starts = set(code.calls_of(LIFETIME_START))
        self.slots: dict[int, list[Slot]] = {}
        """For each alloca that is made of slots."""
        self.web_at: list[Web | None] = [None] * len(code.values)
        self._addresses = {alloca: (alloca, 0) for alloca in self.allocas}
        self.unpackable: list[tuple[list[Slot], list[BulkAccess]]] = []
        """For each alloca that would be made of slots but for a few bulk accesses."""
        self._bulk: dict[int, list[BulkAccess]] = {}
        for alloca, accesses in self._find_accesses().items():
            if (slots := self._slots_of(alloca, accesses)) is None:
                continue
            if alloca not in self._bulk:
                self.slots[alloca] = slots
                for slot in slots:
                    self._find_webs(slot, accesses[slot.offset])
            elif slots and len(self._bulk[alloca]) <= _MOST_BULK_ACCESSES:
                self.unpackable.append((slots, self._bulk[alloca]))

    def _find_accesses(self) -> dict[int, dict[int, list[int]]]:
        """The loads and stores at each offset, for the allocas that nothing else uses."""
        code, addresses = self._code, self._addresses
        for position in code.with_opcodes(Op.ELEMENT_POINTER):
            address, operands = code.values[position], code.operands[position]
            if (base := addresses.get(operands[0])) and (offset := code.offset_of(address, operands[1:])) is not None:
                addresses[address] = base[0], base[1] + offset
        by_alloca: dict[int, dict[int, list[int]]] = {alloca: {} for alloca in self.allocas}
        lists = {pointer: by_alloca[alloca].setdefault(offset, []) for pointer, (alloca, offset) in addresses.items()}
        markers = {*self.starts, *code.calls_of(LIFETIME_END)}
        bulk = set(code.calls_of("llvm.memcpy.p0.p0.", "llvm.memset.p0."))
        escaped, pointers, load, store = set[int](), lists.keys(), Op.LOAD, Op.STORE
        for position, (opcode, operands) in enumerate(zip(code.opcodes, code.operands, strict=True)):
            if opcode in (load, store):
                if (accesses := lists.get(operands[-1])) is not None:
                    accesses.append(position)
                if opcode == store and operands[0] in lists:
                    escaped.add(operands[0])
            elif not pointers.isdisjoint(operands) and code.values[position] not in lists:
                if position in markers:
                    self.markers[addresses[operands[-2]][0]].append(position)
                elif position in bulk and (size := _plain_size(code, position)):
                    for index, pointer in enumerate(operands[:2]):
                        if pointer in lists:
                            alloca, offset = addresses[pointer]
                            self._bulk.setdefault(alloca, []).append(BulkAccess(position, offset, size, not index))
                else:
                    escaped.update(pointers & operands)
        in_memory = {addresses[pointer][0] for pointer in escaped}
        return {alloca: accesses for alloca, accesses in by_alloca.items() if alloca not in in_memory}

    def _slots_of(self, alloca: int, accesses: dict[int, list[int]]) -> list[Slot] | None:
        """None unless each offset has one type, and they do not overlap."""
        code, slots = self._code, []
        values, opcodes, operands, load = code.values, code.opcodes, code.operands, Op.LOAD
        for offset, positions in sorted(accesses.items()):
            types = set(types_of([values[at] if opcodes[at] == load else operands[at][0] for at in positions]))
            if len(types) > 1:
                return None
            slots += [Slot(alloca, offset, Type(type_)) for type_ in types]
        if not has_fixed_size(Instruction(alloca).allocated_type) or not all(is_storable(slot.type) for slot in slots):
            return None
        ends = [0, *(slot.offset + code.module.size_of(slot.type) for slot in slots)]
        limits = [*(slot.offset for slot in slots), size_of_alloca(code, alloca)]
        return slots if all(end <= limit for end, limit in zip(ends, limits, strict=True)) else None

    def _find_webs(self, slot: Slot, accesses: list[int]) -> None:
        code = self._code
        opcodes, places, load = code.opcodes, code.places, Op.LOAD
        births = (at for at in self.markers[slot.alloca] if at in self.starts and places[at] == SPINE)
        web = Web(slot, max((at for at in births if at < accesses[0]), default=-1))
        webs = [web]
        for position in accesses:
            if opcodes[position] == load:
                web.loads.append(position)
                continue
            if places[position] == SPINE:
                webs.append(web := Web(slot, position))
            web.stores.append(position)
        slot.webs = [web for web in webs if web.stores or web.loads]
        slot.last_store = web.stores[-1] if web.stores else -1
        if self._must_be_pinned(slot, accesses):
            slot.is_pinned, slot.webs = True, [web := Web(slot, -1)]
            for position in accesses:
                (web.loads if opcodes[position] == load else web.stores).append(position)
        web_at = self.web_at
        for web in slot.webs:
            for position in web.stores + web.loads:
                web_at[position] = web

    def _must_be_pinned(self, slot: Slot, accesses: list[int]) -> bool:
        code = self._code
        if len(slot.webs) == 1 and slot.webs[0].has_one_value:
            return False
        if code.chain.shared and SHARED in map(code.places.__getitem__, accesses):
            return True
        return any(web.start < restart <= web.loads[-1] for restart in code.restarts for web in slot.webs if web.loads)

    def short_scopes(self, longest: int) -> list[tuple[int, int]]:
        """The stretches in which an object in memory lives, where they are short. It can move with them."""
        marked = (markers for alloca, markers in self.markers.items() if alloca not in self.slots)
        return [(first, last) for markers in marked for first, last in pairwise(markers) if last - first <= longest]


def _plain_size(code: Code, bulk_access: int) -> int:
    """Zero if it is unknown, or the access is volatile, or it sets the bytes to anything but zero."""
    target, source, size, is_volatile = map(Value, code.operands[bulk_access][:4])
    is_plain = size.kind == Kind.INTEGER and is_volatile.is_null and (source.type == target.type or source.is_null)
    return size.integer if is_plain and code.opcodes[bulk_access] == Op.CALL else 0


def size_of_alloca(code: Code, alloca: int) -> int:
    return code.module.size_of(Instruction(alloca).allocated_type) * Value(alloca).operand(0).integer
