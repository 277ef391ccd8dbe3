"""Generating each optimized part: once with an address map, and from there with counters or in a planned order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from rabbet.builder.model import CompiledModule, part_name
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.address_map import MappedFunction, read_address_map
from rabbet.layout.emit import tasks
from rabbet.layout.profile.counts import Key
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


@dataclass(frozen=True)
class MappedPart:
    """A part's object, beside the bitcode from which it can be generated again."""

    module: CompiledModule
    """From the `DeferringBackend`, so its parts are still bitcode."""
    module_number: int
    position: int
    bitcode: bytes
    code: bytes = b""

    @cached_property
    def functions(self) -> dict[Key, MappedFunction]:
        return {function.key: function for function in read_address_map(self.code)}


class PartGenerator:
    """Runs the functions of `tasks.py` on parts, in workers and through the cache."""

    def __init__(self, backend: LibraryBackend, include_dirs: Sequence[str], session: Session) -> None:
        self._backend, self._include_dirs, self._session = backend, include_dirs, session

    def map_parts(self, modules: Sequence[CompiledModule], first_number: int) -> Promise[list[MappedPart]]:
        numbered = enumerate(modules, first_number)
        parts = (MappedPart(module, number, *part) for number, module in numbered for part in enumerate(module.parts))
        return self._session.gather(self.generate(part, tasks.map_part) for part in parts)

    def add_counters(self, parts: Sequence[MappedPart]) -> Promise[list[MappedPart]]:
        return self._session.gather(self.generate(part, tasks.instrument_part, part.code) for part in parts)

    def generate(
        self, part: MappedPart, call: Callable[..., bytes], *arguments: object, names: tuple[str, ...] = ()
    ) -> Flow[MappedPart]:
        """The part, with the code that `call` makes of its bitcode. `names` are its functions, for the statistics."""
        module, backend, bitcode = part.module, self._backend, part.bitcode
        # No key covers the files that assembly text includes, and no other machine has them.
        if reads_files := part.position in module.reading_files:
            backend = backend.searching(self._include_dirs)
        key = None if reads_files else self._session.cache.key(call.__name__, backend, bitcode, *arguments)
        subject = part_name(module.module.name, part.position, module.counts)
        bound = partial(call, backend, bitcode, *arguments)
        task = Task(bound, "compile", subject, len(bitcode), takes_toolchain=True, may_run_remotely=not reads_files)

        def generate_anew() -> Flow[bytes]:
            module.counts.recompiled.setdefault(part.position, names)
            return (yield from self._session.run(task._replace(key=key or b"")))

        return replace(part, code=(yield from self._session.cached(key, generate_anew())))


def with_objects(modules: Sequence[CompiledModule], parts: Sequence[MappedPart]) -> list[CompiledModule]:
    """The same modules, with each part's object in the place of its bitcode. `parts` are in the modules' order."""
    codes = (part.code for part in parts)
    return [module._replace(parts=[next(codes) for _ in module.parts]) for module in modules]
