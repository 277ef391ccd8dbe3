"""Names by which compiled code can link to a twinned module's local and hidden symbols."""

import hashlib

from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage, Visibility
from rabbet.twins.table import PREFIX


def name_all(module: Module) -> None:
    for symbol in (symbol for symbol in module.globals() if not symbol.name):
        symbol.name = "unnamed"


def prefix_for(bitcode: bytes) -> str:
    """Distinct, since several modules may have a local of one name."""
    return f"{PREFIX}{hashlib.sha256(bitcode).hexdigest()[:12]}."


def add_link_names(symbols: list[Global], prefix: str, module: Module) -> None:
    for symbol in symbols:
        module.add_alias(prefix + symbol.name, symbol)


def needing_link_names(module: Module) -> list[Global]:
    """A local in a comdat that the linker discards cannot have one, and nor can a thread-local."""

    def is_needed(symbol: Global) -> bool:
        is_local = symbol.linkage in Linkage.LOCAL
        if symbol.is_declaration or symbol.kind == Kind.IFUNC or symbol.linkage == Linkage.AVAILABLE_EXTERNALLY:
            return False
        if symbol.base.kind == Kind.VARIABLE and symbol.base.is_thread_local:
            return False
        if symbol.base.section == "llvm.metadata" or symbol.base.may_be_deduplicated:
            return False
        return is_local or (symbol.visibility == Visibility.HIDDEN and symbol.linkage == Linkage.EXTERNAL)

    return list(filter(is_needed, module.globals()))
