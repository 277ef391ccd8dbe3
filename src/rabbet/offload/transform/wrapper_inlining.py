"""Choosing the host functions to inline, so that a launch and its allocations come into one function."""

from collections.abc import Iterable
from typing import NamedTuple

from rabbet.llvm.instructions import Block, Instruction, calls_in, size_of
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind, Linkage, Value
from rabbet.offload.abi.call_tree import body_called_by
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.abi.runtime_calls import DEVICE_CALLS, HOST_ALLOCATORS, calls_of

_LARGEST_COPIED, _MOST_GROWTH = 3_000, 100_000
# An inlined frame is held for as long as its caller runs, and in a recursion once for each level.
_LARGEST_FRAME, _LARGEST_FRAME_IN_RECURSION = 16 << 10, 1 << 10
_TARGET = ("target-cpu", "target-features")
_SEES_ITS_FRAME = ("llvm.returnaddress", "llvm.frameaddress", "llvm.addressofreturnaddress")


class _Weight(NamedTuple):
    """A function's instructions and bytes of stack, once the wrappers that it calls are inlined."""

    instructions: int
    frame: int


def callers_of(functions: Iterable[Value]) -> list[Function]:
    """These functions, and all that call them at any depth."""
    found = [Function(function) for function in set(functions) if function.kind == Kind.FUNCTION]
    seen = set(found)
    for function in found:
        callers = {call.function for call in function.calls()} - seen
        found += callers
        seen |= callers
    return found


def mark_wrappers(host: Module) -> bool:
    """Mark calls `alwaysinline`: those of stubs, and within limits those that lead to a launch, an allocation or a
    release.

    Returns whether it has marked any new one.
    """
    wrappers = set(callers_of(call.function for call in calls_of(host, DEVICE_CALLS)))
    wrappers |= _small_allocators(host)
    marker, callers = _InlineMarker(host, wrappers), {call.function for wrapper in wrappers for call in wrapper.calls()}
    for function in host.defined_functions():
        if function in callers:
            marker.visit(function)
    return marker.has_marked


class _InlineMarker:
    """Walks the call graph bottom-up, and marks the calls of wrappers for as long as the limits allow."""

    def __init__(self, host: Module, wrappers: set[Function]) -> None:
        self.has_marked = False
        self._host, self._wrappers, self._growth = host, wrappers, 0
        self._stubs = {kernel.stub for kernel in kernels_of(host)}
        self._weights: dict[Function, _Weight | None] = {}

    def visit(self, function: Function) -> _Weight | None:
        """Mark its calls, and return its weight. None for one that is being visited, which ends a recursion."""
        if function in self._weights:
            return self._weights[function]
        self._weights[function], size, inner_frame = None, size_of(function), 0
        in_cycle = function in callers_of(call.function for call in function.calls())
        for call in calls_in(function):
            callee = body_called_by(call)
            weight = self.visit(callee) if callee and callee in self._wrappers else None
            if callee and weight and _may_inline(call, callee) and self._affords(callee, weight, in_cycle=in_cycle):
                self.has_marked |= not call.has_attribute("alwaysinline")
                call.remove_attributes(["noinline"])
                call.add_attribute("alwaysinline")
                size, inner_frame = size + weight.instructions, max(inner_frame, weight.frame)
        self._weights[function] = weight = _Weight(size, self._frame_of(function) + inner_frame)
        return weight

    def _affords(self, callee: Function, weight: _Weight, *, in_cycle: bool) -> bool:
        if callee in self._stubs:
            return True
        if weight.frame > (_LARGEST_FRAME_IN_RECURSION if in_cycle else _LARGEST_FRAME):
            return False
        if callee.linkage in Linkage.LOCAL and len(callee.users()) == 1:
            return True
        if weight.instructions > _LARGEST_COPIED or self._growth >= _MOST_GROWTH:
            return False
        self._growth += weight.instructions
        return True

    def _frame_of(self, function: Function) -> int:
        slots = (each for each in Block(function.entry).instructions() if each.is_static_alloca)
        return sum(self._host.size_of(slot.allocated_type) * slot.operand(0).integer for slot in slots)


def _small_allocators(host: Module) -> set[Function]:
    """Functions like `xmalloc`, in an OpenMP host, which may map what they return."""
    calls = calls_of(host, (*HOST_ALLOCATORS, "posix_memalign")) if host.flag("openmp") else []
    return {call.function for call in calls if call.function.value_type.spelling.startswith("ptr ")}


def _may_inline(call: Instruction, callee: Function) -> bool:
    caller = call.function
    return (
        not any(function.has_attribute(name) for function in (caller, callee) for name in ("optnone", "strictfp"))
        and all(caller.string_attribute(key) == callee.string_attribute(key) for key in _TARGET)
        and not any(inner.callee_name.startswith(_SEES_ITS_FRAME) for inner in calls_in(callee))
    )
