"""Bringing all that has been reached into this process, and taking modules out again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from rabbet import arch
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.placement import Placement, Site, Stubs
from rabbet.jit.client.reachability import Link, Reach
from rabbet.jit.client.symbols import Commitment, Member, Symbol
from rabbet.jit.protocol import requests
from rabbet.jit.protocol.summary import RESIDENT, Instance, Intake
from rabbet.system.errors import RabbetError

_MOST_UNTOLD = 8
# A linker turns its calls in an executable into offsets, so a program never calls its own.
_TLS_HELPER = "__tls_get_addr"


class UnforeseenUse(Exception):
    """A module's object needs more than was bound for it. The module has taken note, so the next try goes further."""


class Loader:
    def __init__(self, site: Site) -> None:
        self.loaded: dict[Member, None] = {}
        """In the order of their constructors."""
        self._site = site
        self._offered: dict[Member, Instance] = {}
        """Places that the server has made unasked."""
        self._untold: list[int] = []
        """What the server may forget, once we tell it."""
        self._orphans: list[Stubs] = []
        self._dead_end: Stubs | None = None

    def take_in(self, name: str, content: bytes, intake: Intake) -> Member:
        """Unlike the other methods, any number of threads may be in this one."""
        number, outline, instance = self._site.server.call(
            requests.AddModule(name, content, intake, self._take_untold())
        )
        member = Member(name, number, outline, is_optimized=bool(intake.optimize and intake.optimize.name != "0"))
        self._offered[member] = instance
        return member

    def load(self, reach: Reach, expected: Sequence[Symbol]) -> list[Member]:
        """Returns the modules that were not there before. If it fails, nothing has changed."""
        fresh = sorted((member for member in reach.parts if member not in self.loaded), key=lambda m: m.number)
        try:
            laid_out: dict[Member, None] = {}
            for member in fresh:
                member.placement = Placement(self._site, member.name, member.outline, self._instance_for(member))
            for member in fresh:
                self._lay_out(member, reach, laid_out, waiting=[])
            addresses = self._bind(reach, fresh, expected)
            # An ifunc's resolver runs as its library is loaded, and may read any data.
            for member in sorted(laid_out, key=lambda member: member.outline.needs_loader):
                member.placed.load(addresses[member])
        except BaseException:
            self.unload([member for member in fresh if member.placement])
            raise
        self._commit(reach)
        self.loaded.update(dict.fromkeys(fresh))
        return fresh

    def imports_of(self, parts: Sequence[tuple[Member, int]]) -> list[list[str]]:
        return self._site.server.call(requests.ListImports([(member.number, part) for member, part in parts]))

    def compile_now(self, member: Member, parts: Iterable[int]) -> None:
        stubs = member.placed.stubs
        for first in (number for part in parts for number in member.outline.parts[part].stubs[:1]):
            self._site.runtime.fetch(stubs.home, stubs.address(first))

    def cut_off(self, symbols: Iterable[Symbol], member: Member) -> None:
        """Those that still lead to the member are to lead to an error."""
        for symbol in symbols:
            if (held := symbol.commitment) and held.leads_to is member:
                if self._dead_end is None:
                    owner, home = self._site.server.call(requests.Reserve(arch.host_stubs().offset_of(1)))
                    self._dead_end = Stubs(self._site, 1, owner, owner, home)
                self._site.runtime.write_jump(held.address, self._dead_end.address(0))
                held.leads_to = None

    def unload(self, members: Sequence[Member]) -> None:
        for member in reversed(members):
            placement, member.placement = member.placed, None
            self.loaded.pop(member, None)
            placement.unload()
            self._orphans.append(placement.stubs)
            self._untold += placement.owners

    def forget(self, member: Member) -> None:
        self._untold += (member.number, *self._offered.pop(member, ())[:2])
        # Word of a tiny module can wait for the next one.
        is_tiny = len(member.outline.definitions) <= 1 and len(member.outline.parts[RESIDENT].content) == 1
        if (not is_tiny or len(self._untold) > _MOST_UNTOLD) and (untold := self._take_untold()):
            with suppress(RabbetError):  # A server that has died holds nothing.
                self._site.server.call(requests.Release(untold))

    def free_stubs(self) -> None:
        """Of modules that have gone, unless they are still some symbol's address."""
        for stubs in [stubs for stubs in self._orphans if not stubs.commitments]:
            self._orphans.remove(stubs)
            self._site.runtime.uninstall(stubs.owner)
            self._untold.append(stubs.owner)

    def shut_down(self) -> None:
        for stubs in filter(None, (*self._orphans, self._dead_end)):
            self._site.runtime.uninstall(stubs.owner)
        self._site.server.close()

    def _take_untold(self) -> list[int]:
        taken = []
        with suppress(IndexError):
            while True:
                taken.append(self._untold.pop())
        return taken if self._site.server.is_ours else []

    def _instance_for(self, member: Member) -> Instance:
        offered = self._offered.pop(member, None)
        # A forked child may bind names otherwise than its parent does.
        if offered and self._site.server.is_ours:
            return offered
        return self._site.server.call(requests.Instantiate(member.number))

    def _lay_out(self, member: Member, reach: Reach, done: dict[Member, None], waiting: list[Member]) -> None:
        if member in done or member in self.loaded:
            return
        if member in waiting:
            raise RabbetError(
                f"cannot load {member.name} and {waiting[-1].name}: each uses a thread-local of the other's; "
                "join the two with rabbet.link, and add that"
            )
        links, providers = reach.links[member], []
        used = dict.fromkeys((*member.outline.parts[RESIDENT].uses, *member.outline.may_use, *member.unforeseen))
        foreign = [name for name in used if name in links and not _is_own_resident(member, name, links[name])]
        for link in map(links.get, foreign):
            if isinstance(link, Symbol) and link.winner and link.definition and link.definition.is_thread_local:
                self._lay_out(link.winner, reach, done, [*waiting, member])
                providers.append(link.winner.placed)
        if member.outline.needs_loader:
            self._check_object(member, reach, member.placed.compile_for_loader(foreign), foreign)
        member.placed.lay_out(foreign, providers)
        done[member] = None

    def _check_object(self, member: Member, reach: Reach, imports: list[str], foreign: list[str]) -> None:
        """The loader would bind what code generation has added to the process, ahead of units and libraries."""
        own = member.outline.definitions.get(_TLS_HELPER)
        if (own and own.part == RESIDENT) or (_TLS_HELPER in foreign and reach.defines(_TLS_HELPER)):
            raise RabbetError(f"cannot load {member.name}: its thread-locals need the system's '{_TLS_HELPER}'")
        bound = {*foreign, *member.outline.parts[RESIDENT].uses, *member.unforeseen, _TLS_HELPER}
        added = (name for name in imports if name not in bound and "@" not in name)
        if unforeseen := [name for name in added if reach.defines(name) or self._site.libraries.find_given(name)]:
            member.unforeseen += unforeseen
            raise UnforeseenUse

    def _bind(self, reach: Reach, fresh: list[Member], expected: Sequence[Symbol]) -> dict[Member, dict[str, int]]:
        addresses = {
            member: {name: _address_for(member, name, link) for name, link in links.items()}
            for member, links in reach.links.items()
        }
        for member, helpers in reach.presumed.items():
            addresses[member].update((helper.name, _address_for(member, helper.name, helper)) for helper in helpers)
        if any(addresses.values()):
            upcoming = {member.placed.instance: list(member.outline.constructors) for member in fresh}
            for symbol in expected:
                if symbol.winner:
                    upcoming.setdefault(symbol.winner.placed.instance, []).append(symbol.name)
            self._site.server.call(requests.Bind({m.placed.instance: more for m, more in addresses.items()}, upcoming))
        return addresses

    def _commit(self, reach: Reach) -> None:
        for member, links in reach.links.items():
            member.checked |= reach.parts[member]
            for name, link in links.items():
                if link is not None:
                    member.bound[name] = link if isinstance(link, Symbol) else None
                if isinstance(link, Symbol):
                    link.users.add(member)
        for member, helpers in reach.presumed.items():
            member.presumed.update(helpers)
            for helper in helpers:
                helper.presumed_users.add(member)
        for symbol in reach.symbols:
            winner, definition, held = symbol.winner, symbol.definition, symbol.commitment
            assert winner and definition
            address = winner.placed.address_of(symbol.name)
            if held is None:
                stubs = None if definition.stub is None else winner.placed.stubs
                symbol.commitment = Commitment(address, definition, winner, stubs)
                if stubs:
                    stubs.commitments += 1
            elif held.leads_to is not winner:
                if address == held.address:  # Its first owner wins again, so the jump must fall through.
                    address += arch.host_stubs().jump_bytes
                self._site.runtime.write_jump(held.address, address)
                held.leads_to = winner


def _is_own_resident(member: Member, name: str, link: Link) -> bool:
    own = member.outline.definitions.get(name)
    is_own = link is None or (isinstance(link, Symbol) and link.winner is member and not link.commitment)
    return is_own and own is not None and own.part == RESIDENT


def _address_for(member: Member, name: str, link: Link) -> int:
    if not isinstance(link, Symbol):
        return member.placed.address_of(name) if link is None else link
    if link.winner:
        return link.commitment.address if link.commitment else link.winner.placed.address_of(name)
    if isinstance(link.given, Callback):
        return link.given.address_for((member.outline.imports.get(name) or member.outline.definitions[name]).type)
    assert link.given is not None
    return link.given
