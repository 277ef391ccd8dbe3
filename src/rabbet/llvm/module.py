"""A module, owned by its context."""

import re
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from typing import NamedTuple, Protocol

from rabbet.llvm import enums, library
from rabbet.llvm.hacks import assembly_fragments, c_api_gaps
from rabbet.llvm.library import borrowed_string, decode, encode, ffi, lib, linked_list, owned_string, sized_string
from rabbet.llvm.metadata import Attachment, Node
from rabbet.llvm.types import Type
from rabbet.llvm.values import Function, Global, Kind, Linkage, Value, Visibility
from rabbet.system.errors import ModuleError, warn

STRUCTOR_LISTS = {"llvm.global_ctors": (".init_array", ".ctors"), "llvm.global_dtors": (".fini_array", ".dtors")}
"""The lists of constructors and destructors, and how the names of the sections that they end up in begin."""
USED_LISTS = USED, COMPILER_USED = "llvm.used", "llvm.compiler.used"
UNEMITTED_SECTION = "llvm.metadata"
OVERRIDDEN = ".overridden"
"""The suffix of a definition whose name has gone to a declaration: see `redirect_uses`."""
_TEXT_SECTIONS = (".text", ".text.startup", ".text.unlikely", ".text.hot", ".text.exit")
UNORDERED_SECTIONS = frozenset((*_TEXT_SECTIONS, ".data", ".bss", ".rodata", UNEMITTED_SECTION))
"""Compilers put symbols in these on their own, and no program depends on their neighbours there."""

_ELF_MANGLINGS = ("m:e", "m:m")


class ModuleOwner(Protocol):
    """What a module, and the code that has only a module, needs of the `Context` that made it."""

    handle: int

    def empty_module(self) -> "Module": ...
    def read_bitcode(self, bitcode: bytes) -> "Module": ...
    def take_errors(self) -> str: ...
    def raise_errors(self) -> None: ...


class PassTuning(NamedTuple):
    """What a front end turns on in the standard pipelines, and the C API never by itself."""

    vectorizes_loops: bool = False
    unrolls: bool = False
    vectorizes_blocks: bool = False
    merges_functions: bool = False


_PLAIN = PassTuning()


class Module:
    """An LLVM module. It lives until its context is closed."""

    def __init__(self, context: ModuleOwner, handle: int) -> None:
        self.context = context
        self.handle = handle

    @property
    def triple(self) -> str:
        return borrowed_string(lib.LLVMGetTarget(self.handle))

    @triple.setter
    def triple(self, triple: str) -> None:
        lib.LLVMSetTarget(self.handle, encode(triple))

    @property
    def data_layout(self) -> str:
        return borrowed_string(lib.LLVMGetDataLayoutStr(self.handle))

    @data_layout.setter
    def data_layout(self, layout: str) -> None:
        lib.LLVMSetDataLayout(self.handle, encode(layout))

    @property
    def source_filename(self) -> str:
        return sized_string(lib.LLVMGetSourceFileName, self.handle)

    @source_filename.setter
    def source_filename(self, name: str) -> None:
        lib.LLVMSetSourceFileName(self.handle, raw := encode(name), len(raw))

    def forget_source_directory(self) -> None:
        """An object has only the file's own name, and a checkout at another path should give the same bitcode."""
        self.source_filename = self.source_filename.rpartition("/")[2]

    @property
    def assembly(self) -> str:
        if lib.release.has_assembly_fragments:
            return "".join(fragment.text for fragment in assembly_fragments.fragments_of(self.handle))
        return sized_string(lib.LLVMGetModuleInlineAsm, self.handle)

    @assembly.setter
    def assembly(self, text: str) -> None:
        if lib.release.has_assembly_fragments:
            assembly_fragments.replace(self.handle, text)
        else:
            lib.LLVMSetModuleInlineAsm2(self.handle, raw := encode(text), len(raw))

    def append_assembly(self, text: str) -> None:
        """Unlike setting all of it, this keeps the processor and the features that LLVM may hold for each piece."""
        lib.LLVMAppendModuleInlineAsm(self.handle, raw := encode(text), len(raw))

    @property
    def is_elf(self) -> bool:
        return not self.data_layout or any(mangling in self.data_layout for mangling in _ELF_MANGLINGS)

    @property
    def is_for_library(self) -> bool:
        pic_level, pie_level = (flag and flag.integer for flag in map(self.flag, ("PIC Level", "PIE Level")))
        return bool(pic_level and not pie_level)

    def functions(self) -> list[Function]:
        return list(map(Function, linked_list(lib.LLVMGetFirstFunction(self.handle), lib.LLVMGetNextFunction)))

    def defined_functions(self) -> list[Function]:
        return [function for function in self.functions() if not function.is_declaration]

    def variables(self) -> list[Global]:
        return list(map(Global, linked_list(lib.LLVMGetFirstGlobal(self.handle), lib.LLVMGetNextGlobal)))

    def aliases_and_ifuncs(self) -> list[Global]:
        aliases = linked_list(lib.LLVMGetFirstGlobalAlias(self.handle), lib.LLVMGetNextGlobalAlias)
        ifuncs = linked_list(lib.LLVMGetFirstGlobalIFunc(self.handle), lib.LLVMGetNextGlobalIFunc)
        return list(map(Global, (*aliases, *ifuncs)))

    def globals(self) -> list[Global]:
        return [*self.functions(), *self.variables(), *self.aliases_and_ifuncs()]

    def find_all(self, names: Iterable[str]) -> list[Global]:
        """The globals of these names, less those that the module does not have."""
        lookups = (
            lib.LLVMGetNamedFunctionWithLength,
            lib.LLVMGetNamedGlobalWithLength,
            lib.LLVMGetNamedGlobalAlias,
            lib.LLVMGetNamedGlobalIFunc,
        )
        found = []
        for raw in map(encode, names):
            for lookup in lookups:
                if handle := lookup(self.handle, raw, len(raw)):
                    found.append(Global(handle))
                    break
        return found

    def hollow(self, symbols: Sequence[Global]) -> tuple[dict[Global, int], dict[Global, int]]:
        """Give these definitions a linkage that lets LLVM delete them. Returns their linkages, and their comdats.

        Every cut does this to every symbol, so the loops are left to `map`.
        """
        linkages = dict(zip(symbols, map(lib.LLVMGetLinkage, symbols), strict=True))
        indirect = linkages.keys() & self.aliases_and_ifuncs()
        objects = [symbol for symbol in symbols if symbol not in indirect]
        for symbol in indirect:
            symbol.linkage = Linkage.LINKONCE_ODR  # An alias cannot be `available_externally`.
        deque(map(lib.LLVMSetLinkage, objects, repeat(Linkage.AVAILABLE_EXTERNALLY)), maxlen=0)
        objects += [symbol for symbol in indirect if symbol.kind == Kind.IFUNC]
        comdats = {s: comdat for s, comdat in zip(objects, map(lib.LLVMGetComdat, objects), strict=True) if comdat}
        deque(map(lib.LLVMSetComdat, comdats, repeat(0)), maxlen=0)
        return linkages, comdats

    def variable(self, name: str) -> Global | None:
        raw = encode(name)
        found = lib.LLVMGetNamedGlobalWithLength(self.handle, raw, len(raw))
        return Global(found) if found else None

    def comdat_named(self, name: str) -> int:
        """Creates it if need be. The C API cannot read a comdat's name, but a handle can be compared with this."""
        return int(lib.LLVMGetOrInsertComdat(self.handle, encode(name)))

    def section_group(self, name: str) -> int:
        """A `nodeduplicate` comdat, which the linker never discards for another."""
        lib.LLVMSetComdatSelectionKind(comdat := self.comdat_named(name), enums.NO_DEDUPLICATE)
        return comdat

    def size_of(self, type_: Type) -> int:
        return int(lib.LLVMABISizeOfType(lib.LLVMGetModuleDataLayout(self.handle), type_))

    def named_metadata(self, name: str) -> list[Node]:
        nodes = ffi.new("uintptr_t[]", lib.LLVMGetNamedMetadataNumOperands(self.handle, encode(name)))
        lib.LLVMGetNamedMetadataOperands(self.handle, encode(name), nodes)
        return [Node(node) for node in nodes]

    def metadata_string(self, text: str) -> Node:
        raw, context = encode(text), self.context.handle
        return Node(lib.LLVMMetadataAsValue(context, lib.LLVMMDStringInContext2(context, raw, len(raw))))

    def attachment(self, *names: str) -> Attachment:
        return Attachment(self.context.handle, names)

    def flag(self, key: str) -> Node | None:
        """The value of a module flag."""
        flag = self._flag_entry(key)
        return flag.member(2) if flag else None

    def flags(self) -> dict[str, Node]:
        return {flag.member(1).string: flag.member(2) for flag in self.named_metadata("llvm.module.flags")}

    def add_flag(self, key: str, number: int) -> None:
        """For a module that is not linked with others any more."""
        value = lib.LLVMValueAsMetadata(
            lib.LLVMConstInt(lib.LLVMIntTypeInContext(self.context.handle, 32), number, False)
        )
        lib.LLVMAddModuleFlag(self.handle, enums.FLAG_OVERRIDE, encode(key), len(key), value)

    def zero_flag(self, key: str) -> None:
        if flag := self._flag_entry(key):
            flag.set_member(2, Value(lib.LLVMConstNull(flag.member(2).type)))

    def _flag_entry(self, key: str) -> Node | None:
        return next((flag for flag in self.named_metadata("llvm.module.flags") if flag.member(1).string == key), None)

    def add_variable(self, name: str, initializer: Value, linkage: int) -> Global:
        variable = Global(lib.LLVMAddGlobal(self.handle, initializer.type, encode(name)))
        variable.initializer = initializer
        variable.linkage = linkage
        return variable

    def used_list(self, name: str) -> list[Global]:
        variable = self.variable(name)
        return variable.initializer.globals_within() if variable and not variable.is_declaration else []

    def add_used_list(self, name: str, members: Sequence[Value]) -> Global:
        """Add an appending array of pointers, such as `llvm.used`."""
        variable = self.add_variable(name, self.pointer_array(members), Linkage.APPENDING)
        variable.section = UNEMITTED_SECTION
        return variable

    def extend_used_list(self, name: str, members: Sequence[Global]) -> None:
        self._set_used_list(name, list(dict.fromkeys([*self.used_list(name), *members])))

    def drop_from_used_lists(self, symbols: Collection[Global]) -> None:
        for name in USED_LISTS:
            if any(member in symbols for member in self.used_list(name)):
                self._set_used_list(name, [member for member in self.used_list(name) if member not in symbols])

    def _set_used_list(self, name: str, members: Sequence[Global]) -> None:
        if old := self.variable(name):
            old.delete_variable()
        if members:
            self.add_used_list(name, members)

    def pointer_array(self, members: Sequence[Value]) -> Value:
        """A member that is `Value(0)` becomes a null pointer."""
        pointer = lib.LLVMPointerTypeInContext(self.context.handle, 0)
        cast = [lib.LLVMConstPointerCast(m, pointer) if m else lib.LLVMConstNull(pointer) for m in members]
        return Value(lib.LLVMConstArray2(pointer, cast, len(cast)))

    def zero_byte(self) -> Value:
        return Value(lib.LLVMConstNull(lib.LLVMInt8TypeInContext(self.context.handle)))

    def set_rows(self, table: Global, rows: Sequence[Sequence[Value]]) -> None:
        """Give an array of structures, such as `llvm.global_ctors`, as many new rows as it had."""
        row_type = lib.LLVMGetElementType(table.value_type)
        built = [lib.LLVMConstNamedStruct(row_type, list(row), len(row)) for row in rows]
        table.initializer = Value(lib.LLVMConstArray2(row_type, built, len(built)))

    def keep_rows(self, table: Global, rows: Sequence[Value]) -> None:
        """Replace an appending array by one with only some of its rows."""
        name, row_type = table.name, lib.LLVMGetElementType(table.value_type)
        table.delete_variable()
        if rows:
            self.add_variable(name, Value(lib.LLVMConstArray2(row_type, list(rows), len(rows))), Linkage.APPENDING)

    def add_alias(self, name: str, target: Global) -> Global:
        return Global(
            lib.LLVMAddAlias2(self.handle, target.value_type, target.type.address_space, target, encode(name))
        )

    def add_hidden_alias(self, name: str, target: Global) -> None:
        alias = self.add_alias(name, target)
        alias.visibility, alias.thread_local_mode = Visibility.HIDDEN, target.thread_local_mode

    def add_declaration(self, name: str, like: Global) -> Global:
        declaration = self._declaration_of(like)
        declaration.name = name
        return declaration

    def replace_with_declaration(self, original: Global) -> Global:
        """Hand a global's name and uses to a new declaration."""
        name, original.name = original.name, ""
        declaration = self.add_declaration(name, original)
        declaration.visibility = original.visibility
        original.replace_uses_with(Value(lib.LLVMConstPointerCast(declaration, original.type)))
        return declaration

    def redirect_uses(self, original: Global, name: str) -> None:
        """Redirect all uses but its aliases' to a new declaration, which is not `dso_local`.

        The C API cannot take `dso_local` off a symbol, so this is also the way to remove that mark.
        """
        aliases = [Global(user) for user in original.users() if user.kind in (Kind.ALIAS, Kind.IFUNC)]
        declaration = self.declare_like(original)
        if original.name == name:
            original.name = "" if original.is_declaration else name + OVERRIDDEN
        declaration.name = name
        original.replace_uses_with(declaration)
        for alias in aliases:
            alias.set_operand(0, original)
        if original.is_declaration:
            (lib.LLVMDeleteFunction if original.kind == Kind.FUNCTION else lib.LLVMDeleteGlobal)(original)

    def declare_like(self, original: Global) -> Global:
        """A nameless declaration with the original's attributes. The original may be in another module."""
        declaration, kind = self._declaration_of(original), original.kind
        if kind == Kind.FUNCTION:
            for index in range(-1, lib.LLVMCountParams(original) + 1):
                for attribute in original.attributes_at(index):
                    lib.LLVMAddAttributeAtIndex(declaration, index, attribute)
        elif kind == Kind.VARIABLE:
            declaration.alignment = original.alignment
            lib.LLVMSetGlobalConstant(declaration, lib.LLVMIsGlobalConstant(original))
        else:
            # Otherwise LLVM would conclude that an alias and its aliasee have different addresses.
            declaration.mark_unnamed_addr()
        if original.linkage == Linkage.EXTERNAL_WEAK:
            declaration.linkage = Linkage.EXTERNAL_WEAK
        return declaration

    def _declaration_of(self, original: Global) -> Global:
        value_type = original.value_type
        if value_type.is_function:
            declaration = Global(lib.LLVMAddFunction(self.handle, b"", value_type))
            if (base := original.base).kind == Kind.FUNCTION:
                lib.LLVMSetFunctionCallConv(declaration, lib.LLVMGetFunctionCallConv(base))
        else:
            space = original.type.address_space
            declaration = Global(lib.LLVMAddGlobalInAddressSpace(self.handle, value_type, b"", space))
            # An alias may point anywhere into its aliasee.
            declaration.thread_local_mode, declaration.alignment = original.thread_local_mode, 1
        return declaration

    def materialize(self, functions: Iterable[Global]) -> None:
        """Read the bodies of a lazy module's functions."""
        c_api_gaps.materialize(self.handle, functions)

    def run_passes(self, pipeline: str, *, machine: int = 0, tuning: PassTuning = _PLAIN) -> None:
        for level, spelled in lib.release.size_levels.items():
            pipeline = pipeline.replace(f"<O{level}>", f"<O{spelled}>")
        options = lib.LLVMCreatePassBuilderOptions()
        lib.LLVMPassBuilderOptionsSetLoopVectorization(options, tuning.vectorizes_loops)
        lib.LLVMPassBuilderOptionsSetLoopInterleaving(options, tuning.unrolls)
        lib.LLVMPassBuilderOptionsSetLoopUnrolling(options, tuning.unrolls)
        lib.LLVMPassBuilderOptionsSetSLPVectorization(options, tuning.vectorizes_blocks)
        lib.LLVMPassBuilderOptionsSetMergeFunctions(options, tuning.merges_functions)
        _check_passes(lib.LLVMRunPasses(self.handle, encode(pipeline), machine, options), options)
        self.context.raise_errors()

    def run_passes_on(self, function: Function, pipeline: str) -> None:
        """The passes run even if the function is `optnone`."""
        is_marked, options = function.has_attribute("optnone"), lib.LLVMCreatePassBuilderOptions()
        function.remove_attributes(["optnone"])
        _check_passes(lib.LLVMRunPassesOnFunction(function, encode(pipeline), 0, options), options)
        if is_marked:
            function.add_attribute("optnone")

    def absorb(self, other: "Module") -> None:
        """Link another module of the same context into this one, which destroys it."""
        if lib.LLVMLinkModules2(self.handle, other.handle):
            raise ModuleError(self.context.take_errors())

    def only_metadata(self, names: Iterable[str]) -> "Module":
        """A module with nothing but these lists of metadata, which destroys this one. Symbols in them become null."""
        other = self.context.empty_module()
        other.triple, other.data_layout, other.source_filename = self.triple, self.data_layout, self.source_filename
        for name in names:
            for node in self.named_metadata(name):
                lib.LLVMAddNamedMetadataOperand(other.handle, encode(name), node)
        lib.LLVMDisposeModule(self.handle)
        return other

    def strip_debug_info(self) -> None:
        lib.LLVMStripModuleDebugInfo(self.handle)

    def problems(self) -> str:
        """The verifier's report, which is empty for a valid module."""
        report = ffi.new("char **")
        lib.LLVMVerifyModule(self.handle, enums.RETURN_STATUS, report)
        return owned_string(report[0]).strip()

    def verify(self) -> None:
        """Like LLVM's tools, refuse invalid IR but only drop invalid debug info."""
        problems = self.problems()
        if not problems:
            return
        if lib.LLVMStripModuleDebugInfo(self.handle) and not self.problems():
            warn(f"ignoring invalid debug info: {problems.splitlines()[0]}")
            return
        raise ModuleError("invalid IR: " + "\n".join(line[:200] for line in problems.splitlines()[:6]))

    def first_invalid_function(self) -> Function | None:
        return next((f for f in self.defined_functions() if lib.LLVMVerifyFunction(f, enums.RETURN_STATUS)), None)

    @property
    def has_debug_info(self) -> bool:
        return bool(lib.LLVMGetModuleDebugMetadataVersion(self.handle))

    def dso_local_exports(self) -> set[str]:
        """The external definitions that are marked `dso_local`. This strips the module's debug info.

        It also prints the whole module, so use a lazy one.
        """
        self.strip_debug_info()
        return set(map(unquote, c_api_gaps.dso_local_definitions(self.to_text())))

    def to_bitcode(self) -> bytes:
        if self.assembly and self.triple:
            # The writer lists the assembly's symbols only if it can parse it; the bytes must not depend on
            # which backends this process happens to have used.
            library.enable_backend(self.triple)
        bitcode = library.owned_buffer(lib.LLVMWriteBitcodeToMemoryBuffer(self.handle))
        if self.assembly:
            self.context.take_errors()  # That parse has no include directories. Code generation will report.
        return bitcode

    def to_text(self) -> str:
        return owned_string(lib.LLVMPrintModuleToString(self.handle))


def unquote(name: str) -> str:
    """A name or a string, from its spelling in IR text."""
    escaped = encode(name.strip('"'))
    return decode(re.sub(rb"\\(\\|..)", lambda m: b"\\" if m[1] == b"\\" else bytes([int(m[1], 16)]), escaped))


def _check_passes(error: int, options: int) -> None:
    """Free the options of a pipeline that has run, and raise its error."""
    lib.LLVMDisposePassBuilderOptions(options)
    if error:
        raise ModuleError(library.error_message(error))
