"""The life of a JIT's modules: added, started when they are first reached, and removed once no call is in them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.interposition import left_to_libraries
from rabbet.jit.client.loader import Loader, UnforeseenUse
from rabbet.jit.client.namespace import Defeat, Namespace, UndefinedSymbol
from rabbet.jit.client.placement import Site
from rabbet.jit.client.reachability import Reach
from rabbet.jit.client.structors import check_shared_objects, closed_library_guards, run_constructors, run_destructors
from rabbet.jit.client.symbols import Member, Symbol
from rabbet.jit.protocol.summary import RESIDENT, Intake
from rabbet.llvm.library_calls import LIBRARY_CALLS
from rabbet.system.errors import RabbetError

_THREAD_ATEXIT = ("__cxa_thread_atexit", "__cxa_thread_atexit_impl")


class Engine:
    def __init__(self, site: Site, *, eager: bool) -> None:
        self.site, self.namespace, self.loader = site, Namespace(), Loader(site)
        self.epoch = 0
        """Counts the changes after which a function or variable object must look its name up again."""
        self.calls: set[object] = set()
        """A token for each call from Python that is running."""
        self.doomed: list[tuple[set[object], Member | None]] = []
        """Each removed module, or None for all, with the calls that may still be in it."""
        self._eager, self._is_closed, self._is_finished = eager, False, False
        self.lock = threading.RLock()
        self._awaiting_constructors: dict[Member, None] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        with self.lock:
            self.check_open()
            yield

    def check_open(self) -> None:
        if self._is_closed:
            raise RabbetError("this JIT has been closed")

    def add(self, name: str, content: bytes, intake: Intake, *, replace: bool) -> Member:
        member = self.loader.take_in(name, content, intake)
        with self.opened():
            defeats: list[Defeat] = []
            try:
                member.left_to_libraries = left_to_libraries(name, member.outline, self.site.libraries)
                self.site.libraries.shared |= member.left_to_libraries
                defeats = self.namespace.admit(member, replace=replace)
                self._offer_helpers(member.outline.definitions)
                # Code that is running may call these at any moment.
                if in_use := [defeat.symbol for defeat in defeats if defeat.symbol.commitment]:
                    self._forget_checks()
                    self.start(in_use)
                if member.outline.has_structors:
                    self._awaiting_constructors[member] = None
                self._run_waiting_constructors(member)
            except BaseException:
                for symbol, definers, _ in defeats:
                    symbol.definers = [member, *definers]
                try:
                    self._discard(member)
                finally:
                    for symbol, _, generation in defeats:
                        symbol.generation = generation
                raise
        return member

    def define(self, name: str, value: int | Callback) -> None:
        with self.opened():
            self.namespace.give(name, value)
            self._offer_helpers([name])
            self._run_waiting_constructors()

    def remove(self, member: Member) -> None:
        with self.lock:
            if not self._is_closed and member in self.namespace.members:
                self.namespace.check_removal(member)
                check_shared_objects(self.site, member)
                self._discard(member)

    def close(self) -> None:
        with self.lock:
            if not self._is_closed and not self._is_finished:
                self._is_closed = True
                self._doom(None)

    def finish(self) -> None:
        """At the interpreter's exit, other threads may still run the code, so it stays."""
        with self.lock:
            self._is_finished = True
            if not self._is_closed and any(member.outline.needs_loader for member in self.loader.loaded):
                self._is_closed = True
                self.epoch += 1
                run_destructors(self.site, list(self.loader.loaded))

    def start(self, symbols: Sequence[Symbol] = (), members: Sequence[Member] = ()) -> None:
        """Make these ready to run, with all that they can reach."""
        reach, fresh = self._load(symbols, members)
        self.calls.add(token := object())
        try:
            try:
                for member, parts in reach.parts.items() if self._eager else ():
                    self.loader.compile_now(member, parts)
            finally:
                run_constructors(self.site, fresh)
        except BaseException:
            self._forget_checks()
            raise
        finally:
            self.calls.discard(token)

    def bury(self) -> None:
        """Free the removed modules that no call can be in any more."""
        with self.lock:
            # In order, since an earlier one's destructors may use a later one.
            while self.doomed and self.doomed[0][0].isdisjoint(self.calls):
                _, member = self.doomed.pop(0)
                # A destructor's callback may remove or close in its turn.
                self.calls.add(token := object())
                try:
                    run_destructors(self.site, [member] if member else list(self.loader.loaded))
                finally:
                    self.calls.discard(token)
                    self._free(member)

    def _load(self, symbols: Sequence[Symbol], members: Sequence[Member]) -> tuple[Reach, list[Member]]:
        while True:
            reach = Reach(self.namespace, self._find_outside, self.loader.imports_of)
            for symbol in symbols:
                reach.from_symbol(symbol)
            for member in members:
                reach.from_part(member, RESIDENT)
            with suppress(UnforeseenUse):
                return reach, self.loader.load(reach, symbols)

    def _offer_helpers(self, names: Iterable[str]) -> None:
        """Functions that have been looked up but not called can still be bound to them."""
        if not LIBRARY_CALLS.isdisjoint(names):
            self._forget_checks()

    def _free(self, member: Member | None) -> None:
        if member is None:
            guards = [guard for loaded in self.loader.loaded for guard in closed_library_guards(self.site, loaded)]
            if guards:
                self.site.libraries.abandon(guards)
            self.loader.unload(list(self.loader.loaded))
            self.loader.shut_down()
            return
        self.loader.cut_off(self.namespace.symbols_of(member), member)
        self.loader.unload([member])
        if not self.doomed:
            self.loader.free_stubs()
        self.loader.forget(member)

    def _discard(self, member: Member) -> None:
        self._awaiting_constructors.pop(member, None)
        remaining = self.namespace.withdraw(member) if member in self.namespace.members else []
        if remaining:
            self._forget_checks()
        for symbol in remaining:
            with suppress(RabbetError):
                self.start([symbol])
        if member in self.loader.loaded:
            self._doom(member)
        else:
            self.loader.forget(member)

    def _doom(self, member: Member | None) -> None:
        self.epoch += 1
        self.doomed.append((self.calls.copy(), member))
        self.bury()

    def _find_outside(self, name: str) -> int:
        return self.site.runtime.thread_atexit if name in _THREAD_ATEXIT else self.site.libraries.find(name)

    def _run_waiting_constructors(self, newcomer: Member | None = None) -> None:
        """Constructors run as soon as all that they can reach is defined."""
        for member in list(self._awaiting_constructors):
            try:
                if member in self._awaiting_constructors:
                    self.start(members=[member])
            except UndefinedSymbol:
                continue
            except Exception:
                # It comes up again when that module is used.
                if member is newcomer:
                    raise
            self._awaiting_constructors.pop(member, None)

    def _forget_checks(self) -> None:
        self.epoch += 1
        for member in self.loader.loaded:
            member.checked.clear()
