"""Guessing which part will be called next. Plain data: parts are any keys, and nothing here compiles."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

P = TypeVar("P", bound=Hashable)

_LEAST_ODDS = 0.03
# A callee is never as sure as its caller, so that a chain of guesses ends, and nearer calls come first.
_DOUBT = 0.9
# A guess counts for this much less with each first call that has not been of it.
_FADING = 0.9


class Guesser(Generic[P]):
    def __init__(self, count_callers: Callable[[P], int]) -> None:
        self._count_callers = count_callers
        self._odds: dict[P, float] = {}
        self._callees: dict[P, Mapping[P, float]] = {}
        self._queue: list[tuple[float, int, P]] = []
        self._arrivals, self._first_calls = itertools.count(), 0

    def note_call(self, part: P) -> None:
        self._first_calls += 1
        self.expect(part, 1)

    def note_callees(self, part: P, callees: Mapping[P, float]) -> None:
        """How likely it is to call each, if it runs."""
        self._callees[part] = callees
        self._pass_on(part)

    def expect(self, part: P, odds: float) -> None:
        if odds >= _LEAST_ODDS and odds > self._odds.get(part, 0):
            self._odds[part] = odds
            # What many functions call is likely to be wanted, if not by this one.
            urgency = math.log(odds * math.sqrt(self._count_callers(part) or 1)) - self._first_calls * math.log(_FADING)
            heapq.heappush(self._queue, (-urgency, next(self._arrivals), part))
            self._pass_on(part)

    def take(self) -> P | None:
        """The best guess. A part may come up more than once."""
        return heapq.heappop(self._queue)[-1] if self._queue else None

    def forget(self, is_gone: Callable[[P], bool]) -> None:
        self._odds = {part: odds for part, odds in self._odds.items() if not is_gone(part)}
        self._callees = {
            part: {callee: odds for callee, odds in callees.items() if not is_gone(callee)}
            for part, callees in self._callees.items()
            if not is_gone(part)
        }
        self._queue = sorted(guess for guess in self._queue if not is_gone(guess[-1]))

    def _pass_on(self, part: P) -> None:
        for callee, chance in self._callees.get(part, {}).items():
            self.expect(callee, self._odds.get(part, 0) * chance * _DOUBT)
