"""Adding counters to a part's assembly text, after all code generation, so that they count the very blocks that run.

The architecture inserts the instructions. The part also gets a schema, which says what each counter means.
`layout/profile/counters.py` reads it.
"""

import json
import zlib
from collections.abc import Container, Sequence

from rabbet.arch.interface import Profiling
from rabbet.arch.machine_blocks import COUNTER_BYTES, COUNTERS_LABEL, CountedPart, Step
from rabbet.layout.address_map import MappedFunction, plain_name
from rabbet.layout.emit.listings import read_listings
from rabbet.layout.profile.counts import FunctionCounts
from rabbet.system.errors import ModuleError


def add_counters(
    assembly: str, functions: Sequence[MappedFunction], left_alone: Container[str], profiling: Profiling
) -> str:
    """`functions` is the address map of the same code, from its object. `left_alone` has symbols not to count."""
    part, schemas = CountedPart(assembly.split("\n")), []
    for listing, function in zip(read_listings(part.lines), functions, strict=True):
        if [block.id for block in listing.blocks] != [block.id for block in function.blocks]:
            raise ModuleError(f"internal error (two listings of '{function.name}' differ); please report it")
        steps = None if function.symbol in left_alone else profiling.add_counters(part, listing, function.blocks)
        for call in (step for of_block in steps or () for step in of_block if step[0] == Step.CALL):
            call[1] = plain_name(call[1])
        name, fingerprint, blocks, *_ = FunctionCounts.empty(function)
        schemas.append({"name": name, "fingerprint": fingerprint, "blocks": blocks, "steps": steps})
    schema = zlib.compress(json.dumps({"counters": part.counters, "functions": schemas}).encode())
    schema = len(schema).to_bytes(8, "little") + schema + bytes(-len(schema) % 8)
    words = (f".quad {int.from_bytes(schema[at : at + 8], 'little')}" for at in range(0, len(schema), 8))
    # The linker joins both sections in the same order, so each schema's counters follow those of the one before.
    zeros = f"{COUNTERS_LABEL}: .zero {COUNTER_BYTES * part.counters}"
    tables = ['.section rabbet_counters,"awR",@nobits', ".p2align 3", zeros]
    tables += ['.section rabbet_schemas,"aR",@progbits', ".p2align 3", *words]
    return "\n".join([*part.lines, *part.tables, *tables, ""])
