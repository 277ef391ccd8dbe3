"""Names, flags and assembly text that clash when modules are joined. This runs in a worker."""

import ctypes
import itertools
from collections.abc import Sequence

from rabbet.inputs import module_flags
from rabbet.llvm import library_calls
from rabbet.llvm.assembler import MODULE, ModuleAssembly, study_assembly
from rabbet.llvm.assembly import NOTES_ON_THE_OBJECT, Assembly, named_symbols
from rabbet.llvm.module import Module
from rabbet.llvm.values import Global, Kind, Linkage
from rabbet.system.errors import RabbetError, warn


def resolve(names: Sequence[str], modules: Sequence[Module], bitcodes: Sequence[bytes]) -> None:
    """Refuse what the static linker refuses, or what one module cannot express. Rename what is in the way."""
    symbols = [{symbol.name: symbol for symbol in module.globals()} for module in modules]
    _check_definitions(names, symbols)
    _check_flags(names, modules)
    studied = [study_assembly(module, bitcode) for module, bitcode in zip(modules, bitcodes, strict=True)]
    # The parts of a split module may include empty ones.
    populated = [at for at, module in enumerate(modules) if symbols[at] or module.assembly]
    with_assembly = [at for at in populated if studied[at].whole.invoked or studied[at].whole.mentioned]
    for position, other in itertools.product(with_assembly, populated):
        if position != other:
            ours, theirs = studied[position], studied[other]
            _require_relocated(ours, symbols[position], symbols[other])
            if clash := _clash(ours, symbols[position], theirs, symbols[other]):
                raise RabbetError(
                    f"cannot link {names[position]} and {names[other]} into one module: the assembly text of the "
                    f"first {clash}"
                )
            # Another module's local must not capture a name that this assembly means for someone else.
            for word in sorted(ours.whole.mentioned - theirs.whole.mentioned):
                for local in _locals(word, symbols[other]):
                    local.name = f"{local.name}.{other}"
    _free_library_names(names, modules, symbols, [each.whole for each in studied])
    for at in [at for at in populated if modules[at].assembly][:-1]:
        modules[at].append_assembly(studied[at].reset)


def _check_flags(names: Sequence[str], modules: Sequence[Module]) -> None:
    for flag, spread in module_flags.disagreements(names, list(map(module_flags.notable_flags, modules))).items():
        if module_flags.changes_code(flag):
            raise RabbetError(f"cannot link into one module: {spread}; compile them alike, or `rabbet build` them")
        warn(f"{spread}; LLVM does not read it, but another tool may")


def _require_relocated(ours: ModuleAssembly, symbols: dict[str, Global], other_symbols: dict[str, Global]) -> None:
    """`llvm.reloc.none` makes a strong reference, which another module's weak one must not weaken."""
    for name in ours.relocated - symbols.keys():
        if (theirs := other_symbols.get(name)) and theirs.linkage == Linkage.EXTERNAL_WEAK:
            theirs.linkage = Linkage.EXTERNAL


def _clash(
    ours: ModuleAssembly, symbols: dict[str, Global], theirs: ModuleAssembly, other_symbols: dict[str, Global]
) -> str:
    """How our assembly text would come to govern the other module, or be governed by it."""
    text, other_text = ours.whole, theirs.whole
    if ours.opaque:
        return f"has `{ours.opaque}`, which may change anything in its object; `rabbet build` them as they are"
    if ours.lingering and theirs.texts[MODULE].invoked:
        return f"has `{ours.lingering}`, which would govern that of the second; `rabbet build` them as they are"
    if other_text.may_invoke(text.macros) or text.macros & other_text.macros:
        return f"defines the macro '{min(text.macros)}' or another whose name the second uses too; rename one"
    if notes := (text.sections - other_text.sections) & NOTES_ON_THE_OBJECT:
        return f"fills '{min(notes)}', which would speak for the second too"
    has_code = any(symbol.kind == Kind.FUNCTION and not symbol.is_declaration for symbol in other_symbols.values())
    clashes = (_clash_over(word, text, symbols, other_text, other_symbols, has_code) for word in sorted(text.mentioned))
    return next(filter(None, clashes), "")


def _clash_over(
    word: str,
    text: Assembly,
    symbols: dict[str, Global],
    other_text: Assembly,
    other_symbols: dict[str, Global],
    other_has_code: bool,
) -> str:
    own, symbol = symbols.get(word), other_symbols.get(word)
    theirs = symbol if symbol and symbol.linkage not in Linkage.LOCAL else None
    they_define = bool(theirs and not theirs.is_declaration)
    they_name = bool(theirs) or word in other_text.mentioned
    they_may_use = they_name or (other_has_code and library_calls.may_be_added(word))
    theirs_is_weak = bool(theirs and theirs.linkage == Linkage.EXTERNAL_WEAK)
    contested = f"names its own '{word}', and the second uses that name too; rename one"
    if word in text.defined:
        return contested if (they_define if word in text.exported else they_may_use) else ""
    if _locals(word, symbols):
        return contested if they_name else ""
    if own and not own.is_declaration:
        return ""
    versions = {pair for pair in text.versioned if pair[0] == word}
    if they_may_use and not they_define and not versions.issubset(other_text.versioned):
        return f"chooses a version of '{word}', which the second would get too"
    if word in text.weakened:
        is_shared = theirs_is_weak or word in other_text.weakened
        return f"makes '{word}' weak, which the second would get too" if they_may_use and not is_shared else ""
    return f"needs '{word}', which the second would make a weak reference" if theirs_is_weak and not own else ""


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


def _locals(word: str, symbols: dict[str, Global]) -> list[Global]:
    return [symbol for symbol in named_symbols(word, symbols) if symbol.linkage in Linkage.LOCAL]
