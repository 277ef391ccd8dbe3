"""A script that uses Numba in each way, and prints what it gets."""

import ctypes
import multiprocessing

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.experimental import jitclass
from numba.extending import intrinsic


@numba.njit
def helper(values):
    if not len(values):
        raise ValueError("empty", len(values))
    return values[0] * 2


@numba.njit(cache=True)
def stored(values):
    return helper(values) + 1


@numba.njit(parallel=True)
def total(values):
    result = 0
    for at in numba.prange(len(values)):
        result += helper(values[at:])
    return result


@jitclass([("count", types.int64)])
class Counter:
    def __init__(self):
        self.count = 0

    def add(self, step):
        self.count += step


@numba.njit
def is_even(n):
    return True if n == 0 else is_odd(n - 1)


@numba.njit
def is_odd(n):
    return False if n == 0 else is_even(n - 1)


@numba.njit
def swapping(x, y):
    return x + swapping(y - 1, x) if x > 1 and y > 0 else y


@numba.njit
def squares(count):
    for n in range(count):
        yield n * n


@intrinsic
def broken(_):
    return types.int64(), lambda context, builder, *_: builder.add(*[ir.Constant(ir.DoubleType(), 1)] * 2)


def in_child(n):
    return numba.njit(lambda: helper(np.array([n])))() + late(n)


late = numba.njit("i8(i8)")(lambda n: n + 1)

if __name__ == "__main__":
    values = np.arange(1, 5)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(in_child, [1, 2]))
    print(stored(values), "hits", sum(stored.stats.cache_hits.values()), numba.njit(lambda: stored(values))())
    print(total(values), numba.vectorize(["i8(i8)"])(lambda n: n + 1)(values))
    print(numba.cfunc("f8(f8)")(lambda x: x / 2).ctypes(3), is_even(7), list(squares(3)))
    print(swapping(13, 12), swapping(13, 0.125), numba.njit(lambda f, g: f(values) + g(values))(helper, helper))
    print(numba.njit(lambda: [helper, helper][0](values))())
    counter = Counter()
    counter.add(2)
    print(counter.count, numba.jit(forceobj=True)(lambda: str(values))())
    try:
        helper(values[:0])
    except ValueError as error:
        print(error.args)
    print("shl" in helper.inspect_llvm(helper.signatures[0]), "helper" in helper.inspect_asm(helper.signatures[0]))
    try:
        numba.njit("i8()")(lambda: broken())
    except Exception as error:
        print(type(error).__name__)

    # A function keeps what a name meant when it was compiled.
    external, callers = types.ExternalFunction("outside", types.int64()), []
    callbacks = [ctypes.CFUNCTYPE(ctypes.c_int64)(lambda n=n: n) for n in range(2)]
    for callback in callbacks:
        binding.add_symbol("outside", ctypes.cast(callback, ctypes.c_void_p).value)
        callers.append(numba.njit("i8()")(lambda: external()))
    print([caller() for caller in callers])
