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
from rabbet.offload.abi.call_tree import CallTree, pointer_of
from rabbet.offload.abi.kernels import type_passed
from rabbet.offload.abi.runtime_calls import GRID_LAUNCHES, Grid, arguments_operand
from rabbet.system.errors import warn

_BYTES, _INTEGERS = re.compile(r"i8|\[\d+ x i8\]"), re.compile(r"i\d+")
_LONGEST_LISTING = 24


class Scalar(NamedTuple):
    """A member of a type, at any depth, that is not taken apart further."""

    offset: int
    spelling: str


class Layout(NamedTuple):
    """A type's size and members. If it is read from TBAA metadata, it has only offsets, and no size."""

    size: int | None
    members: list[Scalar]

    def agrees_with(self, other: "Layout") -> bool:
        """Allows for the padding bytes and the integers of bit-fields, which clang chooses by target."""
        if self.size != other.size:
            return False
        ours, theirs = self.members, other.members
        for leeway in (_BYTES, _INTEGERS):
            if sorted(member.spelling for member in ours) != sorted(member.spelling for member in theirs):
                ours, theirs = ([m for m in members if not leeway.fullmatch(m.spelling)] for members in (ours, theirs))
        return ours == theirs

    def __str__(self) -> str:
        listed = [f"{spelling} at {offset}" for offset, spelling in self.members[:_LONGEST_LISTING]]
        members = ", ".join([*listed, "..."] if len(self.members) > _LONGEST_LISTING else listed)
        return members if self.size is None else f"{self.size} bytes ({members})"


class Mismatch(NamedTuple):
    """A type or an argument whose layouts differ, in the words of the error."""

    what: str
    host: str
    device: str


class HostTypes:
    """The layouts that the host uses, to compare each kernel's with."""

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
        tbaa_names = [name for name, layout in used if layout.size is None and name in self._by_tbaa_name]
        for name, theirs in used:
            ours = self._by_tbaa_name.get(name, []) if theirs.size is None else self._layouts_named(name)
            if not ours or any(layout.agrees_with(theirs) for layout in ours):
                continue
            mismatch = Mismatch(f"the type {_plain(name)}", str(ours[0]), str(theirs))
            if theirs.size is None or _is_surely_one_type(name, kernel.name, tbaa_names):
                return mismatch
            if not device.named_metadata("llvm.errno.tbaa"):
                sides = f"{mismatch.host} on the host and {mismatch.device} on the device"
                warn(f"{mismatch.what} is {sides}, if it is one type")
        return None

    def _passed_by(self, stub: Function) -> list[Type] | None:
        """The types of the arguments that a stub passes. None if they cannot be read."""
        launch = next((call for call in calls_in(stub) if call.callee_name in GRID_LAUNCHES), None)
        if not launch or not Grid.of(launch):
            return None
        slots = {}
        for user, pointer in uses_of_memory(launch.operand(arguments_operand(launch))):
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
    def _by_tbaa_name(self) -> dict[str, list[Layout]]:
        """Type-based alias analysis keeps each structure's offsets, also once optimized code has lost its type."""
        found = defaultdict(list)
        for name, members in re.findall(r'(?m)^!\d+ = !\{!("[^"]+")((?:, !\d+, i64 \d+){2,})\}', self._text):
            found[unquote(name)].append(_offsets_only([int(each) for each in re.findall(r"i64 (\d+)", members)]))
        return found


def layout_of(module: Module, type_: Type) -> Layout:
    return Layout(module.size_of(type_), list(_members(module, type_, 0)))


def _members(module: Module, type_: Type, offset: int) -> Iterator[Scalar]:
    if type_.name.startswith("union."):
        yield Scalar(offset, f"a union of {module.size_of(type_)} bytes")
    elif type_.kind == TypeKind.STRUCTURE:
        for start, member in members_at(module, type_):
            yield from _members(module, member, offset + start)
    elif type_.kind == TypeKind.ARRAY and "%" in type_.spelling:
        yield from _members(module, type_.element, offset)
    elif type_.kind == TypeKind.POINTER:
        yield Scalar(offset, "ptr" if module.size_of(type_) == 8 else f"ptr of {module.size_of(type_)} bytes")
    else:
        yield Scalar(offset, "i8" if type_.spelling == "i1" else type_.spelling)


def _structures_used(device: Module, kernel: Function) -> Iterator[tuple[str, Layout]]:
    """The name and layout of each structure that the kernel takes by value or accesses through an argument."""
    tree, seen = CallTree(kernel), set[int]()
    passed = (type_passed(kernel, number) for number in range(len(kernel.parameters())))
    yield from ((each.name, layout_of(device, each)) for each in passed if each.name)
    for function in tree.functions:
        for instruction in with_opcodes(blocks_of(function), (Op.ELEMENT_POINTER, Op.LOAD, Op.STORE)):
            is_gep = instruction.opcode == Op.ELEMENT_POINTER
            tag = attached_to(instruction, "tbaa")
            subject = _without_arrays(indexed_type(instruction)) if is_gep else tag and tag.member(0)
            if not subject or subject in seen:
                continue
            if not tree.roots_of(pointer_of(instruction), through_loads=True).parameters:
                continue
            seen.add(subject)
            if isinstance(subject, Type):
                if subject.name:
                    yield subject.name, layout_of(device, subject)
            elif len(members := subject.members()) > 3:
                yield members[0].string, _offsets_only([member.integer for member in members[2::2]])


def _is_surely_one_type(name: str, kernel: str, tbaa_names: Sequence[str]) -> bool:
    """Two IR types of one name may be different instances of a template, or local to different functions. Only a
    mangled name rules that out.
    """
    identifier = _plain(name).rpartition("::")[2]
    mangled = re.compile(rf"{len(identifier)}{re.escape(identifier)}(?!I)")
    return "_Z" not in kernel or any(map(mangled.search, (kernel, *tbaa_names)))


def _without_arrays(type_: Type) -> Type:
    return _without_arrays(type_.element) if type_.kind == TypeKind.ARRAY else type_


def _offsets_only(offsets: Sequence[int]) -> Layout:
    return Layout(None, [Scalar(offset, "a member") for offset in offsets])


def _type_at(address: Value) -> Type | None:
    if address.kind == Kind.ARGUMENT:
        return passed_type(parent_of(address), parent_of(address).parameters().index(address))
    return Instruction(address).allocated_type if Instruction(address).opcode == Op.ALLOCA else None


def _stem(name: str) -> str:
    """Without the number that LLVM adds to tell structures of one name apart."""
    return re.sub(r"(\.\d+)+$", "", name)


def _plain(name: str) -> str:
    """As the source spells it."""
    return re.sub(r"^(struct\.|class\.|union\.|_ZTS\d*)", "", _stem(name))
