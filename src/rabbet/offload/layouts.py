"""Checking that what crosses a launch is laid out alike on both sides."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from rabbet.llvm.attributes import passed_type
from rabbet.llvm.instructions import Instruction, Op, blocks_of, calls_in, parent_of, with_opcodes
from rabbet.llvm.memory import indexed_type, members_at, place_of, structure_named, uses_of_memory
from rabbet.llvm.metadata import attached_to
from rabbet.llvm.module import Module, unquote
from rabbet.llvm.types import Type, TypeKind
from rabbet.llvm.values import Function, Kind, Value
from rabbet.offload.interfaces import GRID_LAUNCHES, Grid
from rabbet.offload.kernels import type_passed
from rabbet.offload.reach import Reach
from rabbet.system.errors import warn

_BYTES, _INTEGERS = re.compile(r"i8|\[\d+ x i8\]"), re.compile(r"i\d+")
_LONGEST_LISTING = 24


class Member(NamedTuple):
    offset: int
    spelling: str


class Layout(NamedTuple):
    size: int | None
    members: list[Member]

    def agrees_with(self, other: "Layout") -> bool:
        """Clang pads with bytes, and packs bit-fields into integers, as suits each target."""
        if self.size != other.size:
            return False
        ours, theirs = self.members, other.members
        for leeway in (_BYTES, _INTEGERS):
            if sorted(member.spelling for member in ours) != sorted(member.spelling for member in theirs):
                ours, theirs = ([m for m in members if not leeway.fullmatch(m.spelling)] for members in (ours, theirs))
        return ours == theirs

    def __str__(self) -> str:
        listed = [f"{spelling} at {offset}" for offset, spelling in self.members[:_LONGEST_LISTING]]
        members = ", ".join(listed + ["..."] * (len(self.members) > _LONGEST_LISTING))
        return members if self.size is None else f"{self.size} bytes ({members})"


class Mismatch(NamedTuple):
    what: str
    host: str
    device: str


class HostTypes:
    def __init__(self, host: Module) -> None:
        self._host = host

    def compare_passed(self, stub: Function, device: Module, kernel: Function) -> Mismatch | None:
        """The stub shows exactly what the host passes: it lists the address of each argument."""
        if (passed := self._passed_by(stub)) is None:
            return None
        if len(passed) != (count := len(kernel.parameters())):
            return Mismatch("its list of parameters", f"{len(passed)} parameters", f"{count} parameters")
        for number, ours in enumerate(passed):
            theirs = type_passed(kernel, number)
            layouts = layout_of(self._host, ours), layout_of(device, theirs)
            # A small structure may be passed as a number.
            are_alike = (ours.kind == TypeKind.STRUCTURE) == bool(passed_type(kernel, number))
            if not (layouts[0].agrees_with(layouts[1]) if are_alike else layouts[0].size == layouts[1].size):
                name = f" ({_plain(ours.name or theirs.name)})" if ours.name or theirs.name else ""
                return Mismatch(f"argument {number + 1}{name}, which is passed by value,", *map(str, layouts))
        return None

    def compare_pointed_to(self, device: Module, kernel: Function) -> Mismatch | None:
        """Pointers have no types, so this goes by the structures that the kernel uses behind its arguments."""
        used = list(_structures_used(device, kernel))
        aliasing_names = [name for name, layout in used if layout.size is None and name in self._by_aliasing_name]
        for name, theirs in used:
            ours = self._by_aliasing_name.get(name, []) if theirs.size is None else self._layouts_named(name)
            if not ours or any(layout.agrees_with(theirs) for layout in ours):
                continue
            mismatch = Mismatch(f"the type {_plain(name)}", str(ours[0]), str(theirs))
            if theirs.size is None or _is_surely_one_type(name, kernel.name, aliasing_names):
                return mismatch
            if not device.named_metadata("llvm.errno.tbaa"):
                sides = f"{mismatch.host} on the host and {mismatch.device} on the device"
                warn(f"{mismatch.what} is {sides}, if it is one type")
        return None

    def _passed_by(self, stub: Function) -> list[Type] | None:
        launch = next((call for call in calls_in(stub) if call.callee_name in GRID_LAUNCHES), None)
        if not launch or launch.argument_count != Grid.COUNT:
            return None
        slots = {}
        for user, pointer in uses_of_memory(launch.operand(Grid.ARGUMENTS)):
            if Instruction(user).opcode == Op.STORE:
                slots[place_of(self._host, pointer).offset] = _type_at(user.operand(0))
        types = [slots.get(8 * number) for number in range(len(slots))]
        return None if None in types else [each for each in types if each]

    def _layouts_named(self, name: str) -> list[Layout]:
        if _plain(name).endswith("anon"):
            return []
        structures = (structure_named(self._host, each) for each in self._structure_names if _stem(each) == _stem(name))
        return [layout_of(self._host, structure) for structure in structures if structure.is_sized]

    @cached_property
    def _text(self) -> str:
        return self._host.to_text()

    @cached_property
    def _structure_names(self) -> list[str]:
        return [unquote(name) for name in re.findall(r"(?m)^%(.+?) = type ", self._text)]

    @cached_property
    def _by_aliasing_name(self) -> dict[str, list[Layout]]:
        """Type-based alias analysis keeps each structure's offsets, also once optimized code has lost its type."""
        found = defaultdict(list)
        for name, members in re.findall(r'(?m)^!\d+ = !\{!("[^"]+")((?:, !\d+, i64 \d+){2,})\}', self._text):
            found[unquote(name)].append(_offsets_only([int(each) for each in re.findall(r"i64 (\d+)", members)]))
        return found


def layout_of(module: Module, type_: Type) -> Layout:
    return Layout(module.size_of(type_), list(_members(module, type_, 0)))


def _members(module: Module, type_: Type, offset: int) -> Iterator[Member]:
    if type_.name.startswith("union."):
        yield Member(offset, f"a union of {module.size_of(type_)} bytes")
    elif type_.kind == TypeKind.STRUCTURE:
        for start, member in members_at(module, type_):
            yield from _members(module, member, offset + start)
    elif type_.kind == TypeKind.ARRAY and "%" in type_.spelling:
        yield from _members(module, type_.element, offset)
    elif type_.kind == TypeKind.POINTER:
        yield Member(offset, "ptr" if module.size_of(type_) == 8 else f"ptr of {module.size_of(type_)} bytes")
    else:
        yield Member(offset, "i8" if type_.spelling == "i1" else type_.spelling)


def _structures_used(device: Module, kernel: Function) -> Iterator[tuple[str, Layout]]:
    reach, seen = Reach(kernel), set[int]()
    passed = (type_passed(kernel, number) for number in range(len(kernel.parameters())))
    yield from ((each.name, layout_of(device, each)) for each in passed if each.name)
    for function in reach.functions:
        for instruction in with_opcodes(blocks_of(function), (Op.ELEMENT_POINTER, Op.LOAD, Op.STORE)):
            is_step = instruction.opcode == Op.ELEMENT_POINTER
            tag = attached_to(instruction, "tbaa")
            subject = _without_arrays(indexed_type(instruction)) if is_step else tag and tag.member(0)
            if not subject or subject in seen:
                continue
            pointer = instruction.operand(instruction.opcode == Op.STORE)
            if not reach.roots_of(pointer, through_loads=True).parameters:
                continue
            seen.add(subject)
            if isinstance(subject, Type):
                if subject.name:
                    yield subject.name, layout_of(device, subject)
            elif len(members := subject.members()) > 3:
                yield members[0].string, _offsets_only([member.integer for member in members[2::2]])


def _is_surely_one_type(name: str, kernel: str, aliasing_names: Sequence[str]) -> bool:
    """In IR, all instances of a template have its name, and a local type has no trace of its function."""
    identifier = _plain(name).rpartition("::")[2]
    mangled = re.compile(rf"{len(identifier)}{re.escape(identifier)}(?!I)")
    return "_Z" not in kernel or any(map(mangled.search, (kernel, *aliasing_names)))


def _without_arrays(type_: Type) -> Type:
    return _without_arrays(type_.element) if type_.kind == TypeKind.ARRAY else type_


def _offsets_only(offsets: Sequence[int]) -> Layout:
    return Layout(None, [Member(offset, "a member") for offset in offsets])


def _type_at(address: Value) -> Type | None:
    if address.kind == Kind.ARGUMENT:
        return passed_type(parent_of(address), parent_of(address).parameters().index(address))
    return Instruction(address).allocated_type if Instruction(address).opcode == Op.ALLOCA else None


def _stem(name: str) -> str:
    """LLVM numbers the structures that have the same name."""
    return re.sub(r"(\.\d+)+$", "", name)


def _plain(name: str) -> str:
    return re.sub(r"^(struct\.|class\.|union\.|_ZTS\d*)", "", _stem(name))
