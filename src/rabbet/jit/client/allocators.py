"""Units that define `free` or `operator new`.

In a linked program, the C and C++ libraries would use that allocator too. Those of a running process keep their own.
So a JIT may have one only as long as no memory passes between its units and those libraries.
"""

import re
from collections.abc import Iterable

from rabbet.jit.client.symbols import JitModule
from rabbet.jit.protocol.summary import Binding
from rabbet.system.errors import RabbetError

_OF_C = frozenset(("free", "realloc"))
_OF_CXX = re.compile(r"(_Zn[wa]m|_Zd[la]Pvm?)(St11align_val_t)?(RKSt9nothrow_t)?")
_PASSING_IN_C = re.compile(
    r"_*(strn?dup|wcsdup|get(line|delim)|v?asprintf(_chk)?|realpath|getcwd|get_current_dir_name|canonicalize_file_name"
    r"|scandir(at)?(64)?|open_w?memstream|tempnam|backtrace_symbols|cxa_demangle|reallocarray|argz_\w+|envz_\w+)"
)
_OF_THE_CXX_LIBRARY = re.compile(r"_Z(T[hv]\w*?)?N?K?(S[tabsiod]|\d*9__gnu_cxx)")
# Of the C++ library, these own no memory that a caller sees: errors, the nodes of containers, and writing to a stream.
_HARMLESS_IN_CXX = re.compile(
    r"__throw_|terminate|nothrow|9(bad_alloc|exception)|_Rb_tree_|_List_node_base|_Prime_rehash|_Hash_bytes"
    r"|ios_base|^_ZSt4c(out|err)$|^_ZNSo|__ostream_insert|_M_widen_init|^_ZSt(ls|4endl)"
)


def allocator_of(module: JitModule) -> list[str]:
    """Those of its definitions that the libraries would use. They would not see a hidden one."""
    names = (
        name
        for name in module.summary.definitions
        if name in _OF_C or (name[:3] in ("_Zn", "_Zd") and _OF_CXX.fullmatch(name))
    )
    found = ((name, module.summary.definitions[name]) for name in names)
    return [name for name, own in found if own.binding is Binding.STRONG and own.is_function and not own.visibility]


def check_libraries(module: JitModule, libraries: list[str]) -> None:
    """Any of the user's libraries could hand over memory from the process's allocator."""
    if libraries and (own := allocator_of(module)):
        raise RabbetError(
            f"cannot add {module.name}: it defines '{own[0]}', but the libraries of a running process keep their own "
            f"allocator, and memory could pass to or from {libraries[0]}; rename it, or use `rabbet run`"
        )


def check_allocator(newcomer: JitModule, allocator: list[str], modules: Iterable[JitModule]) -> None:
    """`allocator` is what the JIT would have with the newcomer, and `modules` all that could come into conflict."""
    for module in modules:
        for name in module.summary.imports:
            if name in allocator and name in module.bound and module.bound[name] is None:
                reason = f"{module.name} already uses the process's '{name}'; add the allocator first"
            elif _passes_memory(name, allocator):
                reason = f"{module.name} calls '{name}', which would pass memory between the two; use `rabbet run`"
            else:
                continue
            raise RabbetError(
                f"cannot add {newcomer.name}: the JIT would have its own '{allocator[0]}', but the libraries of a "
                f"running process keep their own allocator, and {reason}"
            )


def _passes_memory(name: str, allocator: list[str]) -> bool:
    if _OF_THE_CXX_LIBRARY.match(name):
        # The library's own `operator delete` calls its own `free`.
        return not _OF_C.issuperset(allocator) and not _HARMLESS_IN_CXX.search(name)
    if _OF_CXX.fullmatch(name):
        # The library's other forms would lead to the ones that the JIT has, and here cannot.
        return not _OF_C.issuperset(allocator) and name not in allocator
    return not _OF_C.isdisjoint(allocator) and bool(_PASSING_IN_C.fullmatch(name))
