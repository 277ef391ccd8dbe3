"""One measurement of a JIT within a new Python process. The result is JSON, on standard error."""

import ctypes
import json
import os
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import psutil

import rabbet

_BINARY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)


class Llvmlite:
    """Its engine, as its manual sets it up, behind the few methods that are measured."""

    def __init__(self) -> None:
        from llvmlite import binding

        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        self._parse = binding.parse_assembly
        machine = binding.Target.from_default_triple().create_target_machine(opt=2)
        self._engine = binding.create_mcjit_compiler(self._parse(""), machine)

    def add(self, source: rabbet.IR) -> Callable[[], None]:
        module = self._parse(source.text)
        module.verify()
        self._engine.add_module(module)
        self._engine.finalize_object()
        return lambda: self._engine.remove_module(module)

    def function(self, name: str) -> Any:
        return _BINARY(self._engine.get_function_address(name))


class Ours:
    def __init__(self) -> None:
        self._jit = rabbet.JIT()
        self.function, self.replace = self._jit.function, partial(self._jit.add, replace=True)

    def add(self, source: rabbet.IR) -> Callable[[], None]:
        return self._jit.add(source).remove


def looping_function(number: int) -> str:
    return f"""
        define i64 @f{number}(i64 %seed, i64 %count) {{
        entry:
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %join]
          %x = phi i64 [%seed, %entry], [%y, %join]
          %low = and i64 %x, 1
          %is_odd = icmp ne i64 %low, 0
          br i1 %is_odd, label %odd, label %even
        odd:
          %scaled = mul i64 %x, {2 * number + 3}
          %up = add i64 %scaled, %i
          br label %join
        even:
          %down = udiv i64 %x, {number + 2}
          br label %join
        join:
          %y = phi i64 [%up, %odd], [%down, %even]
          %next = add i64 %i, 1
          %more = icmp slt i64 %next, %count
          br i1 %more, label %loop, label %done
        done:
          ret i64 %y
        }}"""


def many(engine: str) -> dict[str, float]:
    """Imports are left out for both, and starting the engine counts for both."""
    source, kind = rabbet.IR("".join(map(looping_function, range(1000)))), _imported(engine)
    start = time.perf_counter()
    jit = kind()
    jit.add(source)
    results = [jit.function(f"f{number}")(1, 1) for number in range(0, 1000, 100)]
    elapsed = time.perf_counter() - start
    assert results == [2 * number + 3 for number in range(0, 1000, 100)]
    return {"seconds": elapsed}


def tiny(engine: str) -> dict[str, float]:
    jit = _imported(engine)()
    return {"seconds": statistics.median([_round(jit, number) for number in range(350)][50:])}


def scalar_call() -> dict[str, float]:
    """Of one function, through the JIT's own object and through ctypes."""
    jit = rabbet.JIT(eager=True)
    jit.add(rabbet.IR("define i64 @add(i64 %a, i64 %b) { %c = add i64 %a, %b  ret i64 %c }"))
    timers = {"rabbet": jit.function("add"), "ctypes": _BINARY(jit.address("add"))}
    return {name: min(timeit.repeat("f(1, 2)", globals={"f": f}, number=100_000)) / 1e5 for name, f in timers.items()}


def memory(how: str) -> dict[str, float]:
    others = set(psutil.pids())
    jit = Ours()

    def kilobytes_after(rounds: range) -> float:
        for number in rounds:
            (_round if how == "remove" else _replacement)(jit, number)
        started = (psutil.Process(pid) for pid in set(psutil.pids()) - others)
        ours = [psutil.Process(), *(process for process in started if "rabbet.jit" in " ".join(process.cmdline()))]
        return sum(process.memory_full_info().pss for process in ours) / 1e3

    return {"before": kilobytes_after(range(1000)), "after": kilobytes_after(range(1000, 11_000))}


def compiled_main(module: str, *arguments: str) -> dict[str, float]:
    """Times `main` once all that it can reach is compiled."""
    jit = rabbet.JIT(eager=True)
    jit.add(module)
    run, argv = jit.function("main"), (ctypes.c_char_p * (len(arguments) + 2))(*map(os.fsencode, (module, *arguments)))
    start = time.perf_counter()
    assert run(len(arguments) + 1, argv) == 0
    return {"seconds": time.perf_counter() - start}


def _round(jit: Ours | Llvmlite, number: int) -> float:
    """No two modules are alike, so that no cache helps."""
    source = rabbet.IR(f"define i64 @g{number}(i64 %a, i64 %b) {{ %c = add i64 %a, {number}\n ret i64 %c }}")
    start = time.perf_counter()
    remove = jit.add(source)
    result = jit.function(f"g{number}")(1, 0)
    remove()
    elapsed = time.perf_counter() - start
    assert result == number + 1
    return elapsed


def _replacement(jit: Ours, number: int) -> None:
    jit.replace(rabbet.IR(f"define i64 @g(i64 %a, i64 %b) {{ %c = add i64 %a, {number}\n ret i64 %c }}"))
    assert jit.function("g")(1, 0) == number + 1


def _imported(engine: str) -> type[Ours] | type[Llvmlite]:
    if engine == "llvmlite":
        __import__("llvmlite.binding")
        return Llvmlite
    __import__("rabbet.jit.client.jit")
    return Ours


if __name__ == "__main__":
    measure = {each.__name__: each for each in (many, tiny, scalar_call, memory, compiled_main)}[sys.argv[1]]
    print(json.dumps(measure(*sys.argv[2:])), file=sys.stderr)
