"""What a host tells the runtime of its devices' kernels and variables.

The host knows each by an address of its own, the handle, and the device by a name. A constructor registers the pair,
or an entry in a section lists it. IR that was emitted without a device binary has neither, and the name is then read
from the stub's.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.llvm.instructions import Instruction
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.module import COMPILER_USED, USED_LISTS, Module
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, holders_of
from rabbet.offload.abi.runtime_calls import STUB, calls_of

_KERNEL_REGISTRATIONS = ("__cudaRegisterFunction", "__hipRegisterFunction")
_VARIABLE_REGISTRATIONS = ("__cudaRegisterVar", "__hipRegisterVar")
BINARY_REGISTRATIONS = ("__cudaRegisterFatBinary", "__hipRegisterFatBinary")
ENTRY_SECTION = "llvm_offload_entries"
_REGISTERED_HANDLE, _REGISTERED_NAMES = 1, (2, 3)
_REQUIRES, _UNIFIED_MEMORY = 0x10, 0x8


class _Entry:
    """The indices of the members of an offload entry, the structure that lists one symbol for the runtime."""

    FLAGS, ADDRESS, NAME, SIZE, DATA, COUNT = 3, 4, 5, 6, 7, 9


class Registered(NamedTuple):
    """A device's kernel or variable, as the host knows it."""

    name: str
    """On the device."""
    handle: Global
    records: list[Value]
    """The calls and entries that register it."""

    @property
    def stub(self) -> Function | None:
        """The host function that launches the kernel. In CUDA it is the handle, and HIP's handle points to it."""
        handle = self.handle
        target = handle.initializer if handle.kind == Kind.VARIABLE and not handle.is_declaration else handle
        return Function(target) if target.kind == Kind.FUNCTION and STUB in target.name else None

    def users(self) -> list[Value]:
        """The handle's users, other than its registrations and dead constants."""
        rows = [Global(record).initializer for record in self.records if record.kind == Kind.VARIABLE]
        others = (user for user in self.handle.users() if user not in self.records and user not in rows)
        return [user for user in others if Instruction(user).opcode or user.kind in Kind.GLOBALS or holders_of([user])]


def kernels_of(host: Module) -> list[Registered]:
    """Those that the host registers, and those of which it only has the stub."""
    found = _recorded(host, _KERNEL_REGISTRATIONS, variables=False)
    known = {kernel.handle for kernel in found} | {kernel.stub for kernel in found}
    for symbol in host.globals():
        if STUB in symbol.name and symbol not in known and symbol.kind != Kind.ALIAS and not symbol.is_declaration:
            pointers = [holder for holder in holders_of([symbol]) if holder.name == _kernel_name(symbol.name)]
            found.append(Registered(_kernel_name(symbol.name), pointers[0] if pointers else symbol, []))
    return found


def variables_of(host: Module) -> list[Registered]:
    return _recorded(host, _VARIABLE_REGISTRATIONS, variables=True)


def entries_of(module: Module) -> list[Global]:
    """The module's offload entries. Devices have them too."""
    entries = (each for each in module.variables() if each.section == ENTRY_SECTION)
    return [
        entry for entry in entries if not entry.is_declaration and len(entry.initializer.elements()) == _Entry.COUNT
    ]


def shares_host_memory(host: Module) -> bool:
    """Whether it has OpenMP's `requires unified_shared_memory`."""
    rows = (entry.initializer.elements() for entry in entries_of(host))
    return any(row[_Entry.FLAGS].integer == _REQUIRES and row[_Entry.DATA].integer & _UNIFIED_MEMORY for row in rows)


def address_in(entry: Global) -> Global | None:
    return next(iter(entry.initializer.elements()[_Entry.ADDRESS].globals_within()), None)


def entries_for(symbol: Global) -> list[Value]:
    return [each for each in holders_of([symbol]) if each.kind == Kind.VARIABLE and each.section == ENTRY_SECTION]


def register_like(module: Module, record: Value, handle: Global, name: str) -> None:
    """Register a further symbol in the way of `record`, which is an offload entry or a registering call."""
    with Builder(module) as builder:
        text = builder.constant("", builder.string(name.encode("utf-8", "surrogateescape") + b"\0"))
        if record.kind == Kind.VARIABLE:
            row = Global(record).initializer
            members = row.elements()
            members[_Entry.ADDRESS] = builder.cast_pointer(handle, members[_Entry.ADDRESS].type)
            members[_Entry.NAME] = builder.cast_pointer(text, members[_Entry.NAME].type)
            entry = builder.constant(f".offloading.entry.{name}", builder.structure(members, row.type))
            entry.linkage, entry.section = Linkage.INTERNAL, ENTRY_SECTION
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
        if members[_Entry.FLAGS].is_null and bool(members[_Entry.SIZE].is_null) != variables:
            records.append((entry, members[_Entry.ADDRESS], members[_Entry.NAME]))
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
    """Remove `__device_stub__` from a stub's name. If it is mangled, the identifier's length must shrink too."""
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
    """Whether this start of a mangled name ends outside any identifier."""
    position = 0
    while length := re.compile(r"\d+").search(mangled, position):
        position = length.end() + int(length[0])
    return position <= len(mangled)


def is_used_on_device(symbol: Global, devices: Sequence[Module]) -> bool:
    """Whether more than its offload entry refers to it, in any device module that has its name."""
    namesakes = [each for device in devices for each in device.find_all([symbol.name])]
    return any(h.section != ENTRY_SECTION and h.name not in USED_LISTS for h in holders_of(namesakes))
