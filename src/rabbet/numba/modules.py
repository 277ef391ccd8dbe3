"""Reading one of Numba's IR modules without parsing it, and taking out what differs from process to process."""

import re
import sys
from typing import Any, NamedTuple

from llvmlite import ir

from rabbet.numba.requests import NUMBERED, NumberedModule

PYTHON_WRAPPER = "_ZN7cpython"
RECURSION = ".numba.unresolved$"

_ADDRESS = "numba.dynamic.globals."
_ENVIRONMENT = "_ZN08NumbaEnv"
_WRAPPERS = (PYTHON_WRAPPER, "cfunc.")
_LOCAL, _EXPORTED = ("internal", "private"), ("", "external")
_REFERENCE = re.compile(r'(@"[^"\n]*")')
_PLAIN = re.compile(r"[ -!#-\[\]-~]+")
# Mangled names have a counter. Other names, such as `NRT_incref`, may mean something to a pass.
_CHANGING = re.compile(r"_ZN|[0-9a-f]{8}|\W")
# Messages that quote a name or an address.
_CHANGING_TEXT = re.compile(r"\.const\.(missing Environment: |<numba\.\S+ object at 0x)")


class Module(NamedTuple):
    """A module as the server gets it, and what the linker must know of it."""

    numbered: NumberedModule
    defined: list[str]
    declared: list[str]
    """These two are functions."""
    slots: dict[str, bytes]
    """The variables that have been taken out, with their content. The linker supplies them."""

    @property
    def is_wrapper(self) -> bool:
        """Python and C call a function through these. Most are never called, and none inlines the function."""
        return any(name.startswith(_WRAPPERS) for name in self.defined)


def read(module: ir.Module, text: str) -> Module | None:
    """None if only Numba can compile it: it has debug info, or state that its engine must share out."""
    if "llvm.dbg.cu" in module.namedmetadata or "\nmodule asm" in text:
        return None
    names, defined, declared, slots, spellings = list[str](), [], [], {}, {}
    for number, symbol in enumerate(module.globals.values()):
        name, is_function = symbol.name, isinstance(symbol, ir.Function)
        if not is_function and (content := _content_of_slot(symbol)) is not None:
            slots[name] = content
            text = _only_declared(symbol, text)
        elif symbol.linkage in _LOCAL and (symbol.blocks if is_function else True):
            spellings[symbol.get_reference()] = f'@"local {number}"'
            continue
        elif not is_function and _is_shared_state(symbol):
            return None
        elif is_function and not symbol.blocks:
            declared.append(name)
        elif is_function and symbol.linkage in _EXPORTED:
            defined.append(name)
        if not _PLAIN.fullmatch(name) or name.startswith(NUMBERED):
            return None
        if _CHANGING.search(name) and not name.startswith("llvm."):
            spellings[symbol.get_reference()] = f'@"{NUMBERED}{len(names)}"'
            names.append(name)
    # The first line has the module's name.
    pieces = _REFERENCE.split(text.partition("\n")[2])
    pieces[1::2] = [spellings.get(reference, reference) for reference in pieces[1::2]]
    return Module(NumberedModule("".join(pieces), names), defined, declared, slots)


def _content_of_slot(variable: Any) -> bytes | None:
    name = variable.name
    if name.startswith(_ENVIRONMENT) and variable.linkage == "common":
        return bytes(8)
    if name.startswith(_ADDRESS) and (found := re.search(r"inttoptr \(i64 (\d+) to", str(variable.initializer))):
        return int(found[1]).to_bytes(8, sys.byteorder)
    if _CHANGING_TEXT.match(name) and _PLAIN.fullmatch(name) and variable.global_constant:
        return bytes(variable.initializer.constant)
    return None


def _only_declared(variable: Any, text: str) -> str:
    reference, definition = variable.get_reference(), f"\n{str(variable).strip()}\n"
    if not variable.global_constant:
        return text.replace(definition, f"\n{reference} = external global i8*\n")
    # A message's length changes too, and is in its type.
    text = text.replace(definition, f"\n{reference} = external constant [0 x i8]\n")
    return text.replace(f"{variable.value_type}* {reference}", f"[0 x i8]* {reference}")


def _is_shared_state(variable: Any) -> bool:
    if variable.name.startswith(RECURSION):
        return True
    if variable.initializer is None and variable.linkage in _EXPORTED:
        return False
    return not (variable.global_constant and variable.linkage.startswith("linkonce"))
