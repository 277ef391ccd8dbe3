"""The table's description of each block, taken just before the functions are twinned."""

import re
from collections.abc import Mapping

from rabbet.llvm import instructions
from rabbet.llvm.module import Module
from rabbet.llvm.values import Function
from rabbet.twins.marks.calls import located_points
from rabbet.twins.table import Block, Table
from rabbet.twins.transform.control_points import back_edges
from rabbet.twins.transform.module_marks import Marks

_BODY = re.compile(r"^define .*\n((?:[^}].*\n|\n)*)}$", re.MULTILINE)
# These are cut from the table's IR, since they refer to metadata that it does not have.
_ATTACHMENT, _DEBUG_RECORD = re.compile(r", ![\w.]+ !\d+"), re.compile(r"\n    #dbg_.*")


def describe_module(module: Module, indices: Mapping[Function, int], marks: Marks, outline: Table) -> Table:
    """This runs in a process of its own, and so may change the module."""
    functions = describe_functions(module, indices)
    module.strip_debug_info()
    with_points = map(Function, module.find_all(marks.with_points))
    return outline._replace(
        functions=functions,
        module=module.to_bitcode(),
        symbols=[function.name for function in indices],
        points=[(indices[f], number) for f in with_points for number, _ in enumerate(located_points(f))],
        followed=sorted(marks.followed),
        pure=marks.folded,
    )


def describe_functions(module: Module, indices: Mapping[Function, int]) -> list[list[Block]]:
    # Printing one function takes time in proportion to the whole module.
    bodies = zip(module.defined_functions(), _BODY.findall(module.to_text()), strict=True)
    return [_describe(function, indices[function], body) for function, body in bodies if function in indices]


def _describe(function: Function, index: int, body: str) -> list[Block]:
    blocks = instructions.blocks_of(function)
    numbers = {block: number for number, block in enumerate(blocks)}
    latches: dict[int, list[int]] = {}
    for latch, head in back_edges({numbers[block]: [numbers[s] for s in block.successors()] for block in blocks}):
        latches.setdefault(head, []).append(latch)
    if not blocks[0].name:
        # The table calls it `entry`, so its phis must too.
        body = body.replace(f", %{sum(not each.name for each in function.parameters())} ]", ", %entry ]")
    texts = _ATTACHMENT.sub("", _DEBUG_RECORD.sub("", "\n" + body)).removeprefix("\n").split("\n\n")
    has_lines = ", !dbg !" in body
    name, described = function.name.removeprefix("\1"), list[Block]()
    for number, (block, text) in enumerate(zip(blocks, texts, strict=True)):
        label, _, code = ("entry:", "", text) if text.startswith("  ") else text.partition("\n")
        place = _place_of(block) if has_lines else ("", 0)
        back = tuple(sorted(latches.get(number, ())))
        described.append(Block(name, label.rpartition(":")[0], index, number, *place, code.rstrip("\n"), back))
    return described


def _place_of(block: instructions.Block) -> tuple[str, int]:
    """The file and line of its first instruction that has them."""
    instruction = block.start
    while instruction and not instruction.line:
        instruction = instruction.following
    return (instruction.file, instruction.line) if instruction else ("", 0)
