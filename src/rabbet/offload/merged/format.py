"""The merged module's format, which docs/offload.md describes. This runs in a worker.

LLVM's linker would replace a device's inline function with the host's, merge types that only look alike, and reorder
the rest. So each device's names get a prefix, and the printed modules are put one after another.
"""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from rabbet.inputs.sources import MERGED_MARK
from rabbet.llvm.context import Context
from rabbet.llvm.hacks.printed_ir import LABEL, Statement, Token, nodes_named_in, quoted, renamed, statements_of
from rabbet.llvm.module import Module
from rabbet.llvm.values import Kind
from rabbet.system.errors import ModuleError

VERSION = 1

_SIDES = "rabbet.offload.sides"
_RESERVED = re.compile(r'"?rabbet\.(?:host|device\.(\d+))[.#]')
_UNITS, _DEBUG_VERSION = "llvm.dbg.cu", '!{i32 2, !"Debug Info Version", i32 3}'


class Side(NamedTuple):
    """A side's module-level properties. A module has only one of each, so the merged one keeps them in metadata."""

    triple: str
    data_layout: str
    source_filename: str
    assembly: str
    intrinsics: dict[int, str]
    """The intrinsics it declares, by their places among its functions. They take no prefix, so sides share them."""


def prefix_of(side: int) -> str:
    """Side 0 is the host, whose prefix is for its named metadata alone."""
    return f"rabbet.device.{side}" if side else "rabbet.host"


def side_of(name: str) -> int:
    """The side that a symbol of the merged module belongs to."""
    found = _RESERVED.match(name)
    return int(found[1] or 0) if found else 0


def encode(modules: Sequence[Module]) -> bytes:
    """The bitcode of the merged module. The host comes first."""
    lines = _header(_describe(modules[0]))
    declared: set[str] = set()
    units: list[str] = []
    descriptions = []
    next_number = 0
    for side, module in enumerate(modules):
        described, statements = _describe(module), statements_of(module.to_text())
        intrinsics = set(described.intrinsics.values())
        prefixer = _Prefixer(side, statements, intrinsics, next_number)
        for (sigil, name), text in statements:
            if not sigil or (sigil == "@" and name in declared):
                continue
            lines.append(prefixer.rewrite(text, is_named_metadata=sigil == "!" and not name.isdigit()))
            if (sigil, name) == ("!", _UNITS):
                units += nodes_named_in(lines[-1])
        declared |= intrinsics
        next_number += 1 + max((int(s.subject.name) for s in statements if s.subject.name.isdigit()), default=0)
        descriptions.append(_as_metadata(described))
    lines.append(f"@{MERGED_MARK} = constant i32 {VERSION}")
    numbers = range(next_number, next_number + len(modules))
    lines += [f"!{number} = {description}" for number, description in zip(numbers, descriptions, strict=True)]
    lines.append(f"!{_SIDES} = {_tuple([f'!{number}' for number in numbers])}")
    # The verifier wants every unit listed here, and the reader drops debug info that has no version.
    lines.append(f"!{_UNITS} = {_tuple([f'!{unit}' for unit in units])}" if units else "")
    lines += [f"!llvm.module.flags = !{{!{numbers.stop}}}", f"!{numbers.stop} = {_DEBUG_VERSION}"]
    with Context() as context:
        return _parse(context, lines, "the modules cannot be merged").to_bitcode()


def decode(merged: Module) -> list[bytes]:
    """The bitcode of each side."""
    sides, statements = sides_of(merged), statements_of(merged.to_text())
    nodes = {name: text for (sigil, name), text in statements if sigil == "!" and name.isdigit()}
    groups = [text for (sigil, _), text in statements if sigil == "#"]
    shared = {name for side in sides for name in side.intrinsics.values()}
    declarations = {name: text for (sigil, name), text in statements if sigil == "@" and name in shared}
    bitcodes = []
    for side, described in enumerate(sides):
        own = [each for each in statements if _belongs(each.subject, side) and each.subject.name not in declarations]
        functions = [each.text for each in own if each.is_function]
        for place, name in described.intrinsics.items():
            functions.insert(place, declarations.get(name, ""))
        lines = [*(each.text for each in own if not each.is_function), *functions]
        lines += _nodes_for(lines, nodes)
        text = renamed("\n".join(lines), partial(_without_prefix, side))
        with Context() as context:
            lines = [*_header(described), text, *groups]
            bitcodes.append(_parse(context, lines, "the merged module is damaged").to_bitcode())
    return bitcodes


def sides_of(merged: Module) -> list[Side]:
    mark = merged.variable(MERGED_MARK)
    if not mark or mark.is_declaration:
        raise ModuleError("this is not a merged module; make one with `rabbet offload merge HOST DEVICE...`")
    if mark.initializer.kind != Kind.INTEGER:
        raise ModuleError("the merged module is damaged: it has no version; merge it again")
    if (version := mark.initializer.integer) != VERSION:
        raise ModuleError(f"this merged module is of version {version}, and this Rabbet reads {VERSION}; upgrade it")
    sides = []
    for node in merged.named_metadata(_SIDES):
        fields = [member.string for member in node.members()]
        if len(fields) != len(Side._fields) or not re.fullmatch(r"(\d+ \S+\n)*", fields[-1]):
            raise ModuleError(f"the merged module is damaged: !{_SIDES} is malformed; merge it again")
        intrinsics = {int(place): name for place, name in map(str.split, fields[-1].splitlines())}
        sides.append(Side(fields[0], fields[1], fields[2], fields[3], intrinsics))
    if len(sides) < 2 or any(side_of(symbol.name) >= len(sides) for symbol in merged.globals()):
        raise ModuleError(f"the merged module is damaged: !{_SIDES} lacks a side; merge it again")
    return sides


class _Prefixer:
    """Moves one side's names and numbers out of the others' way."""

    def __init__(self, side: int, statements: Sequence[Statement], intrinsics: Collection[str], first: int) -> None:
        self._side, self._intrinsics, self._first = side, intrinsics, first
        self._types = {name.strip('"') for (sigil, name), _ in statements if sigil == "%"}
        if clash := next((name for (_, name), _ in statements if _RESERVED.match(name)), None):
            raise ModuleError(f"the name {clash} is reserved for merged modules; rename it")
        if side and any(name.isdigit() for name in self._types):
            raise ModuleError("a device has a structure type with no name, which cannot be merged; do not strip it")

    def rewrite(self, text: str, *, is_named_metadata: bool) -> str:
        text = renamed(text, self._rename)
        return f"!{prefix_of(self._side)}.{text[1:]}" if is_named_metadata else text

    def _rename(self, token: Token) -> str:
        sigil, name = token
        if sigil in ("!", "#"):
            return str(self._first + int(name)) if name.isdigit() else name
        # A local that is named like a type cannot be told from it, and so is renamed with it.
        is_local = sigil in ("%", LABEL) and name.strip('"') not in self._types
        if not self._side or is_local or (sigil == "@" and name in self._intrinsics):
            return name
        return '"' + prefix_of(self._side) + ("#" if name.isdigit() else ".") + name.strip('"') + '"'


def _without_prefix(side: int, token: Token) -> str:
    sigil, name = token
    found = _RESERVED.match(name)
    if side and sigil == "@" and not found and not name.startswith("llvm."):
        raise ModuleError(f"the merged module is damaged: device {side} refers to the host's @{name}; merge it again")
    if not found or int(found[1] or 0) != side or (sigil == "!" and name.startswith('"')):
        return name
    rest = name[found.end() :].rstrip('"')
    return rest if found[0].endswith("#") or sigil == "!" else f'"{rest}"'


def _belongs(subject: Token, side: int) -> bool:
    """Whether the statement that defines this name is one of that side's own."""
    sigil, name = subject
    if sigil == "!":
        return name.startswith(f"{prefix_of(side)}.")
    return sigil not in ("", "#") and name != MERGED_MARK and side_of(name) == side


def _nodes_for(lines: Sequence[str], nodes: dict[str, str]) -> list[str]:
    """The metadata nodes that these lines refer to, at any depth. Other nodes may name symbols of other sides."""
    found: dict[str, str] = {}
    pending = nodes_named_in("\n".join(lines))
    while pending:
        if (number := pending.pop()) not in found:
            found[number] = nodes[number]
            pending += nodes_named_in(nodes[number])
    return list(found.values())


def _describe(module: Module) -> Side:
    names = enumerate(function.name for function in module.functions())
    intrinsics = {place: name for place, name in names if re.fullmatch(r"llvm\.[\w.]+", name, re.ASCII)}
    return Side(module.triple, module.data_layout, module.source_filename, module.assembly, intrinsics)


def _header(side: Side) -> list[str]:
    return [
        f"source_filename = {quoted(side.source_filename)}",
        f"target datalayout = {quoted(side.data_layout)}",
        f"target triple = {quoted(side.triple)}",
        f"module asm {quoted(side.assembly)}",
    ]


def _as_metadata(side: Side) -> str:
    intrinsics = "".join(f"{place} {name}\n" for place, name in side.intrinsics.items())
    return _tuple([f"!{quoted(field)}" for field in (*side[:-1], intrinsics)])


def _tuple(members: Sequence[str]) -> str:
    return "!{" + ", ".join(members) + "}"


def _parse(context: Context, lines: Sequence[str], failure: str) -> Module:
    try:
        module = context.read_text("\n".join(lines).encode("utf-8", "surrogateescape"))
    except ModuleError as error:
        raise ModuleError(f"{failure}: {error}") from None
    if problems := module.problems():
        raise ModuleError(f"{failure}: {problems.splitlines()[0]}")
    return module
