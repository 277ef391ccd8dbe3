"""The steps before and after those of the parts, which keep debug info out of their keys. See `debug/`."""

import math
from collections.abc import Mapping
from functools import partial

from rabbet.builder.listing import Listing
from rabbet.builder.model import Hidden
from rabbet.builder.options import PartOptions
from rabbet.debug.line_arguments import normalize_with_arguments
from rabbet.debug.objects import DWARF_HELPER, Origin, restore, restore_types
from rabbet.debug.stand_ins import BITCODE_HELPER, Normalized, hide, may_hide, types_module
from rabbet.inputs.sources import NamedModule
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


def bitcode_helper(session: Session) -> Promise[bytes]:
    compiling = session.helper(*BITCODE_HELPER)
    session.helper(*DWARF_HELPER)  # No other work is ready for a second core yet.
    return compiling


def hide_values(module: NamedModule, options: PartOptions, session: Session) -> Flow[Hidden | str]:
    """Or else why it keeps its real lines, which is empty where the user's flags leave no choice."""
    if not may_hide(module.bitcode, options.backend):
        return ""
    helper = yield from bitcode_helper(session)
    hidden = yield from session.run(Task(partial(hide, module.bitcode, helper), "read", module.name, math.inf))
    return hidden if isinstance(hidden, str) else Hidden(hidden, helper)


def with_stand_ins(helper: bytes, held_lines: Mapping[int, int], cutout: bytes, is_snippet: bool) -> bytes:
    """For `split_tokens`. This and `cut_types` run in a worker."""
    # A snippet's stand-ins move when a part imports it, and one in a constant would stay behind.
    return normalize_with_arguments(cutout, helper, {} if is_snippet else held_lines).pack()


def cut_types(helper: bytes, seed: bytes) -> bytes:
    return types_module(seed, helper).pack()


def split_tokens(packed: bytes) -> tuple[bytes, bytes]:
    return Normalized.unpack(packed)


def restore_values(listing: Listing, session: Session) -> Flow[Listing]:
    """The same objects, with real lines and types. Those that define types must come first. Raises `Unrestorable`."""
    if not any(listing.reals):
        return listing
    helper = yield from session.helper(*DWARF_HELPER)
    reals = {number: real for number, real in enumerate(listing.reals) if real}
    restored, definitions = [], dict[int, bytes]()
    for each in listing.objects:
        origins = [
            Origin(reals[number], number, tokens, definitions.get(number, b"")) for number, tokens in each.tokens
        ]
        if each.defines_types:
            code, definitions[origins[0].number] = restore_types(each.code, origins[0], helper)
        else:
            code = restore(each.code, origins, helper) if origins else each.code
        restored.append(each._replace(code=code, tokens=()))
    return listing._replace(objects=restored, reals=())
