"""`--clone-only`: a second copy of each function whose address is not taken."""

from rabbet.llvm.copying import copy_symbols
from rabbet.llvm.instructions import calls_in
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global, Linkage
from rabbet.system.errors import ModuleError, warn
from rabbet.twins.transform.computed_goto import private_tables
from rabbet.twins.transform.eligibility import assembly_in, obstacle_to_copying


def clone_functions(module: Module, prefix: str, dso_local: set[str]) -> None:
    """`dso_local` names the exported symbols that are `dso_local`. Their clones must be so too."""
    names: dict[Global, str] = {}
    functions = [function for function in module.defined_functions() if _may_be_cloned(function)]
    assembly = assembly_in(module, {function: calls_in(function) for function in module.defined_functions()})
    for function in functions:
        tables = private_tables(function)
        reason = obstacle_to_copying(function, assembly)
        if tables is None or reason:
            warn(f"'{function.name}' has no clone: {reason or 'the addresses of its labels leave it'}")
        else:
            names |= {symbol: _clone_name(prefix, symbol) for symbol in (function, *tables)}
    for symbol in module.globals():
        if symbol.name.removeprefix("\1").startswith(prefix):
            raise ModuleError(f"'{symbol.name}' already starts with '{prefix}'; choose another --prefix")
    for original, clone in copy_symbols(module, names, use_each_other=True).items():
        if original.linkage in Linkage.INTERPOSABLE:
            # The linker may choose another definition, and that is what callers must get.
            clone.replace_uses_with(original)
        if original.may_be_deduplicated and original.linkage not in Linkage.LOCAL:
            clone.comdat = module.comdat_named(clone.name)
        if original.name in dso_local:
            clone.mark_dso_local()


def _may_be_cloned(function: Function) -> bool:
    return function.linkage != Linkage.AVAILABLE_EXTERNALLY and function.is_only_called


def _clone_name(prefix: str, symbol: Global) -> str:
    return symbol.name and prefix + symbol.name.removeprefix("\1")
