"""Names that clash when modules are joined. This runs in a worker."""

import ctypes
import itertools
from collections.abc import Sequence

from rabbet.errors import RabbetError
from rabbet.llvm import library_calls
from rabbet.llvm.assembly import Assembly, named_symbols, read_assembly
from rabbet.llvm.bitstream import skim_bodies
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage


def resolve(names: Sequence[str], modules: Sequence[Module], bitcodes: Sequence[bytes]) -> None:
    """Refuse what the static linker refuses, or what one module cannot express. Rename what is in the way."""
    symbols = [{symbol.name: symbol for symbol in module.globals()} for module in modules]
    _check_definitions(names, symbols)
    assembly = [all_assembly(module, bitcode) for module, bitcode in zip(modules, bitcodes, strict=True)]
    with_assembly = [position for position, text in enumerate(assembly) if text.mentioned]
    for position, other in itertools.product(with_assembly, range(len(modules))):
        if position != other:
            if word := _contested_word(assembly[position], symbols[position], assembly[other], symbols[other]):
                raise RabbetError(
                    f"cannot link {names[position]} and {names[other]} into one module: the assembly text of the "
                    f"first names its own '{word}', and the second uses that name too; rename one"
                )
            # Another module's local must not capture a name that this assembly means for someone else.
            for word in sorted(assembly[position].mentioned - assembly[other].mentioned):
                for local in _locals(word, symbols[other]):
                    local.name = f"{local.name}.{other}"
    _free_library_names(names, modules, symbols, assembly)
    _separate_module_assembly(modules)


def _contested_word(
    text: Assembly, symbols: dict[str, Global], other_text: Assembly, other_symbols: dict[str, Global]
) -> str | None:
    for word in sorted(text.mentioned):
        symbol = other_symbols.get(word)
        theirs = symbol if symbol and symbol.linkage not in Linkage.LOCAL else None
        if word in text.defined & text.exported:
            if theirs and not theirs.is_declaration:
                return word
        elif word in text.defined or _locals(word, symbols):
            may_be_their_macro = text.generates_names and word.lower() in other_text.invoked
            if theirs or word in other_text.mentioned or may_be_their_macro:
                return word
    return None


def _free_library_names(
    names: Sequence[str], modules: Sequence[Module], symbols: Sequence[dict[str, Global]], assembly: Sequence[Assembly]
) -> None:
    """A local such as `floor` or `puts` must not capture the calls that LLVM later adds to another module's code."""
    c_library = ctypes.CDLL("libm.so.6")  # A look-up also searches libc, which it depends on.
    with_code = [position for position, module in enumerate(modules) if module.defined_functions()]
    intrinsics = [library_calls.made_for_intrinsics(table) for table in symbols]
    for position, table in enumerate(symbols):
        for name, symbol in table.items():
            if symbol.linkage not in Linkage.LOCAL or not name.isascii() or not name.isidentifier():
                continue
            anywhere = library_calls.is_made_for_instructions(name)
            callers = [at for at in with_code if anywhere or name in intrinsics[at]]
            others = [at for at in callers if at != position]
            if position not in callers and name not in assembly[position].mentioned:
                if others or (symbol.kind == Kind.FUNCTION and hasattr(c_library, name)):
                    symbol.name = f"{name}.{position}"
            elif others:
                raise RabbetError(
                    f"cannot link {names[position]} and {names[others[0]]} into one module: the first has a local "
                    f"'{name}', and code generation may call the library's for the second; rename the local"
                )


def _separate_module_assembly(modules: Sequence[Module]) -> None:
    """Each module's assembly starts in `.text`, in the default syntax."""
    for module in [module for module in modules if module.assembly][:-1]:
        module.assembly += ".text\n" + ".att_syntax\n" * (".intel_syntax" in module.assembly)


def _check_definitions(names: Sequence[str], symbols: Sequence[dict[str, Global]]) -> None:
    defined_in: dict[str, str] = {}
    first_seen: dict[str, tuple[str, bool]] = {}
    for file, table in zip(names, symbols, strict=True):
        for name, symbol in table.items():
            if not name or symbol.linkage in Linkage.LOCAL:
                continue
            earlier, was_thread_local = first_seen.setdefault(name, (file, symbol.is_thread_local))
            if was_thread_local != symbol.is_thread_local:
                raise RabbetError(f"symbol '{name}' is thread-local in only one of {earlier} and {file}")
            # A comdat's losing copy is discarded whole, strong symbols and all.
            if symbol.linkage == Linkage.EXTERNAL and not symbol.is_declaration and not symbol.base.comdat:
                if name in defined_in:
                    raise RabbetError(f"duplicate symbol '{name}': it is defined in {defined_in[name]} and in {file}")
                defined_in[name] = file


def all_assembly(module: Module, bitcode: bytes) -> Assembly:
    bodies = skim_bodies(bitcode, len(functions := module.defined_functions()))
    if bodies is None:
        bodies = skim_bodies(module.to_bitcode(), len(functions)) or []
    return read_assembly(module.assembly, inline=[text for body in bodies for text in body.assembly])


def _locals(word: str, symbols: dict[str, Global]) -> list[Global]:
    return [symbol for symbol in named_symbols(word, symbols) if symbol.linkage in Linkage.LOCAL]
