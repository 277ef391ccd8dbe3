"""Programs for Numba. Each prints, as JSON, the seconds of its first call and of its best later one, and its result."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def library() -> Callable[[], float]:
    """NumPy's functions, which Numba implements in Python and compiles on demand."""

    @numba.njit
    def summarize(values: Any) -> Any:
        ordered, distinct = np.sort(values), np.unique((values * 100).astype(np.int64))
        total = np.median(values) + np.percentile(values, 90) + np.cumsum(ordered)[-1] + np.std(values)
        return total + np.argsort(values)[0] + np.searchsorted(ordered, 0.5) + np.bincount(distinct).sum()

    values = np.random.default_rng(1).random(100_000)
    return lambda: float(summarize(values))


def chain() -> Callable[[], float]:
    """Thirty functions, each of which calls the one before."""
    space: dict[str, Any] = {"np": np, "njit": numba.njit, "step0": numba.njit(lambda values: values.sum())}
    for number in range(1, 30):
        source = f"""
@njit
def step{number}(values):
    scaled = np.empty_like(values)
    for at in range(len(values)):
        scaled[at] = values[at] * {1 + number / 100} + (values[at - 1] if at % {number + 1} else {number}.0)
    return step{number - 1}(scaled) / 2 + scaled[{number}]
"""
        exec(source, space)
    values = np.linspace(0, 1, 50_000)
    return lambda: float(space["step29"](values))


def stencil() -> Callable[[], float]:
    """One loop, with small helpers that must be inlined for it to be vectorized."""
    mean = numba.njit(lambda a, b, c, d: (a + b + c + d) / 4)
    around = numba.njit(lambda grid, i, j: mean(grid[i - 1, j], grid[i + 1, j], grid[i, j - 1], grid[i, j + 1]))

    @numba.njit
    def relax(grid: Any) -> Any:
        result = np.zeros_like(grid)
        for i in range(1, grid.shape[0] - 1):
            for j in range(1, grid.shape[1] - 1):
                result[i, j] = around(grid, i, j)
        return result[5, 5]

    grid = np.random.default_rng(1).random((1000, 1000))
    return lambda: float(relax(grid))


def containers() -> Callable[[], float]:
    """Strings and a dictionary, which count references all the time."""

    @numba.njit
    def count(words: int) -> int:
        seen = {"": 0}
        for number in range(words):
            word = str(number * 7919 % 1000) + "th"
            seen[word] = seen.get(word, 0) + len(word)
        return sum([value for value in seen.values() if value % 7])

    return lambda: float(count(30_000))


def _timed(call: Callable[[], float]) -> tuple[float, float]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


if __name__ == "__main__":
    run = {each.__name__: each for each in (library, chain, stencil, containers)}[sys.argv[1]]()
    first, result = _timed(run)
    print(json.dumps({"first": first, "later": min(_timed(run)[0] for _ in range(30)), "result": result}))
