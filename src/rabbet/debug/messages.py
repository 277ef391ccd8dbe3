"""The back end's messages about a part with stand-ins.

They name a stand-in where the user expects a line. The real one may differ by the time that the result is found in the
cache, so a part's warnings travel within its result, and are worded only when they are given.
"""

import json
import re
import warnings
from collections.abc import Callable, Sequence

from rabbet.debug.objects import Origin
from rabbet.debug.stand_ins import FIRST_STAND_IN, number_at, stand_in_count
from rabbet.system.errors import RabbetWarning

# As in `a.c:16777219:3`, `a.c(16777219,3)`, and the verifier's `line: 16777219`.
_LINE = re.compile(r"(?:(?<=[:(])|(?<=[lL]ine: ))\d{8}\b")
_SIZE_BYTES = 4


def holding_messages(call: Callable[..., bytes], *arguments: object, **keywords: object) -> bytes:
    """The call's result, followed by its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RabbetWarning)
        value = call(*arguments, **keywords)
    messages = json.dumps([str(each.message) for each in caught if each.category is RabbetWarning]).encode()
    return value + messages + len(messages).to_bytes(_SIZE_BYTES)


def split_messages(result: bytes) -> tuple[bytes, list[str]]:
    start = len(result) - _SIZE_BYTES - int.from_bytes(result[-_SIZE_BYTES:])
    return result[:start], json.loads(result[start:-_SIZE_BYTES])


def with_real_lines(message: str, origins: Sequence[Origin]) -> str:
    def real_line(found: re.Match[str]) -> str:
        index = int(found[0]) - FIRST_STAND_IN
        for origin in origins:
            if 0 <= index < stand_in_count(origin.tokens):
                return str(origin.real.line_of(number_at(origin.tokens, index)))
            index -= stand_in_count(origin.tokens)
        return found[0]

    return _LINE.sub(real_line, message)
