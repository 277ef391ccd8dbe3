"""Sending function bodies to another process, and putting back what that has made of them.

Only the bodies travel. Their module keeps every symbol, with its place, linkage, comdat and attributes, so nothing has
to be promoted, and nothing is lost in a link. The module must have no debug info, whose units each trip would copy.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.context import Context
from rabbet.llvm.copying import move_body, move_definition
from rabbet.llvm.library import lib
from rabbet.llvm.metadata_globals import MetadataGlobals
from rabbet.llvm.module import COMPILER_USED, Module
from rabbet.llvm.values import Function, Global, Linkage, holders_of

# These may name a type by a distinct node, which a vtable has too. A copy of that node would be another type.
_TYPE_TESTS = ("llvm.type.", "llvm.public.type.")


def bound_to_their_module(module: Module) -> set[Function]:
    """The functions whose bodies cannot travel."""
    functions = module.functions()
    labels = {function: found for function in functions if (found := function.block_addresses())}
    tests = [function for function in functions if function.name.startswith(_TYPE_TESTS)]
    # A signature with a structure type that has a name would come back as another signature.
    spellings = {type_: type_.spelling for type_ in {function.value_type for function in functions}}
    typed = [function for function in functions if "%" in spellings[function.value_type]]
    bound = {*labels, *typed, *holders_of([*tests, *typed, *(label for found in labels.values() for label in found)])}
    return {function for function in functions if function in bound or function.linkage == Linkage.AVAILABLE_EXTERNALLY}


class BodySource:
    """A lazily read module, all of whose symbols have names."""

    def __init__(self, bitcode: bytes) -> None:
        self._context = Context()
        module = self._module = self._context.read_bitcode(bitcode, lazily=True)
        for table in (variable for variable in module.variables() if variable.linkage == Linkage.APPENDING):
            table.delete_variable()
        self._private = {variable for variable in module.variables() if variable.linkage == Linkage.PRIVATE}
        module.hollow([symbol for symbol in module.globals() if not symbol.is_declaration])
        module.assembly = module.source_filename = ""

    def __del__(self) -> None:
        self._context.close()

    def reduce_to(self, names: Sequence[str]) -> tuple[Module, dict[str, str]]:
        """Leave only these functions, and declarations of what they use. This works once, so call it in a fork.

        Compilers number their constants across the module, so that an edit renames the later ones. Here they are
        numbered anew. Returns the module, and the real name for each of those.
        """
        module = self._module
        module.materialize(functions := module.find_all(names))
        for function in functions:
            function.linkage = Linkage.EXTERNAL
        # LLVM would delete a symbol that only metadata names, and leave null in its place.
        in_metadata = MetadataGlobals(module)
        named = module.add_used_list(
            COMPILER_USED, [s for f in functions for s in in_metadata.of_function(Function(f))]
        )
        for symbol in (symbol for symbol in module.aliases_and_ifuncs() if symbol.is_used):
            module.replace_with_declaration(symbol)
        module.run_passes("elim-avail-extern,globaldce")
        named.delete_variable()
        real_names = {}
        for number, variable in enumerate(each for each in module.variables() if each in self._private):
            name, variable.name = variable.name, f"rabbet.private.{number}"
            real_names[variable.name] = name
        return module, real_names


def put_back(module: Module, bitcode: bytes, real_names: Mapping[str, str]) -> list[Function]:
    """Give each function that `bitcode` defines its body from there. Returns its locals, which must be functions.

    LLVM's linker would search the whole module each time, and take all structure types of one layout for the same.
    Without it, each of these types that the bodies use arrives as a copy, under a numbered name.
    """
    part, locals_ = module.context.read_bitcode(bitcode), []
    for symbol in part.globals():
        is_local = symbol.linkage in Linkage.LOCAL
        found = [] if is_local else module.find_all([real_names.get(symbol.name, symbol.name)])
        own = Function(found[0] if found else module.declare_like(symbol))
        if not found:
            own.name, own.linkage = symbol.name, symbol.linkage
        if is_local:
            move_definition(Function(symbol), own)
            locals_.append(own)
        elif not symbol.is_declaration:
            move_body(own, Function(part.declare_like(own)))  # The old one is deleted with the part.
            move_body(Function(symbol), own)
            _take_type_attributes(own, symbol)
        symbol.replace_uses_with(own)
    lib.LLVMDisposeModule(part.handle)
    return locals_


def _take_type_attributes(function: Function, model: Global) -> None:
    """Such as `sret`, whose type must be the very same on a `musttail` call and on its caller."""
    for index in range(1, len(function.parameters()) + 1):
        for attribute in filter(lib.LLVMIsTypeAttribute, model.attributes_at(index)):
            lib.LLVMAddAttributeAtIndex(function, index, attribute)
