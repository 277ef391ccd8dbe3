"""Changes to IR text that llvmlite has no call for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_NUMBERED = re.compile(r'@"#(\d+)"')
_FUNCTION = re.compile(r'(?m)^(?:declare|define) [^@\n]*@(?:"([^"\n]*)"|([^\s("]+))\(')
_EXPORTED = re.compile(r"(?m)^define (?!internal|private|linkonce|weak|available_externally)(.*) \{\n((?:.*\n)*?)\}\n")
_TYPE = re.compile(r'(?m)^%"([^"\n]*)" = type .*\n')
# Strings are matched too, so that they are passed over.
_LOCAL_NAME = re.compile(r'(?m) c"[^"]*"|%"([^"\n]*)"|^"([^"\n]*)":$|^([^\s"]+):$')
# LLVM inlines about 55 instructions, but does not count those that a constant argument leaves dead.
_MOST_LINES_TO_INLINE = 1000


class Renumbered(NamedTuple):
    """IR text, and for each of its numbered symbols, the number that it has in the unit."""

    text: str
    numbers: dict[int, int]

    def spelled(self) -> str:
        return _NUMBERED.sub(lambda found: f'@"#{self.numbers[int(found[1])]}"', self.text)


def numbers_in(text: str) -> list[int]:
    return list(dict.fromkeys(map(int, _NUMBERED.findall(text))))


def functions_in(optimized: str) -> list[str]:
    """Declared or defined, by their names in the text."""
    return [quoted or plain for quoted, plain in _FUNCTION.findall(optimized)]


def for_inlining(optimized: str) -> str:
    """The module as a caller gets it: its small functions are `available_externally`, and the others declared.

    Empty if none is small.
    """
    forces, offered = "alwaysinline" in optimized, []

    def offer(found: re.Match[str]) -> str:
        if not forces and found[2].count("\n") > _MOST_LINES_TO_INLINE:
            return f"declare {re.split(' personality | !', found[1])[0]}\n"
        offered.append(found)
        return f"define available_externally {found[1]} {{\n{found[2]}}}\n"

    text = _EXPORTED.sub(offer, optimized)
    return text if offered else ""


def without_local_names(modules: Sequence[Renumbered]) -> bytes:
    """The same modules, in a form that does not depend on what Numba has compiled before. Null bytes part them."""
    return "\0".join(_with_numbered_locals(module.spelled()) for module in modules).encode()


def _with_numbered_locals(text: str) -> str:
    numbers: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        if found.lastindex is None:
            return found[0]
        name = f"v{numbers.setdefault(found[found.lastindex], len(numbers))}"
        return f"%{name}" if found.lastindex == 1 else f"{name}:"

    # Each module lists all named types of the process. Only those that it uses are kept.
    types, used = {found[1]: found[0] for found in _TYPE.finditer(text)}, []
    head, gap, body = _LOCAL_NAME.sub(numbered, _TYPE.sub("", text) if types else text).partition("\n\n")
    while wanted := sorted(types.keys() & numbers.keys(), key=numbers.__getitem__):
        used += [_LOCAL_NAME.sub(numbered, types.pop(name)) for name in wanted]
    return "".join([head, gap, *used, body])
