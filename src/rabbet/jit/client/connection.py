"""Starting the server of a `rabbet.JIT`, and sending it requests from any thread."""

import os
import socket
from contextlib import suppress

from rabbet.jit.files import Descriptor
from rabbet.jit.protocol.requests import R, Request
from rabbet.jit.protocol.wire import CONVERSATION, LIFELINE, LISTENER, REQUEST, Address, listen, new_socket, value_of
from rabbet.system.errors import RabbetError, cannot
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel
from rabbet.tasks.workers.process import python_command

_SERVE = "import rabbet.jit.server.service as s; s.serve()"
# The shell exits at once, so the server is not our child, and the application's `wait` never sees it.
_DETACHED = ("/bin/sh", "-c", '"$@" &', "rabbet")


class Connection:
    """The client's end. Each request takes an idle socket or opens one, so threads never wait for each other."""

    def __init__(self, startup: object, statement: str = _SERVE, *homes: str) -> None:
        """Start a server, which runs the statement and may also import from `homes`. This does not wait for it."""
        self.address = Address.new()
        self._idle: list[Descriptor] = []
        self._starter = self._process = os.getpid()
        try:
            with listen(self.address) as listener:
                self._lifeline = Descriptor(_spawn(listener, [*python_command(statement, ""), *homes]))
            channel.send(self._lifeline.number, (self.address, startup))
        except OSError as error:
            raise cannot("start the JIT's server", error) from None

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which shares the server with its parent."""
        return self._starter == os.getpid()

    def call(self, request: Request[R]) -> R:
        connection = None
        try:
            connection = self._take()
            channel.send(connection.number, request)
            outcome: Outcome = channel.receive(connection.number)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, EOFError | ConnectionError):
                raise RabbetError("the JIT's server has died, perhaps for lack of memory; start a new JIT") from None
            raise cannot("reach the JIT's server", error) if isinstance(error, OSError) else error from None
        self._idle.append(connection)
        reply: R = value_of(outcome)
        return reply

    def close(self) -> None:
        """The server ends once all forks of this process have done the same."""
        self._hang_up()
        self._lifeline.close()

    def _hang_up(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self) -> Descriptor:
        if self._process != os.getpid():
            self._process = os.getpid()
            self._hang_up()
        with suppress(IndexError):
            while True:
                if (idle := self._idle.pop()).is_open:
                    return idle
        with new_socket() as connection:
            connection.connect(self.address.name)
            connection.sendall(REQUEST.pack(self.address.password, CONVERSATION, 0, 0, 0))
            if connection.recv(len(self.address.countersign), socket.MSG_WAITALL) != self.address.countersign:
                raise EOFError
            return Descriptor(connection.detach())


def _spawn(listener: socket.socket, python: list[str]) -> int:
    theirs, lifeline = channel.new_pipe()
    try:
        moves = [(os.POSIX_SPAWN_DUP2, listener.fileno(), LISTENER), (os.POSIX_SPAWN_DUP2, theirs, LIFELINE)]
        command = [*_DETACHED, *python]
        shell = os.posix_spawn(command[0], command, os.environ, file_actions=moves, setpgroup=0)
        with suppress(ChildProcessError):
            os.waitpid(shell, 0)
    finally:
        os.close(theirs)
    return lifeline
