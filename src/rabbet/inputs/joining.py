"""Joining modules by the static linker's rules. This runs in a worker.

LLVM's own linker does the work, but differs from the static one in ways that change programs, each mended here:
it drops what a module does not use itself, though a later module or assembly text may; it prefers a weak
definition to an earlier linkonce one; it reorders the functions of a section; it renames locals that assembly
names; and it merges lists of constructors so that they run in another order. What one module cannot express is
refused.
"""

from collections.abc import Sequence

from rabbet.arch.triples import is_unspecified
from rabbet.inputs import clashes, preemption, sections, structors
from rabbet.inputs.sources import NamedModule
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import read_module
from rabbet.llvm.target import Target
from rabbet.llvm.values import Linkage, Value
from rabbet.system.errors import ModuleError, RabbetError

_KEPT, _ORDER = "rabbet.kept", "rabbet.order"
_DROPPABLE = {*Linkage.LOCAL, Linkage.AVAILABLE_EXTERNALLY}


def link_members(members: Sequence[NamedModule], as_text: bool, *, keeps_exports_replaceable: bool = False) -> bytes:
    with Context() as context:
        joined = _join(context, members, keeps_exports_replaceable=keeps_exports_replaceable)
        return joined.to_text().encode("utf-8", "surrogateescape") if as_text else joined.to_bitcode()


def _join(context: Context, members: Sequence[NamedModule], *, keeps_exports_replaceable: bool) -> Module:
    modules = [_read(context, member) for member in members]
    if len(modules) == 1:
        return modules[0]
    names = [member.name for member in members]
    _unify_targets(names, modules)
    bitcodes = [member.bitcode for member in members]
    clashes.resolve(names, modules, bitcodes)
    if keeps_exports_replaceable:
        preemption.keep_exports_replaceable(modules)
    preemption.keep_references_indirect(modules, bitcodes)
    sections.keep_overridden(names, modules)
    sections.keep_members_apart(names, modules)
    structors.keep_modules_apart(modules)
    last_lists = structors.lists_that_come_last(names, modules)
    linkonce = _make_linkonce_weak(modules)
    joined, *others = modules
    for module in modules:
        # Thin and full LTO objects disagree on this, and it means nothing outside LTO.
        module.zero_flag("EnableSplitLTOUnit")
    for name, module in zip(names[1:], others, strict=True):
        try:
            joined.absorb(_protected_from_dropping(module))
        except ModuleError as error:
            raise RabbetError(f"cannot link {name} to the modules before it: {error}") from None
        for scaffold in (_KEPT, _ORDER):
            if variable := joined.variable(scaffold):
                variable.delete_variable()
    for list_name in last_lists:
        structors.move_to_end(joined, list_name)
    for symbol in joined.globals():
        if symbol.linkage in Linkage.UNDROPPABLE.values() and symbol.name in linkonce:
            symbol.linkage = linkonce[symbol.name]
    return joined


def _read(context: Context, member: NamedModule) -> Module:
    try:
        return read_module(context, member.bitcode)
    except ModuleError as error:
        raise error.in_file(member.name) from None


def _unify_targets(names: Sequence[str], modules: Sequence[Module]) -> None:
    targeted = [(name, m) for name, m in zip(names, modules, strict=True) if not is_unspecified(m.triple)]
    if not targeted:
        return
    first_name, first = targeted[0]
    triple, layout = first.triple, next((m.data_layout for _, m in targeted if m.data_layout), "")
    for name, module in targeted:
        if not Target.of(triple).agrees_with(Target.of(module.triple)):
            raise RabbetError(
                f"cannot link different targets: {first_name} is for {triple}, and {name} is for {module.triple}"
            )
        if module.data_layout not in ("", layout):
            raise RabbetError(f"cannot link {name}: its data layout is '{module.data_layout}', not '{layout}'")
    for module in modules:
        module.triple, module.data_layout = triple, layout


def _make_linkonce_weak(modules: Sequence[Module]) -> dict[str, int]:
    """Make linkonce definitions weak. Return the linkage of those that no module had as weak."""
    linkonce: dict[str, int] = {}
    weak = set()
    for symbol in (symbol for module in modules for symbol in module.globals()):
        linkage = symbol.linkage
        if linkage in Linkage.UNDROPPABLE:
            linkonce.setdefault(symbol.name, linkage)
            symbol.linkage = Linkage.UNDROPPABLE[linkage]
        elif linkage in Linkage.UNDROPPABLE.values():
            weak.add(symbol.name)
    return {name: linkage for name, linkage in linkonce.items() if name not in weak}


def _protected_from_dropping(module: Module) -> Module:
    """Prepare a module so that linking it keeps all its definitions, and its sections in order."""
    sectioned = [function for function in module.defined_functions() if function.section]
    _keep_droppable(module)
    if len({function.section for function in sectioned}) == len(sectioned):
        return module
    # The linker copies functions in the order that it meets them, starting from the first variable. The C API
    # can only append one, so the module moves in behind a variable that will list them.
    for function in sectioned:
        function.name = function.name or "rabbet.unnamed"
    order = [function.name for function in sectioned]
    wrapper = module.context.empty_module()
    wrapper.triple, wrapper.data_layout = module.triple, module.data_layout
    listing = wrapper.add_used_list(_ORDER, [Value(0)] * len(order))
    wrapper.absorb(module)
    functions = {function.name: function for function in wrapper.functions()}
    listing.initializer = wrapper.pointer_array([functions[name] for name in order])
    return wrapper


def _keep_droppable(module: Module) -> None:
    # A local in a comdat must go if the comdat does.
    droppable = [
        symbol for symbol in module.globals() if symbol.linkage in _DROPPABLE and not symbol.base.may_be_deduplicated
    ]
    module.add_used_list(_KEPT, droppable)
