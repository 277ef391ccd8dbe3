"""What a definition costs to compile, in bytes of a function's bitcode. Those follow its time closely."""

from rabbet.llvm.hacks.bitstream import Body
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind

_FUNCTION_COST, _BLOCK_COST, _DATA_COST = 64, 32, 8
DATA_BYTES_PER_COST = 64
DEBUG_INFO_INFLATION = 3


def function_costs(body: Body, inflation: int) -> tuple[int, int]:
    """The cost, and the steady cost."""
    size = body.size // inflation
    # The size moves with use-list order and value names, so it counts only for long, straight code.
    steady = max(body.blocks * _BLOCK_COST, 1 << size.bit_length() >> 3)
    return _FUNCTION_COST + size, _FUNCTION_COST + steady


def data_costs(module: Module, symbol: Global) -> tuple[int, int]:
    is_free = symbol.kind != Kind.VARIABLE or symbol.initializer.is_null
    cost = _DATA_COST + (0 if is_free else module.size_of(symbol.value_type) // DATA_BYTES_PER_COST)
    return cost, cost
