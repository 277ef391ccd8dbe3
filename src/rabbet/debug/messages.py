"""The back end's messages about a part with stand-ins, which name one where the user expects a line."""

import os
import re
from collections.abc import Sequence

from rabbet.debug.objects import Origin
from rabbet.debug.stand_ins import FIRST_STAND_IN, number_at, stand_in_count

# As in `a.c:16777219:3`, `a.c(16777219,3)`, and the verifier's `line: 16777219`.
_LINE = re.compile(r"(?:(?<=[:(])|(?<=[lL]ine: ))\d{8}\b")


def with_real_lines(message: str, origins: Sequence[Origin]) -> str:
    def real_line(found: re.Match[str]) -> str:
        index = int(found[0]) - FIRST_STAND_IN
        for origin in origins:
            if 0 <= index < stand_in_count(origin.tokens):
                return str(origin.real.line_of(number_at(origin.tokens, index)))
            index -= stand_in_count(origin.tokens)
        return found[0]

    for stand_in, real in (origin.real.root for origin in origins if origin.real.root.real):
        message = message.replace(stand_in.decode(), os.fsdecode(real))
    return _LINE.sub(real_line, message)
