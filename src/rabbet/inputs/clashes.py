"""Names that clash when modules are joined. This runs in a worker."""

from collections.abc import Sequence

from rabbet.errors import RabbetError
from rabbet.llvm.assembly import Assembly, named_symbols, read_assembly
from rabbet.llvm.bitstream import skim_bodies
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Linkage


def resolve(names: Sequence[str], modules: Sequence[Module], bitcodes: Sequence[bytes]) -> None:
    """Refuse what the static linker refuses, or what one module cannot express. Rename what is in the way."""
    symbols = [{symbol.name: symbol for symbol in module.globals()} for module in modules]
    _check_definitions(names, symbols)
    assembly = [_all_assembly(module, bitcode) for module, bitcode in zip(modules, bitcodes, strict=True)]
    for position, text in enumerate(assembly):
        if not text.mentioned:
            continue
        bound = (text.defined - text.exported) | {w for w in text.mentioned if _locals(w, symbols[position])}
        for other in range(len(modules)):
            if other == position:
                continue
            for word in sorted(bound):
                symbol = symbols[other].get(word)
                if word in assembly[other].mentioned or (symbol and symbol.linkage not in Linkage.LOCAL):
                    raise RabbetError(
                        f"cannot link {names[position]} and {names[other]} into one module: the assembly text of "
                        f"the first names its local '{word}', and the second uses that name too; rename one"
                    )
            # Another module's local must not capture a name that this assembly means for someone else.
            for word in sorted(text.mentioned - assembly[other].mentioned):
                for local in _locals(word, symbols[other]):
                    local.name = f"{local.name}.{other}"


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


def _all_assembly(module: Module, bitcode: bytes) -> Assembly:
    bodies = skim_bodies(bitcode, len(functions := module.defined_functions()))
    if bodies is None:
        bodies = skim_bodies(module.to_bitcode(), len(functions)) or []
    return read_assembly(module.assembly, inline=[text for body in bodies for text in body.assembly])


def _locals(word: str, symbols: dict[str, Global]) -> list[Global]:
    return [symbol for symbol in named_symbols(word, symbols) if symbol.linkage in Linkage.LOCAL]
