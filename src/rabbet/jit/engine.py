"""The life of a JIT's modules in this process: added, started when they are first reached, and removed."""

import ctypes
import itertools
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from rabbet.errors import RabbetError
from rabbet.jit.callbacks import Callback
from rabbet.jit.calls import call_void
from rabbet.jit.model import RESIDENT, Instance, Intake
from rabbet.jit.namespace import Commitment, Member, Namespace, Symbol, UndefinedSymbol
from rabbet.jit.placement import Placement, Site, Stubs
from rabbet.jit.reach import Reach
from rabbet.jit.x86_64 import JUMP_BYTES, stub_offset

_FEW = 8
_THREAD_ATEXIT = ("__cxa_thread_atexit", "__cxa_thread_atexit_impl")


class Engine:
    def __init__(self, site: Site, eager: bool) -> None:
        self.site, self.namespace = site, Namespace()
        self.epoch = 0
        """Counts the changes after which a function or variable object must look its name up again."""
        self.calls: set[object] = set()
        """A token for each call from Python that is running."""
        self.doomed: list[tuple[set[object], list[Member]]] = []
        """Removed modules, and the calls that may still be in them."""
        self._eager, self._is_closed = eager, False
        self._lock = threading.RLock()
        self._awaiting_constructors: list[Member] = []
        self._started: dict[Member, None] = {}
        self._instances: dict[Member, Instance] = {}
        """Of modules that have not been placed yet."""
        self._released: list[int] = []
        self._orphans: list[Stubs] = []
        self._dead_end: Stubs | None = None

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self._lock:
            self.check_open()
            yield

    def check_open(self) -> None:
        if self._is_closed:
            raise RabbetError("this JIT has been closed")

    def add(self, name: str, content: bytes, intake: Intake, replace: bool) -> Member:
        with self.opened():
            released, self._released = self._released if self.site.server.is_ours else [], []
        number, outline, instance = self.site.server.call("take_in", name, content, intake, released)
        member = Member(name, number, outline)
        with self.opened():
            self._instances[member] = instance
            won: Mapping[Symbol, list[Member]] = {}
            try:
                won = self.namespace.admit(member, replace)
                if won:
                    self._forget_checks()
                # Code that is running may call these at any moment.
                if in_use := [symbol for symbol in won if symbol.commitment]:
                    self.start(in_use)
                if member.outline.has_constructors:
                    self._awaiting_constructors.append(member)
                self._run_waiting_constructors(member)
            except BaseException:
                for symbol, definers in won.items():
                    symbol.definers = [member, *definers]
                self._discard(member)
                raise
        return member

    def define(self, name: str, value: int | Callback) -> None:
        with self.opened():
            self.namespace.give(name, value)
            self._run_waiting_constructors()

    def remove(self, member: Member) -> None:
        with self._lock:
            if not self._is_closed and member in self.namespace.members:
                self.namespace.check_removal(member)
                self._discard(member)

    def close(self, *, at_exit: bool = False) -> None:
        """At the process's exit, other threads may still run the code, so it stays."""
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
            self.epoch += 1
            if at_exit:
                self._run_destructors(list(self._started))
            else:
                self.doomed.append((self.calls.copy(), list(self._started)))
                self.bury()

    def start(self, symbols: Sequence[Symbol] = (), members: Iterable[Member] = ()) -> None:
        """Make these ready to run, with all that they can reach."""
        reach = Reach(self.namespace, self._find_outside)
        for symbol in symbols:
            reach.from_symbol(symbol)
        for member in members:
            reach.from_part(member, RESIDENT)
        fresh = sorted((member for member in reach.parts if not member.placement), key=lambda member: member.number)
        try:
            self._place(fresh, reach, symbols)
        except BaseException:
            self._unload(fresh)
            raise
        self._commit(reach)
        self._started.update(dict.fromkeys(fresh))
        for member, parts in reach.parts.items() if self._eager else ():
            self.compile_now(member, parts)
        self._run_constructors(fresh)

    def compile_now(self, member: Member, parts: Iterable[int]) -> None:
        stubs = _placed(member).stubs
        try:
            for first in (number for part in parts for number in member.outline.parts[part].stubs[:1]):
                self.site.runtime.fetch(stubs.home, stubs.address(first))
        except BaseException:
            self._forget_checks()
            raise

    def bury(self) -> None:
        """Free the removed modules that no call can be in any more."""
        with self._lock:
            # In order, since an earlier one's destructors may use a later one.
            while self.doomed and self.doomed[0][0].isdisjoint(self.calls):
                _, members = self.doomed.pop(0)
                members = [member for member in members if member in self._started]
                try:
                    self._run_destructors(members)
                finally:
                    self._unload(members, forget=True)
                    if self._is_closed and not self.doomed:
                        self._shut_down()

    def _place(self, fresh: list[Member], reach: Reach, expected: Sequence[Symbol]) -> None:
        for member in fresh:
            instance = self._instances.pop(member, None)
            # A forked child may bind names otherwise than its parent does.
            if instance is None or not self.site.server.is_ours:
                instance = self.site.server.call("instantiate", member.number)
            member.placement = Placement(self.site, member.name, member.outline, instance)
        laid_out: dict[Member, None] = {}
        for member in fresh:
            self._lay_out(member, reach, laid_out, waiting=[])
        addresses = {
            member: {name: self._address_for(member, name, link) for name, link in links.items()}
            for member, links in reach.links.items()
        }
        if any(addresses.values()):
            upcoming = {_placed(m).instance: list(m.outline.constructors) for m in fresh}
            for symbol in expected:
                if symbol.winner:
                    upcoming.setdefault(_placed(symbol.winner).instance, []).append(symbol.name)
            self.site.server.call("bind", {_placed(m).instance: more for m, more in addresses.items()}, upcoming)
        # An ifunc's resolver runs as its library is loaded, and may read any data.
        for member in sorted(laid_out, key=lambda member: member.outline.needs_loader):
            _placed(member).load(addresses[member])

    def _lay_out(self, member: Member, reach: Reach, done: dict[Member, None], waiting: list[Member]) -> None:
        if member in done or member in self._started:
            return
        if member in waiting:
            raise RabbetError(
                f"cannot load {member.name} and {waiting[-1].name}: each uses a thread-local of the other's; "
                "join the two with rabbet.link, and add that"
            )
        links, foreign, providers = reach.links[member], [], []
        used = dict.fromkeys((*member.outline.parts[RESIDENT].uses, *member.outline.may_use))
        for name in filter(links.__contains__, used):
            link, own = links[name], member.outline.definitions.get(name)
            held = link.commitment if isinstance(link, Symbol) else None
            is_ours = link is None or (isinstance(link, Symbol) and link.winner is member and not held)
            if not (is_ours and own and own.part == RESIDENT):
                foreign.append(name)
                if isinstance(link, Symbol) and link.winner and link.definition and link.definition.is_thread_local:
                    self._lay_out(link.winner, reach, done, [*waiting, member])
                    providers.append(_placed(link.winner))
        _placed(member).lay_out(foreign, providers)
        done[member] = None

    def _address_for(self, member: Member, name: str, link: Symbol | int | None) -> int:
        if not isinstance(link, Symbol):
            return _placed(member).address_of(name) if link is None else link
        if link.winner:
            return link.commitment.address if link.commitment else _placed(link.winner).address_of(name)
        if isinstance(link.given, Callback):
            return link.given.address_for((member.outline.imports.get(name) or member.outline.definitions[name]).type)
        assert link.given is not None
        return link.given

    def _commit(self, reach: Reach) -> None:
        for member, links in reach.links.items():
            member.checked |= reach.parts[member]
            for name, link in links.items():
                if link is not None:
                    member.bound[name] = link if isinstance(link, Symbol) else None
                if isinstance(link, Symbol):
                    link.users.add(member)
        for symbol in reach.symbols:
            winner, definition, held = symbol.winner, symbol.definition, symbol.commitment
            assert winner and definition
            address = _placed(winner).address_of(symbol.name)
            if held is None:
                stubs = None if definition.stub is None else _placed(winner).stubs
                symbol.commitment = Commitment(address, definition, winner, stubs)
                if stubs:
                    stubs.commitments += 1
            elif held.leads_to is not winner:
                self.site.runtime.write_jump(held.address, address + JUMP_BYTES * (address == held.address))
                held.leads_to = winner

    def _find_outside(self, name: str) -> int:
        return self.site.runtime.thread_atexit if name in _THREAD_ATEXIT else self.site.libraries.find(name)

    def _run_waiting_constructors(self, newcomer: Member | None = None) -> None:
        """Constructors run as soon as all that they can reach is defined."""
        for member in list(self._awaiting_constructors):
            try:
                if member in self.namespace.members:
                    self.start(members=[member])
            except UndefinedSymbol:
                continue
            except RabbetError:
                # It comes up again when that module is used.
                if member is newcomer:
                    raise
            with suppress(ValueError):
                self._awaiting_constructors.remove(member)

    def _run_constructors(self, members: list[Member]) -> None:
        with self._as_a_call():
            for position, member in enumerate(members):
                try:
                    for constructor in _placed(member).constructors:
                        call_void(self.site.runtime, constructor, 0, ctypes.addressof(_NO_WORDS), _environment())
                except BaseException as error:
                    for unfinished in members[position:]:
                        unfinished.failure = error
                    self._forget_checks()
                    raise

    def _run_destructors(self, members: list[Member]) -> None:
        """In the order of `exit`: thread-locals, what `atexit` has been given, and then the destructors' list."""
        runtime = self.site.runtime
        placements = [_placed(member) for member in reversed(members) if not member.failure]
        # What a failed constructor has registered must go too.
        handles = [handle for member in reversed(members) if (handle := _placed(member).dso_handle)]
        finalize = self.site.libraries.find("__cxa_finalize") if handles else 0
        steps = [*itertools.product((runtime.destroy_thread_locals, finalize), handles)]
        steps += [(destructor, 0) for placement in placements for destructor in placement.destructors]
        failures = []
        for function, argument in steps:
            try:
                call_void(runtime, function, argument)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    @contextmanager
    def _as_a_call(self) -> Iterator[None]:
        self.calls.add(token := object())
        try:
            yield
        finally:
            self.calls.discard(token)

    def _discard(self, member: Member) -> None:
        remaining = self.namespace.withdraw(member) if member in self.namespace.members else []
        self._forget_checks()
        if member not in self._started:
            self._release([member.number, *self._instances.pop(member, ())[:2]], [member])
            return
        for symbol in remaining:
            with suppress(RabbetError):
                self.start([symbol])
        self.doomed.append((self.calls.copy(), [member]))
        self.bury()

    def _unload(self, members: list[Member], forget: bool = False) -> None:
        numbers = [member.number for member in members if forget]
        for member in reversed(members):
            placement, member.placement = member.placement, None
            if placement:
                self._started.pop(member, None)
                self._end_jumps_to(member)
                placement.unload()
                self._orphans.append(placement.stubs)
                numbers += placement.owners
        for stubs in [stubs for stubs in self._orphans if not stubs.commitments and not self.doomed]:
            self._orphans.remove(stubs)
            self.site.runtime.uninstall(stubs.owner)
            numbers.append(stubs.owner)
        self._release(numbers, members)

    def _end_jumps_to(self, member: Member) -> None:
        for symbol in self.namespace.symbols_of(member) if not self._is_closed else ():
            if (held := symbol.commitment) and held.leads_to is member:
                if self._dead_end is None:
                    owner, home = self.site.server.call("reserve", stub_offset(1))
                    self._dead_end = Stubs(self.site, 1, owner, owner, home)
                self.site.runtime.write_jump(held.address, self._dead_end.address(0))
                held.leads_to = None

    def _release(self, numbers: list[int], members: list[Member]) -> None:
        """Word of a tiny module can wait for the next one."""
        self._released += numbers
        is_urgent = len(self._released) > _FEW or any(
            len(m.outline.definitions) > 1 or m.outline.parts[RESIDENT].content[1:] for m in members
        )
        if is_urgent and not self._is_closed and self.site.server.is_ours:
            released, self._released = self._released, []
            with suppress(RabbetError):  # A server that has died holds nothing.
                self.site.server.call("release", released)

    def _shut_down(self) -> None:
        for stubs in filter(None, (*self._orphans, self._dead_end)):
            self.site.runtime.uninstall(stubs.owner)
        self.site.server.close()

    def _forget_checks(self) -> None:
        self.epoch += 1
        for member in self._started:
            member.checked.clear()


_NO_WORDS = ctypes.c_void_p()


def _environment() -> int:
    return ctypes.c_uint64.in_dll(ctypes.CDLL(None), "environ").value


def _placed(member: Member) -> Placement:
    assert member.placement
    return member.placement
