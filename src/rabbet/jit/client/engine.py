"""The life of a JIT's modules: added, started when they are first reached, and removed once no call is in them."""

import ctypes
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from rabbet.jit.client.allocators import check_libraries
from rabbet.jit.client.archives import Archive, NeedsMember
from rabbet.jit.client.ffi.callbacks import Callback
from rabbet.jit.client.interposition import left_to_libraries
from rabbet.jit.client.liveness import hands_out_functions, is_obsolete
from rabbet.jit.client.loader import Loader, UnforeseenUse
from rabbet.jit.client.namespace import Namespace, Override, UndefinedSymbol
from rabbet.jit.client.placement import JitContext
from rabbet.jit.client.reachability import Reachability
from rabbet.jit.client.structors import check_shared_objects, closed_library_guards, run_constructors, run_destructors
from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.jit.client.tracing import TraceRuntime
from rabbet.jit.protocol.summary import EAGER, ReadOptions
from rabbet.llvm.library_calls import library_calls_here
from rabbet.system.errors import RabbetError

_THREAD_ATEXIT = ("__cxa_thread_atexit", "__cxa_thread_atexit_impl")


class Engine:
    """The state of one JIT. Its lock guards all but calls of compiled code, which only leave a token in `calls`."""

    def __init__(self, context: JitContext, *, eager: bool) -> None:
        self.context, self.namespace, self.loader = context, Namespace(), Loader(context)
        self.epoch = ctypes.c_uint64()
        """Counts the changes after which a function or variable object must look its name up again."""
        self.has_other_callers = False
        """Code may run without a call from Python: some function's address has been given out."""
        self._archives: list[Archive] = []
        self.tracing = TraceRuntime(context.settings.session)
        self.calls: set[object] = set()
        """A token for each call from Python that is running."""
        self.removals: list[tuple[set[object], JitModule | None]] = []
        """The calls that may still be in a removed module, and that module. None stands for all, at `close`."""
        self._eager, self._is_closed, self._is_finished = eager, False, False
        self.lock = threading.RLock()
        self._awaiting_constructors: dict[JitModule, None] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Holds the lock, and refuses a closed JIT."""
        with self.lock:
            self.check_open()
            yield

    def check_open(self) -> None:
        if self._is_closed:
            raise RabbetError("this JIT has been closed")

    def add(self, name: str, content: bytes, options: ReadOptions, *, replace: bool) -> JitModule:
        module = self.loader.add_module(name, content, options)
        with self.opened():
            overrides: list[Override] = []
            try:
                check_libraries(module, self.context.libraries.paths)
                module.left_to_libraries = left_to_libraries(name, module.summary, self.context.libraries)
                self.context.libraries.shared |= module.left_to_libraries
                overrides = self.namespace.admit(module, replace=replace)
                self._offer_libcalls(module.summary.definitions)
                self.has_other_callers = self.has_other_callers or hands_out_functions(module)
                # Code that is running may call these at any moment.
                if in_use := [override.symbol for override in overrides if override.fixed]:
                    self._forget_checks()
                    self.start(in_use)
                if module.summary.has_structors:
                    self._awaiting_constructors[module] = None
                self._run_waiting_constructors(module)
            except BaseException:
                for symbol, definers, _, fixed in overrides:
                    symbol.definers = [module, *definers]
                    if fixed and symbol.fixed is not fixed:
                        self.namespace.set_fixed(symbol, fixed)
                try:
                    self._discard(module)
                finally:
                    for symbol, _, generation, _ in overrides:
                        symbol.generation = generation
                raise
            for symbol, _, _, fixed in overrides:
                if fixed and not fixed.definition.is_function:
                    self._relink(symbol)
            self._drop_obsolete(dict.fromkeys(old for override in overrides for old in override.definers))
        return module

    def find_in_libraries(self, name: str) -> int:
        return self.context.libraries.find(name) or self.tracing.find(name)

    def add_archive(self, archive: Archive) -> None:
        with self.opened():
            self._archives.append(archive)
            self._run_waiting_constructors()

    def remove_archive(self, archive: Archive) -> None:
        with self.lock:
            # A member can go only after those that use it.
            while left := [module for module in archive.modules if module in self.namespace.modules]:
                used = {
                    symbol.winner
                    for user in left
                    for symbol in user.bound.values()
                    if symbol and symbol.winner is not user
                }
                self.remove(next((module for module in left if module not in used), left[0]))
                if self._is_closed:
                    break
            self._archives = [other for other in self._archives if other is not archive]

    def add_member_for(self, name: str) -> None:
        """If it is undefined, and an archive has it."""
        symbol = self.namespace.symbols.get(name)
        if not (symbol and (symbol.definers or symbol.given is not None)) and (needed := self._member_for(name)):
            self._add_member(needed)

    def define(self, name: str, value: int | Callback) -> None:
        with self.opened():
            old = getattr(self.namespace.symbols.get(name), "given", None)
            if moved := self.namespace.give(name, value):
                self.context.keep(old)  # A call that is running may be on its way there.
                self._relink(moved)
            if old is not None:
                self.epoch.value += 1
            self._offer_libcalls([name])
            self._run_waiting_constructors()

    def remove(self, module: JitModule) -> None:
        with self.lock:
            if not self._is_closed and module in self.namespace.modules:
                self.namespace.check_removal(module)
                check_shared_objects(self.context, module)
                self._discard(module)

    def close(self) -> None:
        with self.lock:
            if not self._is_closed and not self._is_finished:
                self._is_closed = True
                self._schedule_removal(None)

    def finish(self) -> None:
        """For the interpreter's exit: run the destructors, but leave the code, which other threads may still run."""
        with self.lock:
            self._is_finished = True
            if not self._is_closed and any(module.summary.needs_loader for module in self.loader.loaded):
                self._is_closed = True
                self.epoch.value += 1
                run_destructors(self.context, list(self.loader.loaded))

    def start(self, symbols: Sequence[JitSymbol] = (), modules: Sequence[JitModule] = ()) -> None:
        """Bind and load all that these symbols and modules can reach, and run its constructors."""
        reach, fresh = self._load(symbols, modules)
        self.calls.add(token := object())
        try:
            try:
                for module, parts in reach.parts.items() if self._eager else ():
                    self.loader.compile_now(module, parts)
            finally:
                run_constructors(self.context, fresh)
        except BaseException:
            self._forget_checks()
            raise
        finally:
            self.calls.discard(token)

    def free_removed(self) -> None:
        """Free the removed modules that no call can be in any more."""
        with self.lock:
            # In order, since an earlier one's destructors may use a later one.
            while self.removals and self.removals[0][0].isdisjoint(self.calls):
                _, module = self.removals.pop(0)
                # A destructor counts as a call, since a callback of it may remove a unit or close the JIT.
                self.calls.add(token := object())
                try:
                    run_destructors(self.context, [module] if module else list(self.loader.loaded))
                finally:
                    self.calls.discard(token)
                    self._free(module)

    def _load(self, symbols: Sequence[JitSymbol], modules: Sequence[JitModule]) -> tuple[Reachability, list[JitModule]]:
        while True:
            reach = Reachability(self.namespace, self._find_outside, self.loader.imports_of)
            try:
                for symbol in symbols:
                    reach.from_symbol(symbol)
                for module in modules:
                    reach.from_part(module, EAGER)
            except NeedsMember as needed:
                self._add_member(needed)
                continue
            with suppress(UnforeseenUse):
                return reach, self.loader.load(reach, symbols)

    def _member_for(self, name: str) -> NeedsMember | None:
        return next((NeedsMember(each, each.index[name]) for each in self._archives if name in each.index), None)

    def _add_member(self, needed: NeedsMember) -> None:
        needed.archive.strike(needed.member)
        needed.archive.modules.append(self.add(*needed.member, needed.archive.options, replace=False))

    def _relink(self, symbol: JitSymbol) -> None:
        self.epoch.value += 1  # A call that starts from now on waits for the lock.
        # A forked child's server still has the old code's addresses in use.
        is_alone = not self.calls and not self.has_other_callers and self.context.server.is_ours
        self.loader.relink(symbol, keeps_old_code=not is_alone)

    def _drop_obsolete(self, replaced: Iterable[JitModule]) -> None:
        for module in () if self.has_other_callers else replaced:
            if module in self.namespace.modules and is_obsolete(module, self.namespace.symbols):
                self._discard(module)

    def _offer_libcalls(self, names: Iterable[str]) -> None:
        """If any name is a libcall, have functions that are looked up but not yet called bound again, to find it."""
        if not library_calls_here().isdisjoint(names):
            self._forget_checks()

    def _free(self, module: JitModule | None) -> None:
        if module is None:
            guards = [guard for loaded in self.loader.loaded for guard in closed_library_guards(self.context, loaded)]
            if guards:
                self.context.libraries.abandon(guards)
            self.loader.unload(list(self.loader.loaded))
            self.loader.shut_down()
            self.tracing.close()
            return
        self.loader.cut_off(self.namespace.symbols_of(module), module)
        self.loader.unload([module])
        if not self.removals:
            self.loader.free_stubs()
        self.loader.forget(module)

    def _discard(self, module: JitModule) -> None:
        """Take a module out of the namespace, and send its symbols' callers to any other definition."""
        self._awaiting_constructors.pop(module, None)
        remaining = self.namespace.withdraw(module) if module in self.namespace.modules else []
        if remaining:
            self._forget_checks()
        for symbol in remaining:
            with suppress(RabbetError):
                self.start([symbol])
        if module in self.loader.loaded:
            self._schedule_removal(module)
        else:
            self.loader.forget(module)

    def _schedule_removal(self, module: JitModule | None) -> None:
        self.epoch.value += 1
        self.removals.append((self.calls.copy(), module))
        self.free_removed()

    def _find_outside(self, name: str, is_weak: bool) -> int:
        if not is_weak and (needed := self._member_for(name)):
            raise needed
        if name in _THREAD_ATEXIT:
            return self.context.runtime.thread_atexit
        return self.find_in_libraries(name)

    def _run_waiting_constructors(self, newcomer: JitModule | None = None) -> None:
        """Constructors run as soon as all that they can reach is defined."""
        for module in list(self._awaiting_constructors):
            try:
                if module in self._awaiting_constructors:
                    self.start(modules=[module])
            except UndefinedSymbol:
                continue
            except Exception:
                # Another module's error is raised again when that module is used.
                if module is newcomer:
                    raise
            self._awaiting_constructors.pop(module, None)

    def _forget_checks(self) -> None:
        """Have the next look-ups walk all that they reach again."""
        self.epoch.value += 1
        for module in self.loader.loaded:
            module.checked.clear()
