"""The compilers of `--address-map`, `--instrument` and `--profile`. All three share each part's mapped object."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial

from rabbet import elf
from rabbet.builder import stand_ins
from rabbet.builder.compilation import ModuleCompilation
from rabbet.builder.compiler import Compiler
from rabbet.builder.linking import LinkItem, Object
from rabbet.builder.options import LinkerFlag
from rabbet.builder.result import Progress
from rabbet.builder.runtimes import runtime
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.backend import Backend, LibraryBackend
from rabbet.errors import RabbetError, warn
from rabbet.layout import generating
from rabbet.layout.address_map import MappedFunction, read_address_map
from rabbet.layout.counts import FunctionCounts, Key
from rabbet.layout.plan import Features, FunctionPlan, Plan, order_blocks, plan_program
from rabbet.layout.profile import Profile
from rabbet.llvm.module import UNORDERED_SECTIONS
from rabbet.workers.task import Task

_LEAST_SHARE_KNOWN = 0.1
_ORDERING_TASKS = 16
_OWN_SECTION = re.compile(r"\.text\.(?:(?:hot|unlikely|startup|exit|unknown)\.)?(.+)")
# The address that debug info has for a folded function. With lld's zero, they all overlap there. -1 is what LLVM's
# reader skips, and -2 in the two lists of DWARF 4, where -1 starts another kind of entry.
_TOMBSTONES = {"info": -1, "addr": -1, "rnglists": -1, "loclists": -1, "ranges": -2, "loc": -2}


class _Part:
    def __init__(self, module: ModuleCompilation, number: int, index: int) -> None:
        self.module, self.number, self.index = module, number, index
        self.bitcode = module.objects[index]
        self.functions: list[MappedFunction] = []

    @property
    def code(self) -> bytes:
        return self.module.objects[self.index]


class MappingCompiler(Compiler):
    def check(self, linked: bytes) -> None:
        if not self._modules:
            raise RabbetError(
                "there is no code to profile: the inputs are native code, or lld has had to compile their bitcode "
                "itself (docs/compiler.md says when); give IR or sources, without -flto"
            )

    def _backend_for(self, backend: Backend) -> Backend:
        assert isinstance(backend, LibraryBackend)
        # Counters and the assembler that we run expect position-independent code, with its debug info in it.
        return generating.DeferringBackend(backend._replace(is_pic=True, dwo_file=""))

    def _complete(self, modules: Sequence[ModuleCompilation], first_number: int) -> None:
        numbered = enumerate(modules, first_number)
        parts = [_Part(module, number, index) for number, module in numbered for index in sorted(module.objects)]
        for part in parts:
            self._generate(part, generating.map_part)
        self._work.pool.drain()
        self._refine(parts)
        self._work.pool.drain()

    def _refine(self, parts: list[_Part]) -> None:
        pass

    def _generate(self, part: _Part, call: Callable[..., bytes], *arguments: object) -> None:
        module, index, is_pure = part.module, part.index, not part.module.reads_files
        backend = module.generator_of(index)
        assert isinstance(backend, generating.DeferringBackend)
        key = self._work.key(call.__name__, backend, part.bitcode, *arguments)
        bound = partial(call, backend.generator, part.bitcode, *arguments)
        task = Task(
            bound, "compile", module.subject(index), len(part.bitcode), takes_toolchain=True, may_travel=is_pure
        )

        def deliver(code: bytes) -> None:
            module.objects[index] = code

        if not self._work.submit(key, task, deliver, lambda: is_pure):
            module.compiled.setdefault(index, tuple(function.name for function in part.functions))


class CountingCompiler(MappingCompiler):
    def link_items(self) -> list[LinkItem]:
        return [runtime("counters", self._work)]

    def _refine(self, parts: list[_Part]) -> None:
        for part in parts:
            self._generate(part, generating.instrument_part, part.code)


class OrderingCompiler(MappingCompiler):
    def __init__(
        self, work: CachedPool, progress: Progress | None, profile: Profile, name: str, features: Features
    ) -> None:
        """`name` is the profile's."""
        super().__init__(work, progress)
        self.plan = Plan({}, [])
        self._profile, self._name, self._features = profile, name, features
        self._seen: list[Key] = []
        self._symbols: dict[Key, list[str]] = {}

    def ordering(self) -> list[LinkItem]:
        names = (_cluster_symbol(symbol, n) for key, n in self.plan.order for symbol in self._symbols[key])
        listing = "".join(f"{name}\n" for name in dict.fromkeys(names)).encode("utf-8", "surrogateescape")
        tombstones = (f"-zdead-reloc-in-nonalloc=.debug_{name}={value % 2**64}" for name, value in _TOMBSTONES.items())
        flags = ("--icf=safe", *tombstones, "--no-warn-symbol-ordering", "--symbol-ordering-file")
        return [*map(LinkerFlag, flags), Object("the order of symbols", listing)]

    def check(self, linked: bytes) -> None:
        """Functions that the linker has folded, or taken from elsewhere, have no say."""
        super().check(linked)
        self._check_fit(self._seen)
        found: dict[str, list[MappedFunction]] = {}
        for function in read_address_map(linked):
            found.setdefault(function.name, []).append(function)
        keys = [key for key in self.plan.functions if len(found.get(key[0], ())) == 1]
        followed = {key for key in keys if generating.follows(found[key[0]][0], self.plan.functions[key])}
        starts = [found[key[0]][0].clusters[n][0].address for key, n in self.plan.order if key in followed]
        # A folded function lies at the earlier of two places, so a few steps back are as planned.
        if (misplaced := sum(a > b for a, b in itertools.pairwise(starts))) > len(starts) // 10 + 1:
            warn(f"the linker has not kept the planned order of functions in {misplaced} places; check the -Wl flags")

    def _refine(self, parts: list[_Part]) -> None:
        for part in parts:
            part.functions = read_address_map(part.code)
        functions = [
            (part, function, (function.name, function.fingerprint)) for part in parts for function in part.functions
        ]
        self._seen += [key for _, _, key in functions]
        # The order of a named section's members is the program's own.
        symbols = {part: {name for name, _, _ in elf.function_symbols(part.code)} for part in parts}
        pinned = {function.name for part, function, _ in functions if not _may_move(function, symbols[part])}
        for _, function, key in functions:
            if (counts := self._profile.functions.get(key)) and counts.blocks != FunctionCounts.empty(function).blocks:
                raise RabbetError(f"{self._name}: the profile is damaged at '{function.name}'; record it again")
        movable = [(part, function, key) for part, function, key in functions if function.name not in pinned]
        movable = [(part, function, key) for part, function, key in movable if key not in self.plan.functions]
        known = (self._profile.functions.get(key) for key in dict.fromkeys(key for _, _, key in movable))
        hot = [counts for counts in known if counts and counts.runs]
        plan = plan_program(hot, self._order_blocks(hot), self._features)
        shares: dict[_Part, dict[str, FunctionPlan]] = {}
        for part, function, key in movable:
            if key in plan.functions:
                shares.setdefault(part, {})[function.symbol] = plan.functions[key]
                self._symbols.setdefault(key, []).append(stand_ins.numbered(function.symbol, part.number))
        for part, plans in shares.items():
            self._generate(part, generating.lay_out_part, plans)
        # Bitcode from archives comes in a second round.
        self.plan = Plan(self.plan.functions | plan.functions, self.plan.order + plan.order)

    def _order_blocks(self, hot: list[FunctionCounts]) -> dict[Key, list[int]]:
        orders: dict[Key, list[int]] = {}
        by_size = sorted(hot, key=lambda counts: -len(counts.runs))
        for start in range(min(_ORDERING_TASKS, len(hot))):
            task = Task(partial(_orders_of, by_size[start::_ORDERING_TASKS]), "order", "the hot blocks", -start)
            self._work.pool.submit(task, lambda found, _: orders.update(found))
        self._work.pool.drain()
        return orders

    def _check_fit(self, keys: list[Key]) -> None:
        known, ran = self._profile.functions, {counts.name for counts in self._profile.hottest()}
        if not ran:
            raise RabbetError(
                f"{self._name}: the profile has no counts; record it again, with a workload (functions with patchable "
                "entries, and some others, are never counted: see docs/tuning.md)"
            )
        fitting = [key for key in keys if key in known]
        if len(fitting) < len(keys) * _LEAST_SHARE_KNOWN or not any(known[key].runs for key in fitting):
            raise RabbetError(
                f"{self._name}: the profile is of another program, of other options, or all that ran has changed: "
                f"it fits {len(fitting)} of {len(keys)} functions; record it again"
            )
        if stale := {name for name, fingerprint in keys if name in ran and (name, fingerprint) not in known}:
            warn(
                f"{self._name}: the profile is stale for {len(stale)} of the {len(ran)} functions that ran, such as "
                f"'{min(stale)}'; they have changed, and keep the compiler's order"
            )


def _may_move(function: MappedFunction, symbols: set[str]) -> bool:
    """llc's directives and lld's list of symbols have no way to quote."""
    own = _OWN_SECTION.fullmatch(function.section)
    is_unordered = function.section in UNORDERED_SECTIONS - {".text"} or bool(own and own[1] in symbols)
    return is_unordered and bool(re.fullmatch(r"[\w.$]+", function.symbol, re.ASCII))


def _cluster_symbol(symbol: str, number: int) -> str:
    return f"{symbol}.__part.{number}" if number else symbol


def _orders_of(functions: Sequence[FunctionCounts]) -> dict[Key, list[int]]:
    return {counts.key: order_blocks(counts) for counts in functions}
