"""Why a function cannot be twinned or cloned."""

import re
from collections.abc import Mapping, Sequence

from rabbet.llvm.assembler import ModuleAssembly
from rabbet.llvm.instructions import Instruction, assembly_of
from rabbet.llvm.module import Module
from rabbet.llvm.types import TypeKind
from rabbet.llvm.values import Function, Global, Kind

STACK_MAPS = ("llvm.experimental.stackmap", "llvm.experimental.patchpoint", "llvm.experimental.gc.")
GUARDS = ("llvm.experimental.guard", "llvm.experimental.deoptimize")

_EXCLUSIVE = "it has an exclusive load or store, and recording a block between the two would make the store fail"
_INTRINSICS = {
    "it can be deoptimized": GUARDS,
    "it has stack maps, whose IDs a copy would repeat": STACK_MAPS,
    "it is a coroutine that has not been lowered; optimize the module first": ("llvm.coro.",),
    _EXCLUSIVE: tuple(f"llvm.aarch64.{name}" for name in ("ldx", "ldax", "stx", "stlx")),
    "another function reaches into its frame": ("llvm.localescape",),
}


def assembly_in(module: Module, calls: Mapping[Function, Sequence[Instruction]]) -> ModuleAssembly:
    """The module's assembly text, inline and module-level. `calls` has each function's calls."""
    inline = {Global(f): [assembly_of(c) for c in made if c.callee.kind == Kind.ASSEMBLY] for f, made in calls.items()}
    return ModuleAssembly(module, inline)


def obstacle_to_copying(function: Function, assembly: ModuleAssembly) -> str | None:
    if assembly.may_be_copied(function):
        return None
    return "its assembly text defines symbols, fills sections or uses macros, which a copy would do again"


def obstacle_to_twinning(function: Function, calls: Sequence[Instruction], assembly: ModuleAssembly) -> str | None:
    if function.has_attribute("naked"):
        return "it is naked, and so has no frame"
    if any(user.kind == Kind.IFUNC for user in function.users()):
        return "it resolves an ifunc, and so runs before the runtime is loaded"
    for call in calls:
        if (name := call.callee_name).startswith("llvm."):
            for reason, prefixes in _INTRINSICS.items():
                if name.startswith(prefixes):
                    return reason
        callee = Function(call.callee)
        if callee.kind == Kind.ASSEMBLY and len(set(re.findall(r"\b(ld|st)[al]?x[rp][bh]?\s", assembly_of(call)))) == 1:
            return _EXCLUSIVE
        if call.has_attribute("noduplicate") or (callee.kind == Kind.FUNCTION and callee.has_attribute("noduplicate")):
            return "it has a call that is marked `noduplicate`"
    if any(call.type.kind == TypeKind.TOKEN for call in calls):
        return "it has a token, which cannot pass from one version to the other"
    return obstacle_to_copying(function, assembly)
