"""The libcalls that a JIT defines: functions such as `memcpy` or `__udivti3`, which code generation calls unasked.

Only a function's object tells which of them it calls, and that is made at its first call, when it is too late to load
a unit. So every function is presumed to make every libcall, which costs nothing as long as its definition can be loaded
now and removed later. Where it cannot, the functions are compiled at once, and their objects decide.
"""

from collections.abc import Iterator

from rabbet.jit.client.namespace import Namespace
from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.llvm.library_calls import STACK_GUARD, library_calls_here, may_come_to_call
from rabbet.llvm.shapes import Shape


def libcalls_in(namespace: Namespace) -> Iterator[JitSymbol]:
    # Each look-up comes here, so this walks the smaller of the two.
    few, many = sorted((namespace.symbols, library_calls_here()), key=len)
    for name in sorted(filter(many.__contains__, few)):
        symbol = namespace.symbols[name]
        if definition := symbol.definition:
            # A variable called `log` is no libcall.
            if name == STACK_GUARD or not isinstance(definition.type, Shape):
                yield symbol
        # A Python function has no signature but the one that a module declares.
        elif isinstance(symbol.given, int):
            yield symbol


def is_open_to(module: JitModule, libcall: JitSymbol) -> bool:
    """Whether the module may call it, and has not already bound its name to a symbol outside the JIT."""
    is_outside = libcall.name in module.bound and module.bound[libcall.name] is None
    return not is_outside and may_come_to_call(libcall.name, module.summary.imports, module.summary.definitions)


def can_be_withdrawn(libcall: JitSymbol) -> bool:
    """Whether callers would not keep its unit from being removed: they reach it through a stub, or it has no unit."""
    if libcall.definition is None:
        return True
    return (libcall.fixed.stubs if libcall.fixed else libcall.definition.stub) is not None
