"""Names for globals that have none, and for locals that become visible to other parts."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage, Value

# LLVM makes a taken name unique by appending a number, which any edit may change.
_NUMBERED = re.compile(r"(\.\d+)+$|(?<=^__unnamed)_\d+$")
# An assembler would take these for a temporary label, an intrinsic or a symbol version.
_RESERVED = re.compile(r"^(?=\.L|llvm\.)|^\x01|@")
_LEAVES_HASHED = 64


def name_globals(module: Module) -> tuple[dict[Global, str], set[Global]]:
    """Every global's name, after giving one to those that had none; and which those were."""
    names = {symbol: symbol.name for symbol in module.globals()}
    unnamed = [symbol for symbol, name in names.items() if not name]
    for number, symbol in enumerate(unnamed, 1):
        symbol.name = f"__unnamed_{number}"
        names[symbol] = symbol.name
    return names, set(unnamed)


def stable_names(locals_: Iterable[Global], names: dict[Global, str]) -> dict[Global, str]:
    """Distinct names that an edit elsewhere leaves alone: constants go by content, others by their rank."""
    stable, taken = {}, Counter[str]()
    for symbol in locals_:
        stem = _NUMBERED.sub("", names[symbol])
        if symbol.is_constant_variable and symbol.linkage == Linkage.PRIVATE:
            stem = f"constant.{_content_hash(symbol, names)}"
        elif stem != names[symbol] and symbol.is_constant_variable:
            stem = f"{stem}.{_content_hash(symbol, names)}"
        stem = _RESERVED.sub("_", stem)
        stable[symbol] = f"{stem}.{taken[stem]}" if taken[stem] else stem
        taken[stem] += 1
    return stable


def _content_hash(constant: Global, names: dict[Global, str]) -> str:
    state = hashlib.blake2s(digest_size=6)
    pending: list[Value] = [constant.initializer]
    for _ in range(_LEAVES_HASHED):
        if not pending:
            break
        value = pending.pop()
        kind = value.kind
        if kind in (Kind.DATA_ARRAY, Kind.DATA_VECTOR):
            state.update(value.data)
        elif kind == Kind.INTEGER:
            state.update(value.integer.to_bytes(8, "little"))
        elif kind in Kind.GLOBALS:
            symbol = Global(value)
            if symbol.linkage == Linkage.PRIVATE and symbol.is_constant_variable:
                pending.append(symbol.initializer)
            else:
                state.update(ascii(_NUMBERED.sub("", names[symbol])).encode())
        elif kind != Kind.BLOCK_ADDRESS:
            pending.extend(islice(value.operands(), _LEAVES_HASHED))
    return f"h{state.hexdigest()}"
