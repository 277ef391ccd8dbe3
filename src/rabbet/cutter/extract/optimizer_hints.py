"""What a part's optimizer must be told about definitions in other parts, lest it conclude what the whole would not."""

from collections.abc import Collection, Iterable

from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Kind, Linkage

CONSTRUCTORS = "llvm.global_ctors"
_HIDDEN_CONSTRUCTORS = f"rabbet.{CONSTRUCTORS}"


def mark_as_programs_own(module: Module, names: Collection[str]) -> None:
    """Otherwise the optimizer would assume of the program's own `malloc` all that it knows of the C library's."""
    for symbol in module.find_all(names):
        if symbol.kind == Kind.FUNCTION:
            Function(symbol).add_attribute("nobuiltin")


def asks_for_sizes(names_in_module: Iterable[str]) -> bool:
    return any(name.startswith("llvm.objectsize.") for name in names_in_module)


def reveal_sizes(module: Module, variables: Collection[str]) -> None:
    """`_FORTIFY_SOURCE` checks nothing against a mere declaration. These definitions tell a size, and no content."""
    for variable in module.variables():
        if variable.name in variables and variable.is_declaration and not variable.is_constant_variable:
            variable.define_with_unknown_content()
            variable.linkage = Linkage.AVAILABLE_EXTERNALLY


def hide_constructors(module: Module, *, has_others: bool = False) -> None:
    """`globalopt` evaluates what constructors it can, which would put them ahead of one that calls another part.

    With `has_others`, the list is one of several.
    """
    table = module.variable(CONSTRUCTORS)
    if table and not table.is_declaration and (has_others or len(table.initializer.elements()) > 1):
        table.name = _HIDDEN_CONSTRUCTORS


def restore_constructors(module: Module) -> None:
    if table := module.variable(_HIDDEN_CONSTRUCTORS):
        table.name = CONSTRUCTORS
