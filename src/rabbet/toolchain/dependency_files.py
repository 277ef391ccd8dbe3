"""`-MD` and its kin, for a source that clang reads once for each side."""

import os
import re
from collections.abc import Sequence

DEPENDENCY_FLAGS = re.compile(r"-M(M?D|P|[FTQ].*)")


def flags_for_host(flags: Sequence[str], output: str) -> list[str]:
    """Only that side writes the file. Clang would take its name, and the rule's target, from its own output."""
    if not flags:
        return []
    has_file, has_target = (any(word.startswith(each) for word in flags) for each in ("-MF", ("-MT", "-MQ")))
    file = [] if has_file else ["-MF", os.path.splitext(output)[0] + ".d"]
    return [*flags, *file, *([] if has_target else ["-MQ", output])]
