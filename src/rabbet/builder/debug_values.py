"""The steps before and after those of a module's parts, which keep debug info out of their keys. See `debug/`."""

import math
from functools import partial

from rabbet.builder.model import CompiledModule, Hidden
from rabbet.builder.options import PartOptions
from rabbet.debug.messages import holding_messages, split_messages, with_real_lines
from rabbet.debug.objects import DWARF_HELPER, Origin, restore, restore_types
from rabbet.debug.stand_ins import BITCODE_HELPER, Piece, RealValues, hide, may_hide, types_module
from rabbet.inputs.sources import NamedModule
from rabbet.system.errors import RabbetError
from rabbet.tasks.flows import Flow, Promise
from rabbet.tasks.session import Session
from rabbet.tasks.task import Task


def hide_values(module: NamedModule, options: PartOptions, session: Session) -> Flow[Hidden | str]:
    """Or else why it keeps its real lines, which is empty where the user's flags leave no choice."""
    if not may_hide(module.bitcode, options.backend):
        return ""
    compiling = session.helper(*BITCODE_HELPER)
    session.helper(*DWARF_HELPER)  # No other work is ready for a second core yet.
    helper = yield from compiling
    hidden = yield from session.run(Task(partial(hide, module.bitcode, helper), "read", module.name, math.inf))
    return hidden if isinstance(hidden, str) else Hidden(hidden, helper, {})


def cut_types(name: str, hidden: Hidden, session: Session) -> Flow[Piece]:
    call = partial(_packed_types, hidden.module.types_seed, hidden.helper)
    return Piece.unpack((yield from session.cached_call(Task(call, "cut", name, math.inf))))


def run_with_stand_ins(
    key: bytes | None, task: Task[bytes], real: RealValues, tokens: bytes, session: Session
) -> Promise[bytes]:
    """Like `Session.cached`. An error names real lines, and warnings wait in the result for `give_messages`."""

    def reword_error() -> Flow[bytes]:
        try:
            return (yield from running)
        except RabbetError as error:
            error.args = (with_real_lines(str(error), [Origin(real, 0, tokens)]),)
            raise

    running = session.cached(key, task._replace(call=partial(holding_messages, task.call)))
    return running if running.is_settled else session.start(reword_error())


def give_messages(result: bytes, name: str, real: RealValues, tokens: bytes, session: Session) -> bytes:
    """Returns the rest of the result."""
    value, messages = split_messages(result)
    session.warn_once(name, (with_real_lines(message, [Origin(real, 0, tokens)]) for message in messages))
    return value


def restore_values(compiled: CompiledModule, session: Session) -> Flow[CompiledModule]:
    """Raises `Unrestorable`."""
    assert compiled.real
    helper = yield from session.helper(*DWARF_HELPER)
    parts, definitions = list[bytes](), b""
    for result, tokens in zip(compiled.parts, compiled.tokens, strict=True):
        code = give_messages(result, compiled.module.name, compiled.real, tokens, session)
        # The module gets its number later, in all its symbols at once.
        origin = Origin(compiled.real, 0, tokens, definitions)
        if compiled.real.shared and not parts:
            code, definitions = restore_types(code, origin, helper)
        else:
            code = restore(code, [origin], helper)
        parts.append(code)
    return compiled._replace(parts=parts, real=None, tokens=())


def _packed_types(seed: bytes, helper: bytes) -> bytes:
    return types_module(seed, helper).pack()
