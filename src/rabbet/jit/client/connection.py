"""Starting the server of a `rabbet.JIT`, and calling its methods from any thread."""

import os
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from rabbet.jit.descriptors import Descriptor
from rabbet.jit.protocol.wire import CONVERSATION, REQUEST, Address
from rabbet.system.errors import RabbetError, cannot, warn
from rabbet.tasks.task import Outcome
from rabbet.tasks.workers import channel
from rabbet.tasks.workers.process import python_command

if TYPE_CHECKING:
    from rabbet.jit.server.loop import Settings

LISTENER, LIFELINE = 3, 4

_SERVE = "import rabbet.jit.server.service as s; s.serve()"
# The shell leaves at once, so the server is no child of ours, and `wait` never sees it.
_DETACHED = ("/bin/sh", "-c", '"$@" &', "rabbet")


class Connection:
    def __init__(self, settings: "Settings", *arguments: object) -> None:
        """The arguments are for the server's `Service`. This does not wait for it to start."""
        self.address = Address.new()
        self._idle: list[Descriptor] = []
        self._starter = self._process = os.getpid()
        try:
            with listen(self.address) as listener:
                self._lifeline = Descriptor(_spawn(listener))
            channel.send(self._lifeline.number, (settings, self.address, arguments))
        except OSError as error:
            raise cannot("start the JIT's server", error) from None

    @property
    def is_ours(self) -> bool:
        """False in a forked child, which must leave to its parent what they share."""
        return self._starter == os.getpid()

    def call(self, method: str, *arguments: object) -> Any:
        connection = None
        try:
            connection = self._take()
            channel.send(connection.number, (method, arguments))
            outcome: Outcome = channel.receive(connection.number)
        except BaseException as error:
            if connection:
                connection.close()
            if isinstance(error, EOFError | ConnectionError):
                raise RabbetError("the JIT's server has died, perhaps for lack of memory; start a new JIT") from None
            raise cannot("reach the JIT's server", error) if isinstance(error, OSError) else error from None
        self._idle.append(connection)
        for message in outcome.warnings:
            warn(message)
        if outcome.error:
            raise outcome.error
        return outcome.value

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
        with _new_socket() as connection:
            connection.connect(self.address.name)
            connection.sendall(REQUEST.pack(self.address.password, CONVERSATION, 0, 0))
            if connection.recv(len(self.address.countersign), socket.MSG_WAITALL) != self.address.countersign:
                raise EOFError
            return Descriptor(connection.detach())


def listen(address: Address) -> socket.socket:
    listener = _new_socket()
    listener.bind(address.name)
    listener.listen(socket.SOMAXCONN)
    return listener


def _new_socket() -> socket.socket:
    created = socket.socket(fileno=channel.above_standard_streams(socket.socket(socket.AF_UNIX).detach()))
    created.setblocking(True)  # Whatever default timeout the application has set.
    return created


def _spawn(listener: socket.socket) -> int:
    theirs, lifeline = channel.new_pipe()
    try:
        moves = [(os.POSIX_SPAWN_DUP2, listener.fileno(), LISTENER), (os.POSIX_SPAWN_DUP2, theirs, LIFELINE)]
        command = [*_DETACHED, *python_command(_SERVE, "")]
        shell = os.posix_spawn(command[0], command, os.environ, file_actions=moves, setsid=True)
        with suppress(ChildProcessError):
            os.waitpid(shell, 0)
    finally:
        os.close(theirs)
    return lifeline
