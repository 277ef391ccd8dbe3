"""Whether a new module's definition prevails over a JIT's present one. It may be a duplicate, or come too late."""

from collections.abc import Iterable, Mapping

from rabbet.jit.client.liveness import still_uses
from rabbet.jit.client.symbols import FixedAddress, JitModule, JitSymbol
from rabbet.jit.protocol.summary import EAGER, Binding, Definition, object_name
from rabbet.system.errors import RabbetError


def wins(
    symbol: JitSymbol,
    module: JitModule,
    others: Iterable[JitModule],
    symbols: Mapping[str, JitSymbol],
    *,
    replace: bool,
) -> bool:
    """Raises if the module must be refused. `others` are the JIT's modules, and `symbols` its table."""
    old, new = symbol.definition, module.summary.definitions[symbol.name]
    if symbol.given is not None:
        if new.binding is Binding.STRONG:
            raise RabbetError(_duplicate(symbol, module))
        return False
    if old and old.is_thread_local != new.is_thread_local:
        raise RabbetError(f"symbol '{symbol.name}' is {place_of(symbol)} and in {module.name}, and thread-local in one")
    are_variables = old and not (old.is_function or new.is_function) and old.binding is new.binding is Binding.STRONG
    replaces = old is not None and replace and (are_variables or (old.is_function and new.is_function))
    replaced = module.summary.definitions if replace else {}
    users = (
        other
        for other in others
        if _refers_to(other, symbol.name) and still_uses(other, symbol.name, symbols, replaced)
    )
    if old and not replaces and not _outranks(symbol, module, old, new):
        return False
    if obstacle := (replaces or not old) and _replacing_obstacle(symbol, new, users):
        raise RabbetError(f"cannot add {module.name}: its '{symbol.name}' {obstacle}")
    if replaces and are_variables:
        if obstacle := _variable_obstacle(symbol):
            raise RabbetError(f"cannot add {module.name}: its '{symbol.name}' would replace a variable that {obstacle}")
        return True
    if (fixed := symbol.fixed) and (obstacle := _redirecting_obstacle(symbol.name, fixed, module)):
        raise RabbetError(
            f"cannot add {module.name}: its '{symbol.name}' would override that of {fixed.owner.name}, which is in use "
            f"already and {obstacle}; remove that unit first, or add both before using either"
        )
    return True


def rebinding_obstacle(symbol: JitSymbol, users: Iterable[JitModule]) -> str:
    """Why the symbol cannot get another address, or nothing. Only functions behind stubs can be linked anew."""
    if symbol.is_pinned or symbol.presumed_users:
        return "has its address in use under another name, or as a helper of code generation"
    for user in users:
        if symbol.name in (*user.summary.parts[EAGER].uses, *user.summary.may_use, *user.unforeseen):
            return f"has its address in the data of {user.name}, or in code that cannot wait; remove that unit first"
    return ""


def place_of(symbol: JitSymbol) -> str:
    return f"in {symbol.winner.name}" if symbol.winner else "by `define`"


def _duplicate(symbol: JitSymbol, module: JitModule) -> str:
    return f"duplicate symbol '{symbol.name}': it is defined {place_of(symbol)} and in {module.name}"


def _outranks(symbol: JitSymbol, module: JitModule, old: Definition, new: Definition) -> bool:
    """By the static linker's rules."""
    if old.binding is new.binding is Binding.STRONG and not (old.is_in_comdat and new.is_in_comdat):
        cure = (
            "to redefine it, pass replace=True"
            if new.is_function
            else "declare it in one of them, or pass replace=True"
        )
        raise RabbetError(f"{_duplicate(symbol, module)}; {cure}")
    if not old.binding is new.binding is Binding.COMMON:
        return new.binding.rank > old.binding.rank
    if new.size <= old.size and new.alignment <= old.alignment:
        return False
    if new.size < old.size or new.alignment < old.alignment:
        raise RabbetError(
            f"of the common '{symbol.name}' {place_of(symbol)} and that in {module.name}, one is the larger and the "
            "other the more aligned; join the two with rabbet.link, and add that"
        )
    return True


def _replacing_obstacle(symbol: JitSymbol, new: Definition, users: Iterable[JitModule]) -> str:
    """Why the symbol cannot be replaced, or nothing."""
    fixed = symbol.fixed
    old = symbol.definition or (fixed.definition if fixed else None)
    if old is None:
        return ""
    if old.type != new.type and (symbol.is_pinned or any(users)):
        if None in (old.type, new.type):
            return "is in use, and an object does not tell whether its type is the same; remove all that uses it first"
        return (
            f"is `{new.type}`, but code is already bound to it as `{old.type}`; replace or remove all that uses it too"
        )
    if old.binding is Binding.EQUIVALENT and new.binding is not Binding.EQUIVALENT:
        for definer in symbol.definers:
            if definer.is_optimized:
                return f"would replace an inline function, which the optimizer may have copied within {definer.name}"
    return ""


def _variable_obstacle(symbol: JitSymbol) -> str:
    old, definition = symbol.definers[0], symbol.definition
    assert definition
    if definition.is_thread_local:
        return "is thread-local; remove its unit first"
    # Code generation too may take a constant's value into the code.
    if definition.is_constant and _refers_to(old, symbol.name):
        return f"is a constant, whose value may be in the code of {old.name}; remove that unit first"
    return rebinding_obstacle(symbol, symbol.users)


def _refers_to(module: JitModule, name: str) -> bool:
    own = module.summary.definitions.get(name)
    if own is None:
        return name in module.summary.imports
    return any(name in part.uses for at, part in enumerate(module.summary.parts) if at != own.part or at == EAGER)


def _redirecting_obstacle(name: str, fixed: FixedAddress, module: JitModule) -> str:
    """Why an address that is in use cannot jump to the module's definition, or nothing."""
    old, definitions = fixed.definition, module.summary.definitions
    if not (old.is_function and definitions[name].is_function):
        return "is not a function"
    if not old.is_redirectable:
        return "has no room for a jump"
    # Aliases share a stub, so all must be replaced together, as a C++ constructor's two names are.
    neighbours = fixed.owner.summary.parts[old.part].content if old.stub is not None else []
    found = ((other, fixed.owner.summary.definitions.get(other)) for other in map(object_name, neighbours))
    aliases = [other for other, definition in found if definition and definition.stub == old.stub]
    left = [alias for alias in aliases if alias not in definitions or definitions[alias].stub != definitions[name].stub]
    return f"shares its address with '{left[0]}'" if left else ""
