"""The helpers that a JIT defines: functions such as `memcpy` or `__udivti3`, which code generation calls unasked.

Only a function's object tells which of them it calls, and that is made at its first call, when it is too late to load
a unit. So every function is presumed to call every helper, which costs nothing as long as that helper can be loaded
now and removed later. Where it cannot, the functions are compiled at once, and their objects decide.
"""

from collections.abc import Iterator

from rabbet.jit.client.namespace import Namespace
from rabbet.jit.client.symbols import Member, Symbol
from rabbet.llvm.library_calls import LIBRARY_CALLS, STACK_GUARD, may_come_to_call
from rabbet.llvm.shapes import Shape


def helpers_in(namespace: Namespace) -> Iterator[Symbol]:
    for name in sorted(namespace.symbols.keys() & LIBRARY_CALLS):
        symbol = namespace.symbols[name]
        if definition := symbol.definition:
            # A variable called `log` is no helper.
            if name == STACK_GUARD or not isinstance(definition.type, Shape):
                yield symbol
        # A Python function has no signature but the one that a module declares.
        elif isinstance(symbol.given, int):
            yield symbol


def is_open_to(member: Member, helper: Symbol) -> bool:
    """Whether the module may call it, and has not bound its name to the process."""
    is_outside = helper.name in member.bound and member.bound[helper.name] is None
    return not is_outside and may_come_to_call(helper.name, member.outline.imports, member.outline.definitions)


def can_be_withdrawn(helper: Symbol) -> bool:
    """Whether callers would not keep its unit from being removed: they reach it through a stub, or it has no unit."""
    if helper.definition is None:
        return True
    return (helper.commitment.stubs if helper.commitment else helper.definition.stub) is not None
