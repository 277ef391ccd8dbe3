"""A trace, and its file. `docs/twins.md` has the format; `runtimes/trace_file.h` writes it."""

import ctypes
import fcntl
import itertools
import mmap
import os
import re
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import BinaryIO, NamedTuple, Self

from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError, cannot, warn
from rabbet.twins.compiling.paths import places_in
from rabbet.twins.records import GAP, Event, Kind, events_in
from rabbet.twins.table import Block, Table

VERSION = 2

_MAGIC = b"RABBET TRACE "
_HEAD = struct.Struct("<16sQI")
_CHUNK = struct.Struct("<IIQ")
_PAGE = 4096
_TABLE, _BLOCKS = 1, 2
_RECORDING = struct.Struct("4N")
_ITERATIONS_COMPARED, _LONGEST_ITERATION = 1000, 100_000
_LABEL = re.compile(r'label %("[^"]*"|[-\w$.]+)')


class _Frame(NamedTuple):
    """A running call of the function whose loop is being followed."""

    last: int
    """Its latest record."""
    start: int | None
    """Where its iteration began, in the path."""


class Trace:
    """The blocks that a twinned program has run. Iterating gives them in order, one thread after the other."""

    def __init__(self, name: str, content: memoryview | None) -> None:
        self.is_complete = True
        """False if the program has not exited, or the file was cut."""
        self._name = name
        self._blocks: dict[int, Block] = {}
        self._chunks: dict[int, list[memoryview]] = {}
        self._tables: dict[int, Table] = {}
        """By the record of each one's first block."""
        if content is not None:
            self._read(content)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The file is mapped, and must not be traced to again while this is in use."""
        name = as_text("path", path)
        try:
            with open(name, "rb") as file:
                _check_head(name, head := file.read(_HEAD.size))
                is_in_use = _is_being_written(file)
                is_large = os.fstat(file.fileno()).st_size > 1 << 28
                content = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) if is_large else head + file.read()
            trace = cls(name, memoryview(content))
        except OSError as error:
            raise cannot(f"read the trace '{name}'", error) from None
        except (ValueError, LookupError, TypeError, zlib.error):
            raise RabbetError(f"{name}: the trace is damaged; record it again") from None
        if not trace.is_complete and not is_in_use:
            warn(f"{name}: the trace is cut short, as by a crash; it is read up to the cut")
        return trace

    @classmethod
    def from_recording(cls, address: int) -> Self:
        """A copy of the `struct rabbet_recording` that a compiler is given."""
        records, count, table, size = _RECORDING.unpack(ctypes.string_at(address, _RECORDING.size))
        trace = cls("a recording", None)
        trace._add_table(GAP + 1, ctypes.string_at(table, size))
        trace._chunks[0] = [memoryview(ctypes.string_at(records, 4 * count)).cast("I")]
        return trace

    @property
    def modules(self) -> list[bytes]:
        """The bitcode that the blocks are of, with all its types, attributes and globals. Version 1 has none."""
        return [table.module for table in self._tables.values() if table.module]

    @property
    def threads(self) -> list[int]:
        """The threads' numbers, from 0 in the order in which they began to trace. A forked child counts as one."""
        return sorted(self._chunks)

    def blocks(self, thread: int | None = None) -> Iterator[Block]:
        return filter(None, map(self._blocks.get, self._records(thread)))

    def spans(self, thread: int | None = None) -> list[Self]:
        """A trace of its own for each time that tracing was started."""
        spans = []
        for number in self._threads(thread):
            for chunks in _between_gaps(self._chunks[number]):
                spans.append(span := type(self)(self._name, None))
                span._blocks, span._tables, span._chunks = self._blocks, self._tables, {number: chunks}
        return spans

    def values(self, thread: int | None = None) -> Iterator[int]:
        """What was given to `rabbet_promote` and `rabbet_promote_pointer`, in order."""
        return (value for kind, value in events_in(self._records(thread)) if kind == Kind.PROMOTED)

    def to_ir(self, name: str, *, also: Iterable["Trace"] = (), optimize: bool = True, fail_if: str = "") -> bytes:
        """Bitcode with the function `i32 name(ptr)`: the code for the trace's first location, with guards.

        It has the paths of all its spans, and of the traces in `also`, which must be of the same process.
        `fail_if` names a function `i32 (i32)`. Each guard first calls it with its number, and fails on all but 0.
        """
        from rabbet.twins.compiling.pipeline import compile_in_worker

        others = list(also) if isinstance(also, Iterable) and not isinstance(also, Trace) else [also]
        if not all(isinstance(other, Trace) for other in others):
            raise UsageError("`also` takes traces")
        name, fail_if = as_text("name", name), fail_if and as_text("fail_if", fail_if)
        if not self._located:
            raise RabbetError(f"{self._name} has passed no call of rabbet_control_point_at with a location")
        table = self._located[0][0]
        located = (each for trace in (self, *others) for each in trace._located)
        recordings = [events for other, events in located if other.link_prefix == table.link_prefix]
        return compile_in_worker(table, recordings, name, fail_if, optimize=optimize)

    def counts(self, thread: int | None = None) -> Counter[Block]:
        counts = Counter[Block]()
        for record, times in (self._all_counts if thread is None else Counter(self._records(thread))).items():
            if record in self._blocks:
                counts[self._blocks[record]] += times
        return counts

    def hottest_loops(self, thread: int | None = None) -> list[tuple[Block, int]]:
        """Each loop's head and how often it has run, the most frequent first."""
        return [(block, times) for block, times in self.counts(thread).most_common() if block.latches]

    def iteration(self, head: Block, thread: int | None = None) -> list[Block]:
        """The commonest path once round a loop, with its calls, among the first 1,000. Empty if none is whole."""
        if not isinstance(head, Block):
            raise UsageError(f"a loop's head is a block, as `hottest_loops` gives, not {head!r}")
        heads = {record for record, block in self._blocks.items() if block == head}
        paths = itertools.islice(self._iterations(head, heads, thread), _ITERATIONS_COMPARED)
        return [self._blocks[record] for path, _ in Counter(paths).most_common(1) for record in path]

    def __iter__(self) -> Iterator[Block]:
        return self.blocks()

    def __len__(self) -> int:
        return self.counts().total()

    def __repr__(self) -> str:
        return f"<Trace: {self._name}, of {len(self._chunks)} threads>"

    @cached_property
    def _all_counts(self) -> Counter[int]:
        return Counter(self._records(None))

    @cached_property
    def _located(self) -> list[tuple[Table, list[Event]]]:
        """Each span from its first location on, with the table of that module, from whose first block its own count."""
        found = []
        for events in (list(events_in(span._records(None))) for span in self.spans()):
            if places := places_in(events):
                block = next((number for kind, number in events[places[0] :] if kind == Kind.BLOCK), None)
                base = max(base for base in self._tables if block is None or base <= block)
                own = [(kind, value - base if kind == Kind.BLOCK else value) for kind, value in events[places[0] :]]
                found.append((self._tables[base], own))
        return found

    def _records(self, thread: int | None) -> Iterator[int]:
        return itertools.chain.from_iterable(chunk for each in self._threads(thread) for chunk in self._chunks[each])

    def _threads(self, thread: int | None) -> list[int]:
        if thread is not None and thread not in self._chunks:
            raise UsageError(f"{self._name} has no thread {thread!r}; it has {len(self._chunks)}, from 0")
        return self.threads if thread is None else [thread]

    def _iterations(self, head: Block, heads: set[int], thread: int | None) -> Iterator[tuple[int, ...]]:
        """The records of each whole iteration.

        A trace has no returns, and the function may recurse. So each of its blocks is taken to belong to the innermost
        frame that can branch there.
        """
        function = head.function, head.function_index
        own = {record: b for record, b in self._blocks.items() if (b.function, b.function_index) == function}
        targets = {record: set(_LABEL.findall(block.ir)) for record, block in own.items()}
        frames: list[_Frame] = []
        path: list[int] = []
        for record in filter(None, self._records(thread)):
            if record == GAP or len(path) > _LONGEST_ITERATION:
                frames, path = [] if record == GAP else [frame._replace(start=None) for frame in frames], []
            if block := own.get(record):
                while block.block_index and frames and block.name not in targets[frames[-1].last]:
                    frames.pop()
                last, start = frames.pop() if block.block_index and frames else (record, None)
                if record in heads:
                    if start is not None and own[last].block_index in head.latches:
                        yield tuple(path[start:])
                    path = path if frames else []
                    start = len(path)
                frames.append(_Frame(record, start))
            if record in self._blocks:
                path.append(record)

    def _read(self, content: memoryview) -> None:
        _, size, has_exited = _HEAD.unpack_from(content) if len(content) >= _HEAD.size else (b"", 0, 0)
        self.is_complete = bool(has_exited) and size == len(content)
        position = _PAGE
        while position + _CHUNK.size <= len(content):
            kind, subject, size = _CHUNK.unpack_from(content, position)
            payload = content[position + _CHUNK.size : position + _CHUNK.size + size]
            if kind == _TABLE and len(payload) == size:
                self._add_table(subject, bytes(payload))
            elif kind == _BLOCKS:
                self._chunks.setdefault(subject, []).append(payload[: len(payload) & ~3].cast("I"))
            elif kind > _BLOCKS:
                raise ValueError
            else:
                self.is_complete = False  # The process died between reserving this chunk and writing its header.
            position += _CHUNK.size + size + -(_CHUNK.size + size) % _PAGE

    def _add_table(self, first_record: int, packed: bytes) -> None:
        table = self._tables[first_record] = Table.unpack(packed)
        self._blocks.update(enumerate(itertools.chain.from_iterable(table.functions), first_record))


def _between_gaps(chunks: Sequence[memoryview]) -> Iterator[list[memoryview]]:
    span: list[memoryview] = []
    for chunk in chunks:
        gaps = (
            found.start() // 4 for found in re.finditer(b"(?=\\x01\\0\\0\\0)", chunk.cast("B")) if not found.start() % 4
        )
        start = 0
        for gap in gaps:
            if span := [piece for piece in (*span, chunk[start:gap]) if piece]:
                yield span
            span, start = [], gap
        span.append(chunk[start:])
    yield from [span] * bool(span)


def _is_being_written(file: BinaryIO) -> bool:
    """A program holds a lock on its trace."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    fcntl.flock(file, fcntl.LOCK_UN)
    return False


def _check_head(name: str, head: bytes) -> None:
    if not head:
        raise RabbetError(f"{name}: the file is empty, and so no trace")
    if not head.startswith(_MAGIC):
        raise RabbetError(f"{name}: this is not a trace; run a twinned program with RABBET_TRACE=FILE to record one")
    if not any((b"%s%d\n" % (_MAGIC, version)).startswith(head[:15]) for version in range(1, VERSION + 1)):
        raise RabbetError(f"{name}: this trace is from a newer Rabbet; upgrade to read it")
