"""How likely a function is to call each of its callees, from its branches alone. This runs in a worker."""

from collections.abc import Mapping, Sequence

from rabbet.cutter.model import is_users
from rabbet.jit.protocol.summary import object_name
from rabbet.llvm.module import Module


def odds_of_calls(module: Module) -> dict[str, float]:
    functions = module.functions()
    declared = ((function, object_name(function.name)) for function in functions if function.is_declaration)
    callees = {name: set(function.using_blocks()) for function, name in declared if is_users(name)}
    blocks: dict[int, float] = {}
    for function in functions if callees else ():
        if not function.is_declaration:
            blocks |= odds_of_blocks(function.successors())
    odds = {name: min(sum(blocks.get(block, 0) for block in using), 1) for name, using in callees.items()}
    return {name: chance for name, chance in odds.items() if chance}


def odds_of_blocks(successors: Mapping[int, Sequence[int]]) -> dict[int, float]:
    """Every way on is as likely as any other, and every loop is left. The first block is the entry."""
    order = _forwards(successors)
    positions = {block: position for position, block in enumerate(order)}
    odds = dict.fromkeys(order, 0.0) | {order[0]: 1.0}
    for position, block in enumerate(order):
        ahead = {following for following in successors[block] if positions.get(following, -1) > position}
        for following in ahead:
            odds[following] += odds[block] / len(ahead)
    return odds


def _forwards(successors: Mapping[int, Sequence[int]]) -> list[int]:
    """Reverse postorder."""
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
