"""Turning `memset` and `memcpy` on a local array or structure into accesses of its members, as SROA would.

    double w[3] = {0.1, 0.2};   becomes   w[0] = 0.1; w[1] = 0.2; w[2] = 0;

It is then made of slots. Left in memory, it would hide constants that the optimizer finds in the whole function.
"""

from rabbet.cutter.giants.code import Code
from rabbet.cutter.giants.variables import BulkAccess, Slot, Variables
from rabbet.llvm.instructions import Instruction
from rabbet.llvm.rebuilding import Rebuilder, set_alignments
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Value


def unpack_bulk_accesses(code: Code, variables: Variables, builder: Rebuilder) -> bool:
    """If any is unpacked, the listing is out of date."""
    done = set[int]()
    for slots, accesses in variables.unpackable:
        covered = [_slots_within(code, slots, access) for access in accesses]
        positions = {access.position for access in accesses}
        # A copy within one object, or between two of these, is unpacked at most once.
        if None in covered or len(positions) < len(accesses) or not done.isdisjoint(positions):
            continue
        for access, members in zip(accesses, covered, strict=True):
            _unpack(code, access, members or [], builder)
        done |= positions
    for position in done:
        Instruction(code.values[position]).erase()
    return bool(done)


def _slots_within(code: Code, slots: list[Slot], access: BulkAccess) -> list[Slot] | None:
    """None if it covers only a part of one, or reads bytes that are in none."""
    start, stop = access.offset, access.offset + access.size
    spans = {slot: (slot.offset, slot.offset + code.module.size_of(slot.type)) for slot in slots}
    touched = {slot: span for slot, span in spans.items() if span[0] < stop and start < span[1]}
    if any(first < start or last > stop for first, last in touched.values()):
        return None
    is_complete = access.is_write or sum(last - first for first, last in touched.values()) == access.size
    return list(touched) if is_complete and all(_fills_its_bytes(slot.type) for slot in touched) else None


def _fills_its_bytes(type_: Type) -> bool:
    if type_.kind == TypeKind.INTEGER:
        return type_.bits in (8, 16, 32, 64)
    return type_.kind in (TypeKind.FLOAT, TypeKind.DOUBLE, TypeKind.POINTER)


def _unpack(code: Code, access: BulkAccess, slots: list[Slot], builder: Rebuilder) -> None:
    target, source = map(Value, code.operands[access.position][:2])
    builder.before(Instruction(code.values[access.position]))
    made: list[Value] = []
    for slot in slots:
        offset = slot.offset - access.offset
        if source.type == target.type:
            made.append(builder.load(slot.type, builder.offset(source, offset)))
            value = made[-1]
        else:
            value = builder.from_bits(0, slot.type)
        made.append(builder.store(value, builder.offset(target, offset)))
    set_alignments(made, 1)
