"""What is left of a module once others have replaced some of its definitions. Plain data."""

from collections.abc import Container, Mapping

from rabbet.jit.client.symbols import JitModule, JitSymbol
from rabbet.jit.protocol.summary import EAGER, Binding
from rabbet.llvm.shapes import Signature


def still_uses(module: JitModule, name: str, symbols: Mapping[str, JitSymbol], replaced: Container[str]) -> bool:
    """Whether a function of it that can still be called uses the name. `replaced` are about to be."""
    summary = module.summary
    roots = [EAGER]
    for own, definition in summary.definitions.items():
        if definition.binding is Binding.LOCAL:
            is_callable = summary.escaping is None or own in summary.escaping
        else:
            is_gone = definition.binding is Binding.STRONG and own in replaced
            is_callable = not is_gone and own in symbols and module in symbols[own].definers
        if is_callable and (own != name or definition.part == EAGER):
            roots.append(definition.part)
    parts = dict.fromkeys(roots)
    for part in (pending := list(parts)):
        if name in summary.parts[part].uses:
            return True
        for local in (summary.definitions.get(used) for used in summary.parts[part].uses):
            if local and local.binding is Binding.LOCAL and local.part not in parts:
                parts[local.part] = None
                pending.append(local.part)
    return False


def is_obsolete(module: JitModule, symbols: Mapping[str, JitSymbol]) -> bool:
    """Whether all that it defines has been replaced, and nothing can point into it."""
    summary = module.summary
    if summary.escaping is None or summary.needs_loader or module.has_given_address:
        return False
    for name, definition in summary.definitions.items():
        if definition.binding is not Binding.LOCAL and name in symbols and module in symbols[name].definers:
            return False
        # An exported function's address is a stub, which stays.
        if name in summary.escaping and (definition.binding is Binding.LOCAL or definition.stub is None):
            return False
    return True


def hands_out_functions(module: JitModule) -> bool:
    """Whether it may pass on the address of a function, which any thread could then call at any time."""
    summary = module.summary
    if summary.escaping is None:
        return True
    defined = any(summary.definitions[name].is_function for name in summary.escaping & summary.definitions.keys())
    imported = (summary.imports[name].type for name in summary.escaping & summary.imports.keys())
    return defined or summary.needs_loader or any(isinstance(type_, Signature) for type_ in imported)
