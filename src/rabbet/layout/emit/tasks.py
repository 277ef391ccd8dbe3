"""Generating a part's code with an address map, with counters, or in a planned order. These run in workers."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, Self

from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.address_map import MappedFunction, read_address_map
from rabbet.layout.assembly import read_listings, with_exact_ties
from rabbet.layout.counting_x86_64 import add_counters
from rabbet.layout.emit import line_tables
from rabbet.layout.emit.assembler import NotAssembled, assemble
from rabbet.layout.order.plan import FunctionPlan
from rabbet.llvm.assembler import study_assembly
from rabbet.llvm.context import Context
from rabbet.llvm.module import Module
from rabbet.llvm.reading import inline_assembly
from rabbet.llvm.target import Target, TargetMachine
from rabbet.llvm.values import Global
from rabbet.system import elf
from rabbet.system.errors import ModuleError, warn
from rabbet.toolchain.tools import Toolchain

_MAPPED = ("-function-sections", "-basic-block-address-map", "-addrsig")
_SUCCESSORS = "-pgo-analysis-map=br-prob"
# Their first bytes, or their place, mean something to the program.
_FIXED_ENTRIES = {"patchable-function-entry", "patchable-function", "fentry-call", "split-stack"}
_FIXED_ENTRIES |= {"function-instrument", "xray-instruction-threshold"}
_STACK_MAPS = ("llvm.experimental.stackmap", "llvm.experimental.patchpoint", "llvm.experimental.gc.")
_FIXED_CODE = ("naked", "speculative_load_hardening")
_SHORT_JUMP = re.compile(r"\b(j[er]?cxz|loop\w*)\s+\$\{\d+:l\}")
_TO_TEXT = re.compile(r"(?m)(^|;)\s*(\.section\s+)?\.text\b")
_CLUSTER = re.compile(r"(\S+)\.(?:cold|eh|__part\.\d+):")
_LOOP_ALIGNMENT = "\t.p2align\t4"


class _Described(NamedTuple):
    name: str
    """In IR, which llc's directives go by."""
    is_fixed: bool
    assembly: str
    has_labels: bool


class DeferringBackend(NamedTuple):
    """Optimizes as usual, and hands each part back as bitcode, since its code is generated more than once."""

    generator: LibraryBackend

    @property
    def smallest_part(self) -> int:
        return 8 << 10  # Each part starts llc.

    @property
    def is_pic(self) -> bool:
        return True

    @property
    def dwo_file(self) -> str:
        return ""

    def searching(self, include_dirs: Sequence[str]) -> Self:
        return self  # It generates nothing.

    def optimize(self, module: Module, toolchain: Toolchain) -> Module:
        return self.generator.optimize(module, toolchain)

    def generate(self, module: Module, toolchain: Toolchain) -> bytes:
        with TargetMachine(module) as machine:
            if Target.of(machine.triple)[:2] != ("x86_64", "linux"):
                raise ModuleError(f"it is for {machine.triple}, and profiles are only for x86-64 Linux")
            machine.adopt_module()
        bitcode = module.to_bitcode()
        # The linker folds functions whose addresses are not taken, and LLVM lists only those that the IR takes.
        if names := _named_by_assembly(module, bitcode):
            quoted = (re.sub(r'["\\]', r"\\\g<0>", name) for name in names)
            module.assembly = "".join(f'.addrsig_sym "{name}"\n' for name in quoted) + module.assembly
            return module.to_bitcode()
        return bitcode


def _named_by_assembly(module: Module, bitcode: bytes) -> list[str]:
    assembly = study_assembly(module, bitcode)
    # Opaque text may name anything, and its module is not cut.
    anything = (function.name.removeprefix("\1") for function in module.functions() if assembly.opaque)
    return sorted(name for name in {*assembly.whole.mentioned, *anything} if name.isprintable() and name[:1] not in ".")


def map_part(backend: LibraryBackend, bitcode: bytes, toolchain: Toolchain) -> bytes:
    try:
        return backend.run_llc(toolchain, bitcode, [*_MAPPED, _SUCCESSORS, "-filetype=obj"])
    except ModuleError as error:
        if leaving := [each.name for each in _describe(bitcode).values() if _TO_TEXT.search(each.assembly)]:
            raise ModuleError(
                f"the inline assembly of '{leaving[0]}' goes to `.text`, but for profiles each function has a section "
                f"of its own; use .pushsection and .popsection ({error})"
            ) from None
        raise


def instrument_part(backend: LibraryBackend, bitcode: bytes, mapped: bytes, toolchain: Toolchain) -> bytes:
    text = _print_part(backend, bitcode, toolchain)
    if (holder := _holder_of_assembly(bitcode)) and not _survives_as_text(holder, text, mapped, toolchain):
        return mapped
    fixed = {symbol for symbol, function in _describe(bitcode).items() if function.is_fixed}
    counted = add_counters(text, read_address_map(mapped), fixed)
    return assemble(counted, toolchain)


def lay_out_part(
    backend: LibraryBackend, bitcode: bytes, plans: Mapping[str, FunctionPlan], toolchain: Toolchain
) -> bytes:
    if holder := _holder_of_assembly(bitcode):
        mapped = map_part(backend, bitcode, toolchain)
        if not _survives_as_text(holder, _print_part(backend, bitcode, toolchain), mapped, toolchain):
            return mapped
    functions = _describe(bitcode)
    plans = {
        # A copy of assembly text would define its labels twice.
        symbol: plan._replace(clones=[]) if functions[symbol].assembly else plan
        for symbol, plan in plans.items()
        if symbol in functions and not functions[symbol].is_fixed
    }
    names = {symbol: function.name for symbol, function in functions.items()}
    try:
        return _lay_out(backend, bitcode, plans, names, toolchain)
    except NotAssembled:
        # The distance between two labels is a constant only within one section.
        whole = {symbol: plan for symbol, plan in plans.items() if not functions[symbol].has_labels}
        return _lay_out(backend, bitcode, whole, names, toolchain)


def _lay_out(
    backend: LibraryBackend,
    bitcode: bytes,
    plans: Mapping[str, FunctionPlan],
    names: Mapping[str, str],
    toolchain: Toolchain,
) -> bytes:
    with tempfile.NamedTemporaryFile("w", prefix="rabbet-", errors="surrogateescape") as directives:
        directives.writelines(["v1\n", *(_directives(names[symbol], plan) for symbol, plan in plans.items())])
        directives.flush()
        flags = [*_MAPPED, f"-basic-block-sections={directives.name}", "-bbsections-detect-source-drift=false"]
        lines = _as_text(backend, bitcode, flags, toolchain).split("\n")
    _align_loops(lines, plans)
    _keep_landing_pads_off_zero(lines)
    code = assemble("\n".join(lines), toolchain)
    for function in read_address_map(code):
        if (plan := plans.get(function.symbol)) and not follows(function, plan):
            raise ModuleError(f"internal error (llc has not laid '{function.name}' out as planned); please report it")
    return code


def follows(function: MappedFunction, plan: FunctionPlan) -> bool:
    """llc ignores without a word what it does not understand. It may decline a clone, though."""
    clones = set(plan.clones)
    for planned, cluster in zip(plan.clusters, function.clusters, strict=False):
        found, position = [block.id for block in cluster], 0
        for at, block in enumerate(planned):
            if found[position : position + 1] != [block]:
                return False
            position += 1
            after = found[position : position + 1]
            position += bool(after) and (block, after[0]) in clones and after != planned[at + 1 : at + 2]
        if position != len(found):
            return False
    return len(function.clusters) >= len(plan.clusters)


def _directives(name: str, plan: FunctionPlan) -> str:
    copies: dict[int, int] = {}
    behind = {}
    for source, target in plan.clones:
        copies[target] = copies.get(target, 0) + 1
        behind[source] = f" {target}.{copies[target]}"
    paths = (f"p {source} {target}\n" for source, target in plan.clones)
    clusters = (f"c {' '.join(str(block) + behind.get(block, '') for block in each)}\n" for each in plan.clusters)
    return "".join([f"f {name}\n", *paths, *clusters])


def _align_loops(lines: list[str], plans: Mapping[str, FunctionPlan]) -> None:
    """The compiler has aligned the loops of its own order, which are others."""
    for listing in read_listings(lines):
        if plan := plans.get(_symbol_before(lines, listing.blocks[0].line)):
            for block in listing.blocks[1:]:
                line = block.line - 1
                while lines[line].startswith((".Ltmp", " ")):
                    line -= 1
                if lines[line].startswith("\t.p2align") and lines[line - 1].startswith(".LBB_END"):
                    lines[line] = ""
                if block.id in plan.aligned and (lines[line].startswith(".LBB_END") or not lines[line]):
                    lines[line] += f"\n{_LOOP_ALIGNMENT}"


def _keep_landing_pads_off_zero(lines: list[str]) -> None:
    """An offset of zero means that there is no pad. llc forgets that behind a block of debug values."""
    is_at_start = False
    for number, line in enumerate(lines):
        if line.startswith("\t"):
            is_at_start = is_at_start and line[1:2] in ".#"
        elif is_at_start and line.endswith("# EH_LABEL"):
            lines[number], is_at_start = f"\tnop\n{line}", False
        elif _CLUSTER.match(line):
            is_at_start = True


def _print_part(backend: LibraryBackend, bitcode: bytes, toolchain: Toolchain) -> str:
    """What `map_part` generates, as text."""
    return _as_text(backend, bitcode, [*_MAPPED, _SUCCESSORS], toolchain)


def _holder_of_assembly(bitcode: bytes) -> str:
    """As a warning names it. Empty if the part has none."""
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode, lazily=True)
        functions = (f"'{function.name}'" for function, text in inline_assembly(module, bitcode).items() if text)
        return next(functions, "the module" if module.assembly else "")


def _survives_as_text(holder: str, text: str, mapped: bytes, toolchain: Toolchain) -> bool:
    """llc prints inline assembly anew, and leaves out directives such as `.nops`."""
    with suppress(NotAssembled):
        if _shape_of(assemble(text, toolchain)) == _shape_of(mapped):
            return True
    warn(f"the assembly in {holder} does not survive llc's printing, so its part is neither counted nor laid out")
    return False


def _shape_of(code: bytes) -> object:
    """Not its bytes, since the two ways pad with different instructions."""
    return elf.loaded_sizes(code), [function.fingerprint for function in read_address_map(code)]


def _symbol_before(lines: Sequence[str], line: int) -> str:
    while not (found := re.fullmatch(r'\t\.type\t"?(.*?)"?,@function.*', lines[line])) or found[1].endswith("$local"):
        line -= 1
    return found[1]


def _describe(bitcode: bytes) -> dict[str, _Described]:
    """By each symbol of each function."""
    with Context(keep_value_names=False) as context:
        module = context.read_bitcode(bitcode)
        functions = module.defined_functions()
        has_stack_maps = any(function.name.startswith(_STACK_MAPS) for function in module.functions())
        assembly = inline_assembly(module, bitcode)
        # The names of its clusters would be taken.
        stems = {found[1] for symbol in module.globals() if (found := _CLUSTER.fullmatch(f"{symbol.name}:"))}
        described: dict[Global, _Described] = {}
        for function in functions:
            name = function.name
            is_fixed = has_stack_maps or function.has_prologue_data or any(map(function.has_attribute, _FIXED_CODE))
            is_fixed = is_fixed or not _FIXED_ENTRIES.isdisjoint(function.string_attribute_names())
            is_fixed = is_fixed or name in stems or bool(_SHORT_JUMP.search(assembly[function]))
            described[function] = _Described(name, is_fixed, assembly[function], bool(function.block_addresses()))
        return {s.name.removeprefix("\1"): described[s.base] for s in module.globals() if s.base in described}


def _as_text(backend: LibraryBackend, bitcode: bytes, flags: Sequence[str], toolchain: Toolchain) -> str:
    assembly = backend.run_llc(toolchain, bitcode, [*flags, line_tables.LLC_FLAG], is_repeat=True)
    return with_exact_ties(assembly.decode("utf-8", "surrogateescape"))
