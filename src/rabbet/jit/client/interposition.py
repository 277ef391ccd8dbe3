"""Definitions that a unit has and a shared library uses too.

In a linked program the library would use the program's. Here it is loaded first, and bound for good. If the two are
equivalent, as those of an inline variable are, the unit can use the library's instead, and there is again only one.
Any other such definition is refused.
"""

import re

from rabbet.jit.client.libraries import Libraries, Library
from rabbet.jit.protocol.summary import Binding, Definition, ModuleSummary
from rabbet.llvm.values import Visibility
from rabbet.system.errors import RabbetError

_OF_THE_CXX_LIBRARY = re.compile(r"_Z(GV)?Z?NK?S")


def left_to_libraries(unit: str, summary: ModuleSummary, libraries: Libraries) -> frozenset[str]:
    """The unit's definitions that are to give way to a library's."""
    shared = set()
    for name, definition in summary.definitions.items():
        if definition.binding is Binding.LOCAL or definition.visibility == Visibility.HIDDEN:
            continue
        if users := libraries.users_of(name):
            if _must_be_one(name, definition, users):
                if obstacle := _obstacle(name, definition, users):
                    raise RabbetError(
                        f"cannot add {unit}: in a linked program {users[0].path} would use its '{name}', but here "
                        f"{obstacle}; make it hidden, rename it, or use `rabbet run`"
                    )
                shared.add(name)
        elif _is_state_of_cxx_library(name, definition) and libraries.find(name):
            shared.add(name)
    return frozenset(shared)


def _must_be_one(name: str, definition: Definition, users: list[Library]) -> bool:
    """Two copies of an inline function differ only in their addresses."""
    is_only_called = all(user.references[name].is_only_called and user.binding_of(name) for user in users)
    return not (definition.binding is Binding.EQUIVALENT and is_only_called)


def _obstacle(name: str, definition: Definition, users: list[Library]) -> str:
    """Why the unit cannot use the library's definition, or nothing."""
    addresses = {user.binding_of(name) for user in users}
    if definition.binding is not Binding.EQUIVALENT or 0 in addresses:
        return "that library is bound already"
    if len(addresses) > 1 and not (definition.is_function or definition.is_constant):
        return f"that library and {users[-1].path} have one each"
    for reference in (user.references[name] for user in users):
        has_other_size = bool(reference.size and definition.size and reference.size != definition.size)
        if has_other_size or reference.is_thread_local != definition.is_thread_local:
            return "that library has its own, of another type"
    return ""


def _is_state_of_cxx_library(name: str, definition: Definition) -> bool:
    """Such as a facet's `id`. libstdc++ counts although it was not given, since a link would add it."""
    is_state = definition.binding is Binding.EQUIVALENT and not (definition.is_function or definition.is_constant)
    return is_state and bool(_OF_THE_CXX_LIBRARY.match(name))
