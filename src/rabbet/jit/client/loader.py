"""Loading all that a look-up has reached into this process, and unloading modules again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from rabbet import arch
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.placement import JitContext, Placement, StubBlock
from rabbet.jit.client.reachability import Reachability, Referent
from rabbet.jit.client.symbols import FixedAddress, JitModule, JitSymbol
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.summary import EAGER, Instance, ReadOptions
from rabbet.system.errors import RabbetError

_MOST_UNRELEASED = 8
# In an executable, a linker relaxes the calls of this away, so a program never calls its own definition.
_TLS_GET_ADDR = "__tls_get_addr"


class UnforeseenUse(Exception):
    """An eager part's object uses a name that its IR does not. That is now recorded, so the load can be tried again."""


class Loader:
    """Places modules, binds their names, and tells the server what it may forget."""

    def __init__(self, context: JitContext) -> None:
        self.loaded: dict[JitModule, None] = {}
        """In the order of their constructors."""
        self._context, self._server = context, context.server
        self._offered: dict[JitModule, Instance] = {}
        """The instance that came with each added module, until it is used."""
        self._to_release: list[int] = []
        """The numbers for the next `Release`."""
        self._orphans: list[StubBlock] = []
        """The stubs of unloaded modules."""
        self._redirected: set[int] = set()
        """The addresses that lead to another module's definition."""
        self._dead_end: StubBlock | None = None
        """A stub of no module, whose first call is an error."""

    def add_module(self, name: str, content: bytes, options: ReadOptions) -> JitModule:
        """Unlike the other methods, any number of threads may be in this one."""
        request = requests.AddModule(name, content, options, self._take_releases())
        number, summary, instance = self._server.call(request)
        module = JitModule(name, number, summary, is_optimized=bool(options.optimize and options.optimize.name != "0"))
        self._offered[module] = instance
        return module

    def load(self, reach: Reachability, expected: Sequence[JitSymbol]) -> list[JitModule]:
        """Returns the modules that were not there before. If it fails, nothing has changed."""
        fresh = sorted((module for module in reach.parts if module not in self.loaded), key=lambda m: m.number)
        try:
            laid_out: dict[JitModule, None] = {}
            for module in fresh:
                module.placement = Placement(self._context, module.name, module.summary, self._instance_for(module))
            for module in fresh:
                self._lay_out(module, reach, laid_out, waiting=[])
            addresses = self._bind(reach, fresh, expected)
            # An ifunc's resolver runs as its library is loaded, and may read any data.
            for module in sorted(laid_out, key=lambda module: module.summary.needs_loader):
                module.placed.load(addresses[module])
        except BaseException:
            self.unload([module for module in fresh if module.placement])
            raise
        self._commit(reach)
        self.loaded.update(dict.fromkeys(fresh))
        return fresh

    def imports_of(self, parts: Sequence[tuple[JitModule, int]]) -> list[list[str]]:
        return self._server.call(requests.ListImports([(module.number, part) for module, part in parts]))

    def compile_now(self, module: JitModule, parts: Iterable[int]) -> None:
        stubs = module.placed.stubs
        for first in (number for part in parts for number in module.summary.parts[part].stubs[:1]):
            self._context.runtime.fetch(stubs.home, stubs.address(first))

    def relink(self, symbol: JitSymbol, *, keeps_old_code: bool) -> None:
        """The symbol has a new address. Each function that uses it is linked anew at its next call."""
        for module in (user for user in symbol.users if user in self.loaded):
            parts = [at for at, part in enumerate(module.summary.parts) if at != EAGER and symbol.name in part.uses]
            address = {symbol.name: _address_for(module, symbol.name, symbol)}
            self._server.call(requests.Relink(module.placed.instance, parts, address, keeps_old_code))
            for number in (number for part in parts for number in module.summary.parts[part].stubs):
                stub = module.placed.stubs.address(number)
                # The stub of a function that has been replaced leads to the replacement.
                if stub not in self._redirected:
                    self._context.runtime.write_jump(stub, stub + arch.host_stubs().JUMP_BYTES)
                if not keeps_old_code:
                    self._context.runtime.uninstall(module.placed.instance, arch.host_stubs().offset_of(number))

    def cut_off(self, symbols: Iterable[JitSymbol], module: JitModule) -> None:
        """Make the addresses that still lead to a removed module lead to an error."""
        for symbol in symbols:
            if (fixed := symbol.fixed) and fixed.leads_to is module:
                if self._dead_end is None:
                    owner, home = self._server.call(requests.Reserve(arch.host_stubs().offset_of(1)))
                    self._dead_end = StubBlock(self._context, 1, owner, owner, home)
                self._context.runtime.write_jump(fixed.address, self._dead_end.address(0))
                fixed.leads_to = None
                self._redirected.add(fixed.address)

    def unload(self, modules: Sequence[JitModule]) -> None:
        for module in reversed(modules):
            placement, module.placement = module.placed, None
            self.loaded.pop(module, None)
            placement.unload()
            self._orphans.append(placement.stubs)
            self._to_release += placement.owners

    def forget(self, module: JitModule) -> None:
        self._to_release += (module.number, *self._offered.pop(module, ())[:2])
        # Batch the removals of tiny modules: a message for each would cost more than the module.
        is_tiny = len(module.summary.definitions) <= 1 and len(module.summary.parts[EAGER].content) == 1
        if (not is_tiny or len(self._to_release) > _MOST_UNRELEASED) and (releases := self._take_releases()):
            with suppress(RabbetError):  # A server that has died holds nothing.
                self._server.call(requests.Release(releases))

    def free_stubs(self) -> None:
        """Free the stubs of unloaded modules, unless one of them is still a symbol's address."""
        for stubs in [stubs for stubs in self._orphans if not stubs.fixed_count]:
            self._orphans.remove(stubs)
            self._redirected.difference_update(map(stubs.address, range(stubs.count)))
            self._context.runtime.uninstall(stubs.owner)
            self._to_release.append(stubs.owner)

    def shut_down(self) -> None:
        for stubs in filter(None, (*self._orphans, self._dead_end)):
            self._context.runtime.uninstall(stubs.owner)
        for owner in self._context.gates:
            self._context.runtime.uninstall(owner)
        self._server.close()

    def _take_releases(self) -> list[int]:
        """Needs no lock. A forked child releases nothing, since its parent may still use it."""
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._to_release.pop())
        return taken if self._server.is_ours else []

    def _instance_for(self, module: JitModule) -> Instance:
        offered = self._offered.pop(module, None)
        # A forked child may bind names otherwise than its parent does.
        if offered and self._server.is_ours:
            return offered
        return self._server.call(requests.Instantiate(module.number))

    def _lay_out(
        self, module: JitModule, reach: Reachability, done: dict[JitModule, None], waiting: list[JitModule]
    ) -> None:
        """Find the eager part's addresses, after those of the modules whose thread-locals it uses."""
        if module in done or module in self.loaded:
            return
        if module in waiting:
            raise RabbetError(
                f"cannot load {module.name} and {waiting[-1].name}: each uses a thread-local of the other's; "
                "join the two with rabbet.link, and add that"
            )
        links, providers = reach.links[module], []
        used = dict.fromkeys((*module.summary.parts[EAGER].uses, *module.summary.may_use, *module.unforeseen))
        foreign = [name for name in used if name in links and not _is_own_eager(module, name, links[name])]
        for link in map(links.get, foreign):
            if isinstance(link, JitSymbol) and link.winner and link.definition and link.definition.is_thread_local:
                self._lay_out(link.winner, reach, done, [*waiting, module])
                providers.append(link.winner.placed)
        if module.summary.needs_loader:
            self._check_object(module, reach, module.placed.compile_for_loader(foreign), foreign)
        module.placed.lay_out(foreign, providers)
        done[module] = None

    def _check_object(self, module: JitModule, reach: Reachability, imports: list[str], foreign: list[str]) -> None:
        """Find the libcalls of an eager part, which the dynamic loader would bind to the process ahead of the JIT."""
        own = module.summary.definitions.get(_TLS_GET_ADDR)
        if (own and own.part == EAGER) or (_TLS_GET_ADDR in foreign and reach.defines(_TLS_GET_ADDR)):
            raise RabbetError(f"cannot load {module.name}: its thread-locals need the system's '{_TLS_GET_ADDR}'")
        bound = {*foreign, *module.summary.parts[EAGER].uses, *module.unforeseen, _TLS_GET_ADDR}
        added = (name for name in imports if name not in bound and "@" not in name)
        if unforeseen := [name for name in added if reach.defines(name) or self._context.libraries.find_given(name)]:
            module.unforeseen += unforeseen
            raise UnforeseenUse

    def _bind(
        self, reach: Reachability, fresh: list[JitModule], expected: Sequence[JitSymbol]
    ) -> dict[JitModule, dict[str, int]]:
        """Send the server the addresses for each module's names, and return them."""
        addresses = {
            module: {name: _address_for(module, name, link) for name, link in links.items()}
            for module, links in reach.links.items()
        }
        for module, libcalls in reach.presumed.items():
            addresses[module] |= {libcall.name: _address_for(module, libcall.name, libcall) for libcall in libcalls}
        if any(addresses.values()):
            upcoming = {module.placed.instance: list(module.summary.constructors) for module in fresh}
            for symbol in expected:
                if symbol.winner:
                    upcoming.setdefault(symbol.winner.placed.instance, []).append(symbol.name)
            self._server.call(requests.Bind({m.placed.instance: more for m, more in addresses.items()}, upcoming))
        return addresses

    def _commit(self, reach: Reachability) -> None:
        """Record what the load has bound, and redirect the addresses whose definition has changed."""
        for module, links in reach.links.items():
            module.checked |= reach.parts[module]
            for name, link in links.items():
                if isinstance(link, JitSymbol):
                    module.bound[name] = link
                    link.users.add(module)
                    if module.summary.escaping is None or name in module.summary.escaping:
                        link.note_address_given()
                elif link is not None:
                    module.bound[name] = None
        for module, libcalls in reach.presumed.items():
            module.presumed.update(libcalls)
            for libcall in libcalls:
                libcall.presumed_users.add(module)
        for symbol in reach.symbols:
            winner, definition, fixed = symbol.winner, symbol.definition, symbol.fixed
            assert winner and definition
            address = winner.placed.address_of(symbol.name)
            if fixed is None:
                stubs = None if definition.stub is None else winner.placed.stubs
                symbol.fixed = FixedAddress(address, definition, winner, stubs)
                if stubs:
                    stubs.fixed_count += 1
            elif fixed.leads_to is not winner:
                self._redirected.add(fixed.address)
                if address == fixed.address:  # Its first owner wins again, so the jump must fall through.
                    self._redirected.remove(address)
                    address += arch.host_stubs().JUMP_BYTES
                self._context.runtime.write_jump(fixed.address, address)
                fixed.leads_to = winner


def _is_own_eager(module: JitModule, name: str, link: Referent) -> bool:
    own = module.summary.definitions.get(name)
    is_own = link is None or (isinstance(link, JitSymbol) and link.winner is module and not link.fixed)
    return is_own and own is not None and own.part == EAGER


def _address_for(module: JitModule, name: str, link: Referent) -> int:
    if not isinstance(link, JitSymbol):
        return module.placed.address_of(name) if link is None else link
    if link.winner:
        return link.fixed.address if link.fixed else link.winner.placed.address_of(name)
    if isinstance(link.given, Callback):
        return link.given.address_for((module.summary.imports.get(name) or module.summary.definitions[name]).type)
    assert link.given is not None
    return link.given
