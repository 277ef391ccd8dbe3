"""Moving a function's body into a temporary module, for as long as it takes to compile or write that.

Extraction pays for every symbol of the module that it starts from, which is more than a small function's code
generation costs. Here the blocks move to a new function in an empty module, all that they refer to is replaced with
declarations there, and afterwards both steps are undone. The module may be lazy, but must have no debug info.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rabbet.llvm.copying import attachments, move_body
from rabbet.llvm.enums import RETURN_STATUS
from rabbet.llvm.library import encode, lib
from rabbet.llvm.metadata_globals import MetadataGlobals
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Global
from rabbet.system.errors import ModuleError

_FLAGS = "llvm.module.flags"


class BodyMover:
    """Moves the bodies of one module's functions out and back, one at a time."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._in_metadata = MetadataGlobals(module)
        self._flags = [flag for flag in module.named_metadata(_FLAGS) if not self._in_metadata.of_node(flag)]

    @contextmanager
    def moved_out(
        self, function: Function, used: Iterable[Global], declare: Callable[[Module, Global], Global]
    ) -> Iterator[tuple[Module, Function]]:
        """A temporary module, and the function in it that holds the body until the `with` block ends.

        `used` has the globals that the instructions refer to, perhaps the function itself. `declare` declares each.
        The copy has the function's attributes, but no name, linkage or comdat. Recursive calls go to the copy.
        """
        self._module.materialize([function])
        temporary = self._module.context.empty_module()
        temporary.triple, temporary.data_layout = self._module.triple, self._module.data_layout
        for flag in self._flags:
            lib.LLVMAddNamedMetadataOperand(temporary.handle, encode(_FLAGS), flag)
        copy = self._bodiless_copy(function, temporary)
        originals = dict.fromkeys([*used, *self._in_metadata.of_function(function)])
        move_body(function, copy)
        recursion = [call for call in function.calls() if call.function == copy] if function in originals else []
        declarations = {original: declare(temporary, original) for original in originals}
        for original, declaration in declarations.items():
            original.replace_uses_with(declaration)
        for call in recursion:
            call.set_callee(copy)
        try:
            # The writer would not notice a reference into another module.
            if lib.LLVMVerifyFunction(copy, RETURN_STATUS):
                raise ModuleError(f"invalid IR: {temporary.problems()[:1000]}")
            yield temporary, copy
        finally:
            for original, declaration in (*declarations.items(), (function, copy)):
                declaration.replace_uses_with(original)
            move_body(copy, function)
            lib.LLVMDisposeModule(temporary.handle)

    def _bodiless_copy(self, function: Function, temporary: Module) -> Function:
        copy = Function(temporary.declare_like(function))
        copy.alignment, copy.section = function.alignment, function.section
        if lib.LLVMHasPersonalityFn(function):
            lib.LLVMSetPersonalityFn(copy, lib.LLVMGetPersonalityFn(function))
        for kind, node in attachments(function):
            lib.LLVMGlobalSetMetadata(copy, kind, node)
        return copy
