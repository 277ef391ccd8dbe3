"""`--stackmaps`: a patchpoint at each control point of both versions, and stack maps in the traced one."""

import zlib
from collections.abc import Iterable, Mapping

from rabbet.arch.interface import Architecture
from rabbet.llvm.instructions import Instruction, Op, blocks_of
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Kind, Linkage, Value, Visibility
from rabbet.twins.marks.liveness import Liveness
from rabbet.twins.table import PREFIX, MapSite
from rabbet.twins.transform.control_points import Point

# An ID is four times a number, plus one of these.
_UNTRACED, _TRACED, _MAP = range(3)
_SPARE_REGISTERS = 6


class StackMaps:
    """The patchpoints and stack maps of one module."""

    def __init__(self, builder: Builder, architecture: Architecture) -> None:
        self.builder, self.architecture = builder, architecture
        self.sites: list[MapSite] = []
        self.names: dict[int, str] = {}
        """The name of each value of the current function."""
        self.places: dict[int, tuple[int, int]] = {}
        """The indices of each instruction's function and block."""

    def name_values(self, function: Function, index: int) -> None:
        """Note the function's values by their names in the table's IR. Call it before the function is changed."""
        values, self.places = function.parameters(), {}
        for number, block in enumerate(blocks_of(function)):
            instructions = block.instructions()
            self.places |= dict.fromkeys([block, *instructions], (index, number))
            values += [block, *(each for each in instructions if each.type.kind != TypeKind.VOID)]
        unnamed = {value: str(slot) for slot, value in enumerate(value for value in values if not value.name)}
        # A map cannot describe a scalable vector, and not every one can be stored.
        mappable = (value for value in values if "vscale" not in value.type.spelling)
        self.names = {value: f"%{value.name or unnamed[value]}" for value in mappable}

    def hand_to_runtime(self, constructor_end: Instruction, table: bytes) -> None:
        """Have the constructor pass the start of the module's stack maps to the runtime, which patches the code."""
        builder, module = self.builder.before(constructor_end), self.builder.module
        for function in module.defined_functions():
            # The one section of maps refers to every function, which it cannot do for a local in a discarded comdat.
            if function.linkage in Linkage.LOCAL and function.may_be_deduplicated:
                function.comdat = 0
        label = f"{PREFIX}stack_maps_{zlib.crc32(table):x}"  # Distinct, since modules may be joined.
        module.append_assembly(f'\n.pushsection .llvm_stackmaps,"a",@progbits\n.p2align 3\n{label}:\n.popsection\n')
        start, patch = builder.declare_variable(label, "i8"), builder.declare(f"{PREFIX}patch", "void", "ptr")
        start.visibility = patch.visibility = Visibility.HIDDEN
        builder.call(patch, start)


class FunctionMaps:
    """Inserts the patchpoints and stack maps of one function, before its body is copied."""

    def __init__(self, maps: StackMaps, function: Function, points: Iterable[Instruction]) -> None:
        self._maps, self._builder, self._blocks = maps, maps.builder, blocks_of(function)
        self._mapped = [each for block in self._blocks for each in block.instructions() if _is_mapped(each)]
        liveness = Liveness(function)
        self._live = {at: [v for v in liveness.before(at) if v in maps.names] for at in (*points, *self._mapped)}
        self._patchpoints: list[Instruction] = []
        self._slots: dict[Value, Value] = {}

    def add_patchpoint(self, anchor: Instruction, point: Point) -> None:
        builder, live = self._builder, self._operands(anchor)
        intrinsic = builder.declare("llvm.experimental.patchpoint.void", "void", "i64", "i32", "ptr", "i32", "...")
        identity = self._new_site(anchor, point.value, _UNTRACED, _TRACED)
        # The runtime writes a call there. LLVM's own would have an absolute address, which a PIE cannot have.
        size = builder.integer(self._maps.architecture.patchpoint_bytes)
        call = builder.call(intrinsic, identity, size, builder.null(), builder.integer(0), *live)
        call.add_attribute("noduplicate")
        self._patchpoints.append(call)

    def add_maps(self) -> list[Instruction]:
        """Put one ahead of each call and conditional branch. Returns the new instructions, each before its operands."""
        builder, calls = self._builder, []
        intrinsic = builder.declare("llvm.experimental.stackmap", "void", "i64", "i32", "...")
        for anchor in self._mapped:
            live = self._operands(anchor)
            identity = self._new_site(anchor, "call" if anchor.is_real_call else "branch", _MAP)
            calls.append(builder.call(intrinsic, identity, builder.integer(0), *live))
            calls[-1].add_attribute("noduplicate")
            calls += (Instruction(value) for value in live if value not in self._maps.names and not _is_slot(value))
        return calls

    def number_copies(self, copies: Mapping[int, int]) -> None:
        """Give the traced body's copies of the patchpoints their own IDs."""
        for call in self._patchpoints:
            identity = call.operand(0)
            Value(copies[call]).set_operand(0, identity.with_integer(identity.integer + _TRACED))

    def _new_site(self, anchor: Instruction, kind: str, *versions: int) -> Value:
        """Add a site to the table for each version, and return the first one's ID."""
        sites, places = self._maps.sites, self._maps.places
        # A block on a split edge goes by the block that it leaves.
        place = places.get(anchor) or places[anchor.block.users()[0]]
        number, names = sites[-1].id // 4 + 1 if sites else 1, [self._maps.names[v] for v in self._live[anchor]]
        sites += [MapSite(4 * number + v, kind, v != _MAP, v != _UNTRACED, *place, names) for v in versions]
        return self._builder.integer(4 * number + versions[0], 64)

    def _operands(self, anchor: Instruction) -> list[Value]:
        """The live values at an anchor. One that fits no register is stored in an alloca, and passed by its address."""
        live = self._live[anchor]
        for value in live:
            if not _fits_a_register(value.type):
                if value not in self._slots:
                    self._slots[value] = self._builder.before(self._blocks[0].start).alloca(value.type)
                self._builder.before(anchor).store(value, self._slots[value])
        self._builder.before(anchor)
        operands = [self._slots.get(value, value) for value in live]
        held = [value for value in operands if _may_be_recomputed(value)]
        # LLVM would recompute addresses and constants just ahead of the map, each in a register, and run out of those.
        constraint = self._maps.architecture.float_constraint
        hidden = {value: self._builder.opaque(value, constraint) for value in held[_SPARE_REGISTERS:]}
        return [hidden.get(value, value) for value in operands]


def _is_mapped(instruction: Instruction) -> bool:
    chooses = instruction.opcode in (Op.BRANCH, Op.SWITCH, Op.INDIRECT_BRANCH) and len(instruction.successors()) > 1
    return chooses or instruction.is_real_call


def _is_slot(value: Value) -> bool:
    return Instruction(value).opcode == Op.ALLOCA


def _may_be_recomputed(value: Value) -> bool:
    is_plain = value.type.spelling in ("ptr", "i8", "i16", "i32", "i64", "float", "double")
    return is_plain and value.kind != Kind.ARGUMENT and not _is_slot(value)


def _fits_a_register(type_: Type) -> bool:
    is_word = type_.kind == TypeKind.INTEGER and type_.bits <= 64
    return is_word or type_.kind in (TypeKind.POINTER, TypeKind.FLOAT, TypeKind.DOUBLE)
