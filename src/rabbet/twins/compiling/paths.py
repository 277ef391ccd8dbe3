"""Cutting a trace at its control points, into the paths that lead from each location to the next. Plain data."""

import itertools
from collections import Counter
from collections.abc import Sequence

from rabbet.twins.records import Event, Kind

# In events. A long path that has come only once is unlikely to come again.
_LONGEST_PATH, _LONGEST_RARE_PATH = 2000, 200

Place = tuple[int, int]
"""A control point's number in the module, and a location's address."""
Path = tuple[Event, ...]


def paths_by_place(recordings: Sequence[Sequence[Event]]) -> dict[Place, list[Path]]:
    """The first recording's first place, and then all that it leads to. Each has its commonest path first.

    A path ends with the next place's two events. It goes on through a point that has no location.
    """
    paths: dict[Place, Counter[Path]] = {}
    for events in recordings:
        ends = [at + 2 for at in places_in(events)]
        # What follows the last place is of use only if there is nothing else.
        for start, end in itertools.pairwise([*ends, len(events)] if len(ends) == 1 else ends):
            path = tuple(events[start : min(end, start + _LONGEST_PATH)])
            paths.setdefault(_place_before(events, start), Counter())[path] += 1
    reached = [next(iter(paths))]
    for place in reached:
        following = (_place_before(path, at + 2) for path in paths[place] for at in places_in(path))
        reached += (each for each in dict.fromkeys(following) if each in paths and each not in reached)
    return {
        place: [path if times > 1 else path[:_LONGEST_RARE_PATH] for path, times in paths[place].most_common()]
        for place in reached
    }


def places_in(events: Sequence[Event]) -> list[int]:
    """The index of each control point that has a location."""
    pairs = enumerate(itertools.pairwise(events))
    return [
        at
        for at, ((kind, _), (following, where)) in pairs
        if kind == Kind.POINT and following == Kind.LOCATION and where
    ]


def _place_before(events: Sequence[Event], end: int) -> Place:
    return events[end - 2][1], events[end - 1][1]
