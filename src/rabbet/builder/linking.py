"""The final link, by lld through clang's driver, which knows the system's start files and libraries."""

import os
import re
import tempfile
from collections.abc import Sequence
from typing import NamedTuple

from rabbet.builder import stand_ins
from rabbet.builder.options import LinkerFlag, Product
from rabbet.errors import RabbetError, cannot, warn
from rabbet.inputs.sources import Input
from rabbet.toolchain.tools import Toolchain, ToolRun, as_operand

_CXX_RUNTIME = "-lstdc++"
_NOISE = r"(?m)^(clang.*: error: linker command failed|ld\.lld: error: too many errors).*\n?"
_CURES = {
    "undefined symbol": "add the file or the library (-l) that defines it",
    "duplicate symbol": "keep one definition, or make the others static or weak",
}


class Object(NamedTuple):
    name: str
    """The input that it came from."""
    code: bytes | bytearray


def link_program(toolchain: Toolchain, items: Sequence[Object | Input | LinkerFlag], product: Product) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
            arguments, names = _lay_out(items, scratch)
            link = _link_object if product is Product.OBJECT else _link_image
            run = link(toolchain, arguments, product)
    except OSError as error:
        raise cannot(
            f"write objects under '{tempfile.gettempdir()}' (set TMPDIR to use another place)", error
        ) from None
    messages = _readable(run.messages, names)
    if run.status:
        cures = [cure for symptom, cure in _CURES.items() if symptom in messages]
        raise RabbetError("\n".join([messages or f"the linker ended with status {run.status}", *cures]))
    if messages:
        warn(messages)
    return stand_ins.with_original_names(run.output)


def _lay_out(items: Sequence[Object | Input | LinkerFlag], scratch: str) -> tuple[list[str], dict[str, str]]:
    """The linker's arguments, and the inputs that its scratch files stand for."""
    arguments, names = [], {}
    for position, item in enumerate(items):
        if isinstance(item, LinkerFlag):
            arguments.append(item.text)
        elif isinstance(item, Input) and item.path:
            # Given to the driver by name, a file would be told by its suffix.
            arguments += ["-Xlinker", as_operand(item.path)]
        else:
            path = os.path.join(scratch, f"{position}.o")
            with open(path, "wb") as file:
                file.write(item.code if isinstance(item, Object) else item.content)
            arguments += ["-Xlinker", path]
            names[path] = item.name
    return arguments, names


def _link_image(toolchain: Toolchain, arguments: list[str], product: Product) -> ToolRun:
    # Writing to standard output keeps the output's name out of its bytes.
    command = [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld", "-o", "-"]
    command += ["-shared" if product is Product.SHARED_LIBRARY else "-pie", *arguments]

    def attempt(*runtimes: str) -> ToolRun:
        return toolchain.run("clang", [*command, "-Wl,--push-state,--as-needed", *runtimes, "-Wl,--pop-state"])

    run = attempt(_CXX_RUNTIME, "-lm")
    return attempt("-lm") if f"unable to find library {_CXX_RUNTIME}" in run.messages else run


def _link_object(toolchain: Toolchain, arguments: list[str], _: Product) -> ToolRun:
    # The driver would add the host's emulation, and an object may be for any ELF target.
    plain = [
        word
        for argument in arguments
        if argument != "-Xlinker"
        for word in (argument.split(",")[1:] if argument.startswith("-Wl,") else [argument])
    ]
    linked = toolchain.run("ld.lld", ["-r", "-o", "-", *plain])
    if linked.status:
        return linked
    localize = ["--wildcard", f"--localize-symbol={stand_ins.SUFFIX_WILDCARD}", "-", "-"]
    localized = toolchain.run("llvm-objcopy", localize, linked.output)
    return localized._replace(messages=linked.messages + localized.messages)


def _readable(messages: str, names: dict[str, str]) -> str:
    """The linker's messages in the user's terms, as one report."""
    for path, name in names.items():
        messages = messages.replace(path, name)
    messages = re.sub(_NOISE, "", re.sub(stand_ins.SUFFIX_PATTERN, "", messages))
    return re.sub(r"(?m)^ld\.lld: (error|warning): ", "", messages).strip()
