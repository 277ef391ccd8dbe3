"""What all the assembly text of a module does. Where that cannot be read off, LLVM's assembler is asked.

It expands macros, conditions and included files, and prints plain statements. If it cannot, the text is opaque.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

from rabbet import arch
from rabbet.llvm.assembly import ANY_MACRO, OPERAND, UNIQUE, Assembly, read_assembly, spellings
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.bitstream import skim_bodies
from rabbet.llvm.metadata import Node
from rabbet.llvm.module import Module
from rabbet.llvm.target import TargetMachine, effective_triple
from rabbet.llvm.values import Global
from rabbet.system.errors import ModuleError

MODULE = Global(0)
"""The holder of module-level assembly."""

_BOUNDARY = '.ident\t"rabbet"\n'
# As it is written, and as the assembler prints it.
_NUMBERED_LABEL = r"(?<![\w.$])(\d+[bf]|\.?Ltmp\d+)\b"
_OPERAND_STAND_IN, _UNIQUE_STAND_IN, _INSTRUCTION = "__rabbet_operand", "__rabbet_unique", "rabbet: "
_ASKING_FOR_SYMBOLS = {".ifdef", ".ifndef", ".ifnotdef", ANY_MACRO}
_RELOCATION = "llvm.reloc.none"


class ModuleAssembly:
    """The effects of a module's assembly text, by holder: each function with inline assembly, and `MODULE`."""

    def __init__(self, module: Module, inline: Mapping[Global, Sequence[str]]) -> None:
        """`inline` has the text of each function's inline assembly."""
        read_inline = cache(lambda pieces: read_assembly(inline=pieces))
        self.texts = {MODULE: read_assembly(module.assembly)}
        self.texts.update((holder, read_inline(tuple(pieces))) for holder, pieces in inline.items() if pieces)
        self.entangled: list[Global] = []
        """The holders that define or use macros, or have other unread statements. They may include any file."""
        self.opaque = ""
        """An unread statement, if the assembler could not expand the text either. It may then do anything."""
        self.relocated: set[str] = set()
        """The symbols of `llvm.reloc.none`. It names them by a string, so it counts as assembly text."""
        self._undoing_modes = known.assembler_reset if (known := arch.of(effective_triple(module))) else ""
        if any(text.unread for text in self.texts.values()):
            self._expand(module, inline)
        if intrinsics := module.find_all([_RELOCATION]):
            module.materialize(module.defined_functions())
            for call in intrinsics[0].calls():
                self.relocated.add(name := Node(call.operand(0)).string)
                text = self.texts[call.function] = Assembly(self.texts.get(call.function, Assembly()))
                text.mentioned.add(name)

    @cached_property
    def whole(self) -> Assembly:
        return Assembly(*self.texts.values())

    def reads_files(self, holder: Global) -> bool:
        return holder in self.entangled or ".incbin" in self.texts[holder].invoked

    def may_be_copied(self, holder: Global) -> bool:
        """Whether its text does nothing but add code where it stands."""
        text = self.texts.get(holder)
        return not text or not (holder in self.entangled or text.defined or text.sections or text.versioned)

    @property
    def lingering(self) -> str:
        """A directive at module level that would govern any text behind it, in spite of `reset`."""
        return "" if self._undoing_modes else min(self.texts[MODULE].modes, default="")

    @property
    def reset(self) -> str:
        """Directives that restore the assembler's initial state, behind the module-level text."""
        has_macros = MODULE in self.entangled
        modes = self._undoing_modes if has_macros or self.texts[MODULE].modes else ""
        return ".text\n" + (".noaltmacro\n.macros_on\n" if has_macros else "") + modes

    def _expand(self, module: Module, inline: Mapping[Global, Sequence[str]]) -> None:
        spelled = Assembly(*self.texts.values())

        def is_entangled(text: Assembly) -> bool:
            return bool(text.unread) or text.may_invoke(spelled.macros)

        self.entangled = [holder for holder, text in self.texts.items() if is_entangled(text)]
        held = (piece for holder in self.entangled for piece in inline.get(holder, ()))
        pieces = [piece for piece in held if is_entangled(read_assembly(inline=[piece]))]
        source = "\n".join([module.assembly, *map(_with_stand_ins, pieces, itertools.count())])
        if _OPERAND_STAND_IN in source:
            # Without the instructions, the assembler would not miss a numbered label of another function.
            if strays := [each for each in spelled.unread_statements if re.fullmatch(_NUMBERED_LABEL, each)]:
                self.opaque = strays[0]
                return
            source = _without_instructions(spelled.invoked - spelled.macros) + source
        printed = _expanded_by_assembler(module, source)
        if ANY_MACRO in spelled.macros or not spelled.invoked.isdisjoint(_ASKING_FOR_SYMBOLS):
            # `.ifdef` may ask for a symbol of the rest of the object, of which the assembler knows nothing here.
            others = Assembly(*(text for holder, text in self.texts.items() if holder not in (MODULE, *self.entangled)))
            names = {*others.defined, *(symbol.name for symbol in module.globals() if not symbol.is_declaration)}
            labels = "".join(f"{name}:\n" for name in sorted(names) if name.isascii() and name.isidentifier())
            printed = printed if printed == _expanded_by_assembler(module, source, labels) else None
        expanded = read_assembly(printed or "")
        if printed is None or expanded.unread:
            self.opaque = expanded.unread or spelled.unread
            return
        for holder in self.entangled:
            self.texts[holder] = Assembly(self.texts[holder], expanded)


def study_assembly(module: Module, bitcode: bytes) -> ModuleAssembly:
    """`bitcode` is what the module was read from."""
    functions = module.defined_functions()
    bodies = skim_bodies(bitcode, len(functions))
    if bodies is None:
        bodies = skim_bodies(module.to_bitcode(), len(functions)) or []
    return ModuleAssembly(module, {function: body.assembly for function, body in zip(functions, bodies, strict=True)})


def _with_stand_ins(piece: str, number: int) -> str:
    return spellings(piece)[0].replace(OPERAND, _OPERAND_STAND_IN).replace(UNIQUE, f"{_UNIQUE_STAND_IN}{number}_")


def _without_instructions(mnemonics: Iterable[str]) -> str:
    """Macros that only print these instructions, since a stand-in is no valid operand for most of them."""
    names = sorted(name for name in mnemonics if name.isascii() and name.isidentifier())
    return "".join(f'.macro {name} rest:vararg\n.ident "{_INSTRUCTION}{name} \\rest"\n.endm\n' for name in names)


def _expanded_by_assembler(module: Module, text: str, prelude: str = "") -> str | None:
    """The text as the assembler prints it, expanded. None if it fails, or stops before the end."""
    with Context() as context:
        alone = context.empty_module()
        alone.triple, alone.assembly = module.triple, f"{prelude}{_BOUNDARY}{text}\n{_BOUNDARY}"
        try:
            with TargetMachine(alone) as machine:
                machine.adopt_module()
                pieces = machine.emit_assembly().split(_BOUNDARY)
        except ModuleError:
            return None
    if len(pieces) != 3:
        return None
    printed = re.sub(rf'\.ident\t"{_INSTRUCTION}(.*)"', r"\1", pieces[1]).replace(_OPERAND_STAND_IN, OPERAND)
    printed = re.sub(rf"{_UNIQUE_STAND_IN}\d+_", UNIQUE, printed)
    printed = printed.replace("/*", "")  # Its comments all end with their line.
    return re.sub(_NUMBERED_LABEL, "0", printed)
