"""Guessing which part will be called next, so that an idle core can compile it. Plain data: a part is any key."""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Generic, TypeVar

P = TypeVar("P", bound=Hashable)

_LEAST_PROBABILITY = 0.03
# A callee is never as sure as its caller, so that a chain of guesses ends, and nearer calls come first.
_DOUBT = 0.9
# Each first call makes all earlier guesses count for this much less.
_FADING = 0.9


class Speculator(Generic[P]):
    """A queue of parts, ordered by how likely each is to be called, and how recently that became known."""

    def __init__(self, count_callers: Callable[[P], int]) -> None:
        self._count_callers = count_callers
        self._probabilities: dict[P, float] = {}
        self._callees: dict[P, Mapping[P, float]] = {}
        self._queue: list[tuple[float, int, P]] = []
        self._arrivals, self._first_calls = itertools.count(), 0

    def note_call(self, part: P) -> None:
        self._first_calls += 1
        self.expect(part, 1)

    def note_callees(self, part: P, callees: Mapping[P, float]) -> None:
        """How likely the part is to call each of these, if it runs."""
        self._callees[part] = callees
        self._pass_on(part)

    def expect(self, part: P, probability: float) -> None:
        """Raise the part's probability to this, and its callees' with it."""
        if probability >= _LEAST_PROBABILITY and probability > self._probabilities.get(part, 0):
            self._probabilities[part] = probability
            # What many functions call is likely to be wanted, if not by this one.
            weight = probability * math.sqrt(self._count_callers(part) or 1)
            urgency = math.log(weight) - self._first_calls * math.log(_FADING)
            heapq.heappush(self._queue, (-urgency, next(self._arrivals), part))
            self._pass_on(part)

    def take(self) -> P | None:
        """The best guess. A part may come up more than once."""
        return heapq.heappop(self._queue)[-1] if self._queue else None

    def forget(self, is_gone: Callable[[P], bool]) -> None:
        self._probabilities = {
            part: probability for part, probability in self._probabilities.items() if not is_gone(part)
        }
        self._callees = {
            part: {callee: probability for callee, probability in callees.items() if not is_gone(callee)}
            for part, callees in self._callees.items()
            if not is_gone(part)
        }
        self._queue = sorted(guess for guess in self._queue if not is_gone(guess[-1]))

    def _pass_on(self, part: P) -> None:
        for callee, chance in self._callees.get(part, {}).items():
            self.expect(callee, self._probabilities.get(part, 0) * chance * _DOUBT)
