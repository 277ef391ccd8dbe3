"""Who defines what, and loading the server's objects into Numba's own engine.

Objects have Numba's real names, so the engine links them with each other and with the code that Numba compiles itself.
"""

import atexit
import ctypes
import itertools
import os
import sys
import threading
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import llvmlite
from llvmlite import binding

from rabbet.jit.client.connection import Connection
from rabbet.numba.modules import Module
from rabbet.numba.requests import AddUnit, GetObjects, Settings
from rabbet.numba.stubs import Stubs
from rabbet.system.errors import RabbetError, warn
from rabbet.tasks.cache.keys import digest
from rabbet.tasks.cache.sharing import SharedPlace
from rabbet.tasks.cache.store import Store
from rabbet.tasks.pool import usable_cpus
from rabbet.tasks.session import SessionOptions
from rabbet.toolchain.tools import Toolchain

_SERVE = "import rabbet.numba.server as s; s.serve()"


class Unit:
    """Modules of one library that become one object: a wrapper, or all that is no wrapper."""

    def __init__(self, number: int, library: Any, modules: Sequence[Module]) -> None:
        self.number, self.library = number, library
        self.defined = [name for module in modules for name in module.defined]
        self.users: list[Unit] = []
        self.addresses: dict[str, int] = {}
        """Of its functions, once it is loaded."""


class Linker:
    """Use it only while holding its `lock`."""

    def __init__(self, codegen: Any) -> None:
        self.is_working = True
        self.lock = threading.RLock()
        """Not Numba's: a first call must not wait for another thread's type inference, which in a fork never ends."""
        self.owners: dict[str, Unit] = {}
        self._stubs = Stubs(codegen._engine)
        self._awaited: list[Unit] = []
        """The wrappers of the functions that the program itself has had compiled."""
        self._engine, self._store = codegen._engine, Store.from_environment()
        self._units: dict[int, Unit] = {}
        self._loaded: set[int] = set()
        self._numbers = itertools.count()
        self._slots: dict[str, Any] = {}
        self._environments: dict[str, int] = {}
        self._bound: dict[str, tuple[int | None, list[Unit]]] = {}
        """For each symbol of the process that waiting units declare: its address at that time, and those units."""
        toolchain = _toolchain()
        self._identity = toolchain.identity()
        options = SessionOptions(
            toolchain, self._store, usable_cpus(), may_fork=True, shared=SharedPlace.from_environment()
        )
        self._server = Connection(options, _SERVE, os.path.dirname(os.path.dirname(llvmlite.__file__)))
        # Those that are registered last are taken first.
        for lock in (binding.ffi.lib._lock._lock, self.lock):
            os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
        atexit.register(self._load_awaited)

    def check(self, module: Module, text: str) -> None:
        """Raise for bad IR now, as Numba does. Text that has passed once is not parsed again."""
        key = digest("checked by llvmlite", self._identity, module.numbered.text.encode())
        if self._store.get(key) is None:
            binding.parse_assembly(text).verify()
            self._store.put(key, [b""])
            self._store.evict_if_full()

    def add(self, library: Any, modules: Sequence[Module], linked: Sequence[bytes], settings: Settings) -> None:
        """Raises RabbetError if the server has gone."""
        groups = [[module for module in modules if not module.is_wrapper], *([m] for m in modules if m.is_wrapper)]
        # A forked child shares the server.
        units = {Unit(os.getpid() << 32 | next(self._numbers), library, group): group for group in groups if group}
        self.make_way(name for unit in units for name in unit.defined)
        self.owners |= {name: unit for unit in units for name in unit.defined}
        self._units |= {unit.number: unit for unit in units}
        for unit, group in units.items():
            declared = {name: None for module in group for name in module.declared if name not in unit.defined}
            callees = {name: self.owners[name] for name in declared if name in self.owners}
            for callee in set(callees.values()):
                callee.users.append(unit)
            self._note_addresses(unit, declared.keys() - callees.keys())
            for name, content in (slot for module in group for slot in module.slots.items()):
                self._add_slot(name, content)
            request = AddUnit(
                unit.number,
                [module.numbered for module in group],
                unit.defined,
                {name: callee.number for name, callee in callees.items()},
                {other.number for other in units if other is not unit},
                linked,
                settings,
                group[0].is_wrapper,
            )
            self._server.call(request)

    def address_of(self, unit: Unit, name: str) -> int:
        with self.lock:
            if name not in unit.addresses:
                self.load([unit])
            return unit.addresses[name]

    def stub_for(self, unit: Unit, name: str, *, is_users_own: bool) -> int:
        """An address for a wrapper, which is loaded at its first call."""
        if is_users_own:
            self._awaited.append(unit)
        return self._stubs.new(partial(self.address_of, unit, name))

    def load(self, units: Iterable[Unit]) -> None:
        """With all that they call. If the server cannot compile them, Numba does."""
        wanted = [unit for unit in units if unit.number not in self._loaded]
        try:
            if wanted and self.is_working:
                self._load_objects(self._server.call(GetObjects([unit.number for unit in wanted], self._loaded)))
        except RabbetError as error:
            self.give_up(error)
        for unit in (unit for unit in wanted if unit.number not in self._loaded):
            self._loaded.add(unit.number)
            unit.library.load_as_numba_does()
            unit.addresses = {name: self._engine.get_function_address(name) for name in unit.defined}

    def give_up(self, error: RabbetError) -> None:
        if self.is_working:
            self.is_working = False
            self._server.close()
            warn(f"{error}\nNumba compiles on its own from now on")

    def make_way(self, names: Iterable[str]) -> None:
        """These are about to be defined anew. Code that was made before must still get the old definitions."""
        for name in [name for name in names if name in self.owners]:
            self.load(_with_users([self.owners.pop(name)]))

    def set_environment(self, name: str, address: int) -> None:
        with self.lock:
            self._environments[name] = address
            self._add_slot(name, bytes(8))
            self._slots[name][:] = address.to_bytes(8, sys.byteorder)
            self.pass_environments_on([name])

    def pass_environments_on(self, names: Iterable[str]) -> None:
        """Code that Numba compiles itself has its own variables for them."""
        for name in names:
            is_there = name in self._environments and self._engine.is_symbol_defined(name)
            if is_there and (variable := self._engine.get_global_value_address(name)):
                ctypes.c_void_p.from_address(variable).value = self._environments[name]

    def _load_awaited(self) -> None:
        """A `__del__` may make a first call when the interpreter has cleared the modules that loading needs."""
        with self.lock:
            self.load(self._awaited)

    def _add_slot(self, name: str, content: bytes) -> None:
        if name not in self._slots:
            self._slots[name] = slot = ctypes.create_string_buffer(content, len(content))
            binding.add_symbol(name, ctypes.addressof(slot))

    def _note_addresses(self, unit: Unit, names: Iterable[str]) -> None:
        """Numba binds a name as it compiles, and `add_symbol` may give it another address before we load the unit."""
        for name in (name for name in names if not name.startswith("llvm.")):
            address = binding.address_of_symbol(name)
            if name in self._bound and self._bound[name][0] != address:
                self.load(_with_users(self._bound[name][1]))
                del self._bound[name]
            self._bound.setdefault(name, (address, []))[1].append(unit)

    def _load_objects(self, objects: dict[int, bytes]) -> None:
        moved = {}
        for name, (then, _) in self._bound.items():
            if then and (now := binding.address_of_symbol(name)) != then:
                moved[name] = now
                binding.add_symbol(name, then)
        try:
            for code in objects.values():
                self._engine._ee.add_object_file(binding.ObjectFileRef.from_data(code))
            self._engine.finalize_object()
        finally:
            for name, address in moved.items():
                binding.add_symbol(name, address)
        for unit in map(self._units.__getitem__, objects):
            unit.addresses = {name: self._engine.get_function_address(name) for name in unit.defined}
        self._loaded.update(objects)


def _with_users(units: Iterable[Unit]) -> list[Unit]:
    """These, and all that call them or may have inlined them."""
    found = list(dict.fromkeys(units))
    seen = set(found)
    for unit in found:
        found += (fresh := [user for user in dict.fromkeys(unit.users) if user not in seen])
        seen.update(fresh)
    return found


def _toolchain() -> Toolchain:
    """It stands for llvmlite's LLVM in cache keys. Workers load nothing for it."""
    library = os.path.join(os.path.dirname(binding.__file__), "libllvmlite.so")
    build = f"llvmlite {llvmlite.__version__} {binding.llvm_version_info} {os.path.getsize(library)}"
    return Toolchain("", "", binding.llvm_version_info[0], bundled_build=build)
