"""Resolving symbols as rustc's LTO does (`prepare_lto` and `fat_lto` in its `back/lto.rs`).

It asks no linker. Every module of every crate takes part, and all becomes local but what has a name for C.
"""

import re
from collections.abc import Collection, Sequence

from rabbet.linker.lto.inputs import Verdicts
from rabbet.llvm.hacks.linker_symbols import LinkerSymbols
from rabbet.system.errors import HandOver

# Rust's two manglings, and the locals that its ThinLTO has promoted in the standard library.
_NOT_FOR_C = re.compile(r"_ZN.*17h[0-9a-f]{16}E(\..*)?|_R[NI]\w*Cs[^\W_]+_\d\w*(\..*)?|.*\.llvm\.\d+")


def is_for_c(name: str) -> bool:
    return not _NOT_FOR_C.fullmatch(name)


def resolve_crates(
    names: Sequence[str],
    tables: Sequence[LinkerSymbols],
    listed: Collection[str],
    redefined: Collection[str],
    *,
    makes_library: bool,
) -> list[Verdicts]:
    """`listed` are exported whatever their names look like. The linker may give `redefined` another meaning."""
    owners: dict[str, int] = {}
    strong: set[str] = set()
    for at, table in enumerate(tables):
        weak = {name.decode("utf-8", "surrogateescape") for name in table.weak_symbols()}
        for name in table.definitions():
            if name in weak:
                owners.setdefault(name, at)
            elif name in strong and owners[name] != at:
                raise HandOver(f"{names[owners[name]]} and {names[at]} both define '{name}'")
            else:
                owners[name] = at
                strong.add(name)
    verdicts = [Verdicts(set(), set(), set(), set()) for _ in tables]
    for name, at in owners.items():
        verdicts[at].prevailing.add(name)
        if name in redefined:
            verdicts[at].redefined.add(name)
        if name in listed or is_for_c(name):
            verdicts[at].visible.add(name)
            if not makes_library and name in strong:
                verdicts[at].final.add(name)
    return verdicts
