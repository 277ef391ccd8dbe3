"""The event loop of the JIT's server: a process apart from the one that runs the code, and not its child.

It has no threads. One loop steps the pool of workers, and answers each request when the flow that it started ends.
"""

import ctypes
import gc
import hmac
import os
import signal
import socket
import struct
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from rabbet.jit.protocol.wire import CONVERSATION, REQUEST, Address, Chunk, FirstCall
from rabbet.tasks.flows import Flow
from rabbet.tasks.session import Session, SessionOptions
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel

_M_MXFAST = 1


class ServerLoop:
    """Accepts connections, checks their password, and starts a flow for each request."""

    def __init__(
        self,
        address: Address,
        listener: socket.socket,
        session: Session,
        first_call: Callable[[FirstCall], Flow[Chunk]] | None,
        answer: Callable[[Any], Flow[object]] | None = None,
    ) -> None:
        """`answer` is for the typed requests, which `rabbet run` does not make."""
        self._address, self._listener, self._session = address, listener, session
        self._first_call, self._answer = first_call, answer
        self._readers: dict[int, Callable[[], None]] = {listener.fileno(): self._accept}
        listener.setblocking(False)

    def serve(self, watched: Collection[int], milliseconds: int | None = None) -> bool:
        """Take one step. True if one of the `watched` descriptors is readable."""
        ready = self._session.pool.step_or_read([*self._readers, *watched], milliseconds)
        for reader in [self._readers[descriptor] for descriptor in ready if descriptor in self._readers]:
            reader()
        return not ready.isdisjoint(watched)

    def _accept(self) -> None:
        with suppress(OSError):
            connection, _ = self._listener.accept()
            self._readers[connection.fileno()] = partial(self._greet, connection)

    def _greet(self, connection: socket.socket) -> None:
        """A first call is the only request on its connection. A conversation stays open for many."""
        del self._readers[connection.fileno()]
        try:
            password, instance, stub, want, size = REQUEST.unpack(connection.recv(REQUEST.size, socket.MSG_DONTWAIT))
            if not hmac.compare_digest(password, self._address.password):
                raise PermissionError
            if instance == CONVERSATION:
                connection.sendall(self._address.countersign)
                self._readers[connection.fileno()] = partial(self._converse, connection)
                return
            table = connection.recv(size, socket.MSG_WAITALL) if size else b""
            process, _, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        except (OSError, struct.error):
            connection.close()
            return
        assert self._first_call
        flow = self._first_call(FirstCall(instance, stub, table, process, want))
        self._session.start(flow).then(partial(self._send_chunk, connection))

    def _send_chunk(self, connection: socket.socket, outcome: Outcome) -> None:
        chunk: Chunk = Chunk.of_error(outcome.error) if outcome.error else outcome.value
        with connection, suppress(OSError):
            connection.sendall(chunk.message(self._address.countersign))

    def _converse(self, connection: socket.socket) -> None:
        try:
            request = channel.receive(connection.fileno())
        except (OSError, EOFError):
            del self._readers[connection.fileno()]
            connection.close()
            return
        assert self._answer
        self._session.start(self._answer(request)).then(partial(_send_reply, connection))


def _send_reply(connection: socket.socket, outcome: Outcome) -> None:
    with suppress(OSError, ValueError):  # The caller was interrupted, and has hung up.
        channel.send(connection.fileno(), outcome)


@contextmanager
def server_process(options: SessionOptions, descriptors: Collection[int]) -> Iterator[Session]:
    """Make this process a daemon, which keeps no descriptors but these. The process ends with the block."""
    try:
        with suppress(PermissionError):
            os.setsid()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(nowhere, standard)
        kept = sorted({2, *descriptors})
        for low, high in zip(kept, [*kept[1:], os.sysconf("SC_OPEN_MAX")], strict=True):
            os.closerange(low + 1, high)
        warnings.simplefilter("ignore")  # Each flow collects its own.
        gc.set_threshold(20_000)
        # No fastbins, here or in the workers: LLVM frees so many small blocks that consolidating them later costs more.
        ctypes.CDLL(None).mallopt(_M_MXFAST, 0)
        with Session(options, is_server=True) as session:
            yield session
    finally:
        os._exit(0)
