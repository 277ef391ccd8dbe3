"""Forking inside a worker."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from rabbet.system.errors import warn
from rabbet.tasks.task import attempt, explain_exit
from rabbet.tasks.workers import channel
from rabbet.tasks.workers.serving import take_standard_error

T = TypeVar("T")


def in_fork(call: Callable[[], T]) -> T:
    """Run a call on a copy of this process, so that it may destroy what it works on."""
    result: T = _result_of(*_start(call))
    return result


def in_background(call: Callable[[], T]) -> Callable[[], T]:
    """Start a call on a copy of this process as it is now. The result waits for its value."""
    return partial(_result_of, *_start(call))


def side_by_side(calls: Sequence[Callable[[], T]]) -> list[T]:
    """Run each call in a fork, all at once."""
    return [_result_of(*fork) for fork in list(map(_start, calls))]


def _start(call: Callable[[], object]) -> tuple[int, int]:
    reader, writer = channel.new_pipe()
    child = os.fork()
    if child == 0:
        try:
            channel.send(writer, attempt(call))
        finally:
            os._exit(0)
    os.close(writer)
    return child, reader


def _result_of(child: int, reader: int) -> Any:
    try:
        value, error, warnings = channel.receive(reader)
    except EOFError:
        raise explain_exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), take_standard_error()) from None
    finally:
        os.close(reader)
    os.waitpid(child, 0)
    for message in warnings:
        warn(message)
    if error:
        raise error
    return value
