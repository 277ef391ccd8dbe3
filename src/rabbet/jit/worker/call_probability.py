"""How likely a function is to call each of its callees, estimated from its control-flow graph alone."""

from collections.abc import Mapping, Sequence

from rabbet.cutter.model import is_users
from rabbet.jit.protocol.summary import object_name
from rabbet.llvm.module import Module


def call_probabilities(module: Module) -> dict[str, float]:
    """For each declared function that the module's definitions may call."""
    functions = module.functions()
    declared = ((function, object_name(function.name)) for function in functions if function.is_declaration)
    callees = {name: set(function.using_blocks()) for function, name in declared if is_users(name)}
    blocks: dict[int, float] = {}
    for function in functions if callees else ():
        if not function.is_declaration:
            blocks |= block_probabilities(function.successors())
    chances = {name: min(sum(blocks.get(block, 0) for block in using), 1) for name, using in callees.items()}
    return {name: chance for name, chance in chances.items() if chance}


def block_probabilities(successors: Mapping[int, Sequence[int]]) -> dict[int, float]:
    """How likely each block is to run. Forward edges are equally likely, and back edges do not count.

    The first block is the entry.
    """
    order = _reverse_postorder(successors)
    positions = {block: position for position, block in enumerate(order)}
    chances = dict.fromkeys(order, 0.0) | {order[0]: 1.0}
    for position, block in enumerate(order):
        ahead = {following for following in successors[block] if positions.get(following, -1) > position}
        for following in ahead:
            chances[following] += chances[block] / len(ahead)
    return chances


def _reverse_postorder(successors: Mapping[int, Sequence[int]]) -> list[int]:
    entry = next(iter(successors))
    finished, seen, path = [], {entry}, [(entry, iter(successors[entry]))]
    while path:
        for block in path[-1][1]:
            if block not in seen and block in successors:
                seen.add(block)
                path.append((block, iter(successors[block])))
                break
        else:
            finished.append(path.pop()[0])
    return finished[::-1]
