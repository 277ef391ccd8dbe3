"""From a machine instruction back to the loads, stores or call of the IR that it was made of.

Only a debug location survives all that the code generator does, such as folding a load into an addition. So a copy of
the part is generated with a line of its own for each instruction. Debug info does not change the code.
"""

import bisect
import re
from collections.abc import Iterator, Sequence

from rabbet.arch.machine_blocks import MappedBlock
from rabbet.codegen.backend import LibraryBackend
from rabbet.layout.address_map import read_address_map
from rabbet.layout.emit import tasks
from rabbet.layout.emit.assembler import assemble
from rabbet.layout.profile.misses import Miss
from rabbet.llvm.context import Context
from rabbet.llvm.instructions import Instruction, Op, instructions_in
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function, Linkage
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import Toolchain

_LOCATION = re.compile(r"(?m)^\t\.loc\t\d+ (\d+) .*")
_LABEL = b"rabbet.line."
_ACCESSES = (Op.LOAD, Op.STORE, Op.READ_MODIFY_WRITE, Op.COMPARE_EXCHANGE)
_FOLDED_WITH_A_LOAD = (Op.ZERO_EXTEND, Op.SIGN_EXTEND, Op.TRUNCATE, Op.BIT_CAST, Op.COMPARE, Op.AND)
# A sample often names an instruction behind the one that has waited.
_LONGEST_SKID = 3


def accesses_at(
    misses: Sequence[Miss], module: Module, backend: LibraryBackend, bitcode: bytes, toolchain: Toolchain
) -> list[list[Instruction]]:
    """For each miss, those of `module` that it may be of. `module` has been read from `bitcode`."""
    numbered, lines = _with_a_line_each(bitcode)
    by_line = dict(zip(lines, _instructions_of(module.defined_functions()), strict=True))
    text = tasks.print_part(backend, numbered, toolchain)
    labelled = _LOCATION.sub(lambda found: f"{found[0]}\n{_LABEL.decode()}{found[1]}.{found.start()}:", text)
    code = assemble(labelled, tasks.architecture_of(bitcode), toolchain)

    sections, labels = dict[bytes, int](), dict[int, list[tuple[int, int]]]()
    for symbol in sorted(Relocatable(code).symbols(), key=lambda symbol: symbol.value):
        sections[symbol.name] = symbol.section
        if symbol.name.startswith(_LABEL):
            labels.setdefault(symbol.section, []).append((symbol.value, int(symbol.name.split(b".")[2])))
    functions = {function.name: function for function in read_address_map(code)}

    def accesses(miss: Miss) -> list[Instruction]:
        if not ((function := functions.get(miss.function)) and (block := miss.block_among(function.blocks))):
            return []
        listed = labels.get(sections[function.symbol.encode("utf-8", "surrogateescape")], [])

        def located(within: MappedBlock, size: int) -> list[Instruction]:
            """What its first bytes were made of, the last first."""
            start, end = (bisect.bisect_left(listed, (within.address + offset,)) for offset in (0, size))
            return [by_line[line] for _, line in reversed(listed[start:end]) if line and line in by_line]

        before = located(block, miss.offset + 1)
        if miss.is_of_code:
            return [call for call in before[:1] if call.is_real_call]
        if before:
            return next(filter(None, (list(_accesses_in(each)) for each in before[:_LONGEST_SKID])), [])
        # Equal tails of several blocks have been merged, and have lost their lines.
        ends = (located(source, source.size)[:1] for source in function.blocks if block.id in source.successors)
        return [access for end in ends for last in end for access in _next_access(last)]

    return list(map(accesses, misses))


def _with_a_line_each(bitcode: bytes) -> tuple[bytes, list[int]]:
    """The copy, and the line of each instruction."""
    with Context() as context:
        module = context.read_bitcode(bitcode)
        module.strip_debug_info()
        # The pass skips a function that the linker may replace.
        linkages = {function: function.linkage for function in module.defined_functions()}
        for function in (function for function, linkage in linkages.items() if linkage not in Linkage.LOCAL):
            function.linkage = Linkage.EXTERNAL
        module.run_passes("debugify")
        for function, linkage in linkages.items():
            function.linkage = linkage
        return module.to_bitcode(), [each.line for each in _instructions_of(list(linkages))]


def _instructions_of(functions: Sequence[Function]) -> Iterator[Instruction]:
    return (each for function in functions for each in instructions_in(function))


def _accesses_in(instruction: Instruction) -> Iterator[Instruction]:
    if instruction.opcode in _ACCESSES:
        yield instruction
    elif instruction.opcode not in (Op.PHI, Op.ELEMENT_POINTER):
        for operand in map(Instruction, instruction.operands()):
            if operand.opcode in (Op.LOAD, *_FOLDED_WITH_A_LOAD) and operand.block == instruction.block:
                yield from _accesses_in(operand)


def _next_access(instruction: Instruction) -> list[Instruction]:
    while (instruction := instruction.following) and instruction.opcode not in _ACCESSES:
        pass
    return [instruction] if instruction else []
