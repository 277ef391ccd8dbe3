"""Keeping the entries for calls in debug info, where the callee lies in another part.

From these a debugger recovers the frames that tail calls have replaced, and the arguments that a function no longer
holds. LLVM describes a call only if its callee has debug info, and a function loses that with its body. A debugger
asks no more of a callee than its symbol, so a declaration that says only this will do.
"""

import re

from rabbet.cutter.promoted_names import SUFFIX_PATTERN
from rabbet.llvm.debug_declarations import declare_by_symbol, lacks_debug_info
from rabbet.llvm.module import Module

_ADDED_BY_THE_CUT = re.compile(rf"^\x01|{SUFFIX_PATTERN}$")


def describe_callees(module: Module) -> None:
    if module.has_debug_info:
        names = {function: function.name for function in module.functions() if lacks_debug_info(function)}
        callees = {f: _ADDED_BY_THE_CUT.sub("", name) for f, name in names.items() if not name.startswith("llvm.")}
        declare_by_symbol(module, {function: name for function, name in callees.items() if function.is_declaration})
