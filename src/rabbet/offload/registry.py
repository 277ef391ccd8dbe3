"""What a host tells the runtime of its devices' kernels and variables.

The host knows each by an address of its own, the handle, and the device by a name. A constructor registers the pair,
or an entry in a section lists it. IR that was emitted without a device binary has neither, and the name is then read
from the stub's.
"""

import re
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of
from rabbet.offload import interfaces
from rabbet.offload.interfaces import STUB, Entry, calls_of

_REGISTERED_HANDLE, _REGISTERED_NAMES = 1, (2, 3)


class Registered(NamedTuple):
    name: str
    """On the device."""
    handle: Global
    records: list[Value]
    """The calls and entries that register it."""

    @property
    def stub(self) -> Function | None:
        """CUDA's is the handle itself, and HIP's handle points to it."""
        handle = self.handle
        target = handle.initializer if handle.kind == Kind.VARIABLE and not handle.is_declaration else handle
        return Function(target) if target.kind == Kind.FUNCTION and STUB in target.name else None

    def users(self) -> list[Value]:
        """Those of the handle, less its registrations."""
        rows = [Global(record).initializer for record in self.records if record.kind == Kind.VARIABLE]
        others = (user for user in self.handle.users() if user not in self.records and user not in rows)
        return [user for user in others if Instruction(user).opcode or user.kind in Kind.GLOBALS or holders_of([user])]


def kernels_of(host: Module) -> list[Registered]:
    found = _recorded(host, interfaces.KERNEL_REGISTRATIONS, variables=False)
    known = {kernel.handle for kernel in found} | {kernel.stub for kernel in found}
    for symbol in host.globals():
        if STUB in symbol.name and symbol not in known and symbol.kind != Kind.ALIAS and not symbol.is_declaration:
            pointers = [holder for holder in holders_of([symbol]) if holder.name == _kernel_name(symbol.name)]
            found.append(Registered(_kernel_name(symbol.name), pointers[0] if pointers else symbol, []))
    return found


def variables_of(host: Module) -> list[Registered]:
    return _recorded(host, interfaces.VARIABLE_REGISTRATIONS, variables=True)


def entries_of(module: Module) -> list[Global]:
    """Devices have them too."""
    entries = (each for each in module.variables() if each.section == interfaces.ENTRY_SECTION)
    return [entry for entry in entries if not entry.is_declaration and len(entry.initializer.elements()) == Entry.COUNT]


def address_in(entry: Global) -> Global | None:
    return next(iter(entry.initializer.elements()[Entry.ADDRESS].globals_within()), None)


def entries_for(symbol: Global) -> list[Value]:
    rows = (user for user in holders_of([symbol]) if user.kind == Kind.VARIABLE)
    return [entry for entry in rows if entry.section == interfaces.ENTRY_SECTION]


def register_like(module: Module, record: Value, handle: Global, name: str) -> None:
    with Builder(module) as builder:
        text = builder.constant("", builder.string(name.encode("utf-8", "surrogateescape") + b"\0"))
        if record.kind == Kind.VARIABLE:
            row = Global(record).initializer
            members = row.elements()
            members[Entry.ADDRESS] = builder.cast_pointer(handle, members[Entry.ADDRESS].type)
            members[Entry.NAME] = builder.cast_pointer(text, members[Entry.NAME].type)
            entry = builder.constant(f".offloading.entry.{name}", builder.structure(members, row.type))
            entry.linkage, entry.section = Linkage.INTERNAL, interfaces.ENTRY_SECTION
            entry.alignment = Global(record).alignment
            module.extend_used_list(COMPILER_USED, [entry])
        else:
            call = builder.before(Instruction(record)).copy(Instruction(record))
            call.set_operand(_REGISTERED_HANDLE, handle)
            for operand in _REGISTERED_NAMES:
                call.set_operand(operand, text)


def unregister(module: Module, records: list[Value]) -> None:
    module.drop_from_used_lists([Global(record) for record in records])
    for record in records:
        if record.kind == Kind.VARIABLE:
            Global(record).delete_variable()
        else:
            Instruction(record).erase()


def _recorded(host: Module, registrations: tuple[str, ...], *, variables: bool) -> list[Registered]:
    records: list[tuple[Value, Value, Value]] = [
        (call, call.operand(_REGISTERED_HANDLE), call.operand(_REGISTERED_NAMES[0]))
        for call in reversed(calls_of(host, registrations))
    ]
    for entry in entries_of(host):
        members = entry.initializer.elements()
        # Flags mark constructors, links, managed variables and such, which are left as they are.
        if members[Entry.FLAGS].is_null and bool(members[Entry.SIZE].is_null) != variables:
            records.append((entry, members[Entry.ADDRESS], members[Entry.NAME]))
    found: dict[Value, Registered] = {}
    for record, handle, text in records:
        if handle.kind in Kind.GLOBALS and (name := _string_at(text)):
            found.setdefault(handle, Registered(name, Global(handle), [])).records.append(record)
    return list(found.values())


def _string_at(pointer: Value) -> str:
    holders = [each for each in pointer.globals_within() if each.kind == Kind.VARIABLE and not each.is_declaration]
    is_text = holders and holders[0].initializer.kind == Kind.DATA_ARRAY
    return holders[0].initializer.data.rstrip(b"\0").decode("utf-8", "surrogateescape") if is_text else ""


def _kernel_name(stub: str) -> str:
    """A mangled name spells each identifier's length before it."""
    stub = re.sub(r"\.\d+$", "", stub)
    before, _, after = stub.partition(STUB)
    digits = re.search(r"\d*$", before)
    assert digits
    # The digits may begin with the end of a namespace's name.
    for start in reversed(range(digits.start(), len(before))):
        length = int(before[start:]) - len(STUB)
        if 0 < length <= len(after) and _ends_identifiers(before[:start]):
            return f"{before[:start]}{length}{after}"
    return before + after


def _ends_identifiers(mangled: str) -> bool:
    """Whether each length in it is followed by exactly as many characters, or more."""
    position = 0
    while length := re.compile(r"\d+").search(mangled, position):
        position = length.end() + int(length[0])
    return position <= len(mangled)
