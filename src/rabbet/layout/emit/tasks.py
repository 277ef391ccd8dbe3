"""Generating a part's code with an address map, with counters, or in a planned order. These run in workers."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from rabbet import arch
from rabbet.arch.interface import Architecture
from rabbet.codegen import llc
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.address_map import read_address_map, with_stable_hashes
from rabbet.layout.emit import line_tables
from rabbet.layout.emit.assembler import NotAssembled, assemble
from rabbet.layout.emit.block_sections import CLUSTER_LABEL, directives_for, follows, with_planned_padding
from rabbet.layout.emit.counters import add_counters
from rabbet.layout.emit.listings import with_exact_ties
from rabbet.layout.order.plan import FunctionPlan
from rabbet.llvm.assembler import study_assembly
from rabbet.llvm.context import Context
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.module import Module
from rabbet.llvm.reading import inline_assembly
from rabbet.llvm.target import TargetMachine
from rabbet.llvm.values import Global
from rabbet.system import elf
from rabbet.system.errors import ModuleError, warn
from rabbet.toolchain.tools import Toolchain

_MAPPED = ("-function-sections", "-basic-block-address-map", "-emit-bb-hash", "-addrsig")
_SUCCESSORS = "-pgo-analysis-map=func-entry-count,bb-freq,br-prob"
# With these attributes, a function's first bytes or its place mean something to the program.
_FIXED_ENTRIES = {"patchable-function-entry", "patchable-function", "fentry-call", "split-stack"}
_FIXED_ENTRIES |= {"function-instrument", "xray-instruction-threshold"}
_STACK_MAPS = ("llvm.experimental.stackmap", "llvm.experimental.patchpoint", "llvm.experimental.gc.")
_FIXED_CODE = ("naked", "speculative_load_hardening")
_TO_TEXT = re.compile(r"(?m)(^|;)\s*(\.section\s+)?\.text\b")


class _FunctionTraits(NamedTuple):
    """What limits the counting and the layout of one function."""

    name: str
    """Its name in IR, which llc's directives go by."""
    is_fixed: bool
    """It must be neither counted nor rearranged."""
    assembly: str
    has_block_addresses: bool


class DeferringBackend(NamedTuple):
    """Optimizes as usual, and hands each part back as bitcode, since its code is generated more than once."""

    optimizer: LibraryBackend
    is_pic: bool = True
    dwo_file: str = ""

    @property
    def smallest_part(self) -> int:
        return self.optimizer.smallest_part

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self  # It assembles nothing, and so reads no files.

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        return self.optimizer.optimize(module, toolchain)

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        with TargetMachine(module) as machine:
            _architecture_for(machine.triple)
            machine.adopt_module()
        bitcode = module.to_bitcode()
        # The linker folds functions whose addresses are not taken, and LLVM lists only those that the IR takes.
        if names := _named_by_assembly(module, bitcode):
            quoted = (re.sub(r'["\\]', r"\\\g<0>", name) for name in names)
            module.assembly = "".join(f'.addrsig_sym "{name}"\n' for name in quoted) + module.assembly
            return module.to_bitcode()
        return bitcode


def _architecture_for(triple: str) -> Architecture:
    if found := arch.of_linux(triple):
        return found
    raise ModuleError(f"it is for {triple}, and profiles are only for Linux on {arch.titles()}")


def architecture_of(bitcode: bytes) -> Architecture:
    return _architecture_for(bitstream.triple_of(bitcode))


def _flags_for(backend: LibraryBackend, bitcode: bytes) -> list[str]:
    return [*backend.flags, *architecture_of(bitcode).load_profiling().LLC_FLAGS]


def _named_by_assembly(module: Module, bitcode: bytes) -> list[str]:
    assembly = study_assembly(module, bitcode)
    # Opaque text may name anything, and its module is not cut.
    anything = (function.name.removeprefix("\1") for function in module.functions() if assembly.opaque)
    return sorted(name for name in {*assembly.whole.mentioned, *anything} if name.isprintable() and name[:1] not in ".")


def map_part(backend: LibraryBackend, bitcode: bytes, toolchain: Toolchain) -> bytes:
    """The part's object, with an address map."""
    try:
        flags = [*_flags_for(backend, bitcode), *_MAPPED, _SUCCESSORS, llc.OBJECT]
        return with_stable_hashes(llc.compile_bitcode(bitcode, backend.level.code_generation, flags, toolchain))
    except ModuleError as error:
        if leaving := [each.name for each in _traits_of(bitcode).values() if _TO_TEXT.search(each.assembly)]:
            raise ModuleError(
                f"the inline assembly of '{leaving[0]}' goes to `.text`, but for profiles each function has a section "
                f"of its own; use .pushsection and .popsection ({error})"
            ) from None
        raise


def instrument_part(backend: LibraryBackend, bitcode: bytes, mapped: bytes, toolchain: Toolchain) -> bytes:
    """The part's object, with counters. `mapped` is from `map_part`."""
    text = print_part(backend, bitcode, toolchain)
    if (holder := _holder_of_assembly(bitcode)) and not _survives_as_text(holder, text, mapped, toolchain):
        return mapped
    fixed = {symbol for symbol, function in _traits_of(bitcode).items() if function.is_fixed}
    architecture = architecture_of(bitcode)
    counted = add_counters(text, read_address_map(mapped), fixed, architecture.load_profiling())
    return with_stable_hashes(assemble(counted, architecture, toolchain))


def lay_out_part(
    backend: LibraryBackend, bitcode: bytes, plans: Mapping[str, FunctionPlan], toolchain: Toolchain
) -> bytes:
    """The part's object, with the functions of these symbols laid out as planned."""
    if holder := _holder_of_assembly(bitcode):
        mapped = map_part(backend, bitcode, toolchain)
        if not _survives_as_text(holder, print_part(backend, bitcode, toolchain), mapped, toolchain):
            return mapped
    functions, architecture = _traits_of(bitcode), architecture_of(bitcode)
    plans = {
        # A copy of assembly text would define its labels twice.
        symbol: plan._replace(clones=[]) if functions[symbol].assembly else plan
        for symbol, plan in plans.items()
        if symbol in functions and not functions[symbol].is_fixed
    }

    def generate(plans: Mapping[str, FunctionPlan]) -> bytes:
        with tempfile.NamedTemporaryFile("w", prefix="rabbet-", errors="surrogateescape") as file:
            file.write(directives_for((functions[symbol].name, plan) for symbol, plan in plans.items()))
            file.flush()
            flags = [*_MAPPED, f"-basic-block-sections={file.name}", "-bbsections-detect-source-drift=false"]
            text = _as_text(backend, bitcode, flags, toolchain)
        return assemble(with_planned_padding(text, plans), architecture, toolchain)

    try:
        code = generate(plans)
    except NotAssembled:
        # llc has chosen the reach of AArch64's branches before we padded the code.
        plans = {symbol: plan._replace(aligned=[], stretches=()) for symbol, plan in plans.items()}
        try:
            code = generate(plans)
        except NotAssembled:
            # The distance between two block addresses is a constant only within one section.
            plans = {symbol: plan for symbol, plan in plans.items() if not functions[symbol].has_block_addresses}
            code = generate(plans)
    for function in read_address_map(code):
        if (plan := plans.get(function.symbol)) and not follows(function, plan, architecture.load_profiling()):
            raise ModuleError(f"internal error (llc has not laid '{function.name}' out as planned); please report it")
    return with_stable_hashes(code)


def print_part(backend: LibraryBackend, bitcode: bytes, toolchain: Toolchain) -> str:
    """What `map_part` generates, as text."""
    return _as_text(backend, bitcode, [*_MAPPED, _SUCCESSORS], toolchain)


def _holder_of_assembly(bitcode: bytes) -> str:
    """A function with inline assembly, or the module, as a warning names it. Empty if the part has no assembly."""
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode, lazily=True)
        functions = (f"'{function.name}'" for function, text in inline_assembly(module, bitcode).items() if text)
        return next(functions, "the module" if module.assembly else "")


def _survives_as_text(holder: str, text: str, mapped: bytes, toolchain: Toolchain) -> bool:
    """Warns if not. llc prints inline assembly anew, and leaves out directives such as `.nops`."""
    with suppress(NotAssembled):
        if (known := arch.of_elf(mapped)) and _shape_of(assemble(text, known, toolchain)) == _shape_of(mapped):
            return True
    warn(f"the assembly in {holder} does not survive llc's printing, so its part is neither counted nor laid out")
    return False


def _shape_of(code: bytes) -> object:
    """What two objects of the same code share. Their bytes differ, since llc and the assembler pad differently."""
    return elf.loaded_sizes(code), [function.fingerprint for function in read_address_map(code)]


def _traits_of(bitcode: bytes) -> dict[str, _FunctionTraits]:
    """The traits of each function, under its symbol and those of its aliases."""
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode)
        profiling = _architecture_for(module.triple).load_profiling()
        has_stack_maps = any(function.name.startswith(_STACK_MAPS) for function in module.functions())
        assembly = inline_assembly(module, bitcode)
        # A function cannot be split if a symbol such as `NAME.cold` exists already.
        stems = {found[1] for symbol in module.globals() if (found := CLUSTER_LABEL.fullmatch(f"{symbol.name}:"))}
        described: dict[Global, _FunctionTraits] = {}
        for function in module.defined_functions():
            name = function.name
            is_fixed = has_stack_maps or function.has_prologue_data or any(map(function.has_attribute, _FIXED_CODE))
            is_fixed = is_fixed or not _FIXED_ENTRIES.isdisjoint(function.string_attribute_names())
            is_fixed = is_fixed or name in stems or profiling.has_short_jump(assembly[function])
            described[function] = _FunctionTraits(name, is_fixed, assembly[function], bool(function.block_addresses()))
        return {s.name.removeprefix("\1"): described[s.base] for s in module.globals() if s.base in described}


def _as_text(backend: LibraryBackend, bitcode: bytes, flags: Sequence[str], toolchain: Toolchain) -> str:
    flags = [*_flags_for(backend, bitcode), *flags, line_tables.LLC_FLAG]
    assembly = llc.compile_bitcode(bitcode, backend.level.code_generation, flags, toolchain, is_repeat=True)
    return with_exact_ties(assembly.decode("utf-8", "surrogateescape"))
