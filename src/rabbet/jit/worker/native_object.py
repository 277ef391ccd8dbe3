"""The summary of an object file that is added to a JIT. All of it is the eager part, and is compiled already."""

from rabbet import arch
from rabbet.cutter.model import ANCHOR
from rabbet.jit.protocol.summary import EAGER, Binding, Declaration, Definition, ModuleSummary, PartSummary
from rabbet.llvm.module import STRUCTOR_LISTS
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.system.relocatable import ALLOCATED, IN_GROUP, Relocatable

_FUNCTION, _THREAD_LOCAL, _IFUNC = 2, 6, 10
_WRITABLE = 1
_STRUCTORS = tuple(prefix for prefixes in STRUCTOR_LISTS.values() for prefix in prefixes)


def summarize_object(code: bytes) -> ModuleSummary:
    if arch.of_elf(code) != arch.host():
        raise ModuleError(f"it is not for this machine ({arch.HOST_TRIPLE})")
    file = Relocatable(code)
    table = file.content(file.sections[file.symbol_table])
    definitions, imports = {}, {}
    for symbol in file.symbols(globals_only=True):
        name, flags = _text(symbol.name), file.sections[symbol.section].flags
        _, _, other, _, _, size = elf.FULL_SYMBOL.unpack_from(table, symbol.number * elf.FULL_SYMBOL.size)
        if not symbol.is_defined:
            imports[name] = Declaration(symbol.is_weak, other & 3, symbol.kind == _THREAD_LOCAL)
            continue
        if flags & IN_GROUP:
            binding = Binding.EQUIVALENT
        else:
            binding = Binding.WEAK if symbol.is_weak else Binding.STRONG if symbol.section else Binding.COMMON
        definitions[name] = Definition(
            EAGER,
            binding,
            other & 3,
            stub=None,
            size=size,
            alignment=symbol.value if binding is Binding.COMMON else 0,
            is_function=symbol.kind in (_FUNCTION, _IFUNC),
            is_thread_local=symbol.kind == _THREAD_LOCAL,
            is_constant=bool(symbol.section) and not flags & _WRITABLE,
            is_in_comdat=bool(flags & IN_GROUP),
            is_ifunc=symbol.kind == _IFUNC,
        )
    sections = [_text(file.name_of(section)) for section in file.sections if section.flags & ALLOCATED]
    uses = [*imports, *(name for name, found in definitions.items() if found.binding.may_be_overridden)]
    return ModuleSummary(
        parts=[PartSummary([ANCHOR], uses, 0, range(0), None, None)],
        stubs=[],
        definitions=definitions,
        imports=imports,
        internals=frozenset(),
        constructors=[],
        has_structors=any(name.startswith(_STRUCTORS) for name in sections),
        may_use=[],
        sections=frozenset(filter(str.isidentifier, sections)),
        comdats=[],
        needs_loader=True,
        reads_files=False,
        kept_whole="",
        plain_names={},
        is_native=True,
    )


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
