"""The final link, by lld through clang's driver, which knows the system's start files and libraries."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet import archives, elf
from rabbet.builder import lto, stand_ins
from rabbet.builder.options import LinkerFlag, Product
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import RabbetError, cannot, warn
from rabbet.inputs.sources import Format, Input
from rabbet.toolchain.jobs import read_jobs, split_output
from rabbet.toolchain.tools import Toolchain, ToolRun, as_operand

_PRINTED = "printed"
_CXX_RUNTIME = "-lstdc++"
_NOISE = r"(?m)^(clang.*: error: linker command failed|ld\.lld: error: too many errors).*\n?"
# IR text that names no source file has a stand-in, which would only confuse.
_NAMELESS_SOURCE = r"(>>> (?:referenced by|defined at) )module\n>>> +"
_CURES = {
    "undefined symbol": "add the file or the library (-l) that defines it",
    "duplicate symbol": "keep one definition, or make the others static or weak",
}


class Object(NamedTuple):
    name: str
    """The input that it came from."""
    code: bytes | bytearray


LinkItem = Object | Input | LinkerFlag


class Joining(NamedTuple):
    """For the bitcode that lld chooses."""

    work: CachedPool
    compile: lto.Compile


def link_program(
    items: Sequence[LinkItem], product: Product, joining: Joining, ordering: Callable[[], Sequence[LinkItem]]
) -> bytes:
    """`ordering` gives further flags, once all is compiled."""
    toolchain = joining.work.pool.toolchain
    if product is Product.OBJECT:
        return link_object(toolchain, items)
    link = partial(_link_image, toolchain, product, joining if any(map(_may_bring_bitcode, items)) else None, ordering)
    return stand_ins.with_original_names(_link(items, link))


def link_image(items: Sequence[LinkItem], product: Product, toolchain: Toolchain) -> bytes:
    """Leaves any bitcode to lld, and promoted names as they are."""
    return _link(items, partial(_link_image, toolchain, product, None, tuple))


def link_object(toolchain: Toolchain, items: Sequence[LinkItem]) -> bytes:
    return stand_ins.with_original_names(_link(items, partial(_link_relocatable, toolchain)))


def _link(items: Sequence[LinkItem], run_linker: Callable[[list[str], str], ToolRun]) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
            arguments, names = _lay_out(items, scratch)
            run = run_linker(arguments, scratch)
            with open(os.path.join(scratch, _PRINTED), errors="replace") as file:
                report = file.read()
    except OSError as error:
        raise cannot("write objects to the temporary directory (set TMPDIR to use another)", error) from None
    if report:
        print(report, end="")  # The user asked for it, with a flag such as `-Wl,--print-map`.
    messages = _readable(run.messages, names)
    if run.status:
        cures = [cure for symptom, cure in _CURES.items() if symptom in messages]
        raise RabbetError("\n".join([messages or f"the linker ended with status {run.status}", *cures]))
    if not run.output:
        raise RabbetError("the linker wrote no output; remove flags such as -o or --version from -Wl")
    if messages:
        warn(messages)
    return run.output


def _lay_out(items: Sequence[LinkItem], scratch: str, first: int = 0) -> tuple[list[str], dict[str, str]]:
    """lld's arguments, and the inputs that its scratch files stand for."""
    arguments, names = [], {}
    for position, item in enumerate(items, first):
        if isinstance(item, LinkerFlag):
            arguments.append(item.text)
        elif isinstance(item, Input) and item.path:
            arguments.append(as_operand(item.path))
        else:
            path = os.path.join(scratch, f"{position}.o")
            with open(path, "wb") as file:
                file.write(elf.with_relocatable_stack_maps(item.code) if isinstance(item, Object) else item.content)
            arguments.append(path)
            names[path] = item.name
    return arguments, names


def _may_bring_bitcode(item: LinkItem) -> bool:
    """Asking lld costs a further link. Bitcode that this misses, lld compiles itself."""
    if isinstance(item, LinkerFlag):
        return item.text.startswith("-L")
    if isinstance(item, Input) and item.format is Format.BITCODE:
        return True
    return isinstance(item, Input) and (
        archives.is_archive(item.path) if item.path else item.content.startswith(archives.MAGIC)
    )


def _link_image(
    toolchain: Toolchain,
    product: Product,
    joining: Joining | None,
    ordering: Callable[[], Sequence[LinkItem]],
    arguments: list[str],
    scratch: str,
) -> ToolRun:
    printed = os.path.join(scratch, _PRINTED)

    def last_flags() -> list[str]:
        return _lay_out(ordering(), scratch, len(arguments))[0]

    def attempt(*runtimes: str) -> ToolRun:
        command = [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld"]
        command.append("-shared" if product is Product.SHARED_LIBRARY else "-pie")
        for argument in (*arguments, "--push-state", "--as-needed", *runtimes, "--pop-state"):
            command += _through_driver(argument)
        if joining:
            jobs, _ = read_jobs(os.fsencode(toolchain.run("clang", ["-###", *command]).messages))
            if jobs and (native := lto.without_bitcode(split_output(jobs[-1])[0], scratch, *joining)):
                run = toolchain.run_for_output("ld.lld", [*native.arguments, *last_flags()], printed)
                return run._replace(messages=lto.in_users_terms(run.messages, scratch))
        command += [word for flag in last_flags() for word in _through_driver(flag)]
        return toolchain.run_for_output("clang", command, printed)

    run = attempt(_CXX_RUNTIME, "-lm")
    return attempt("-lm") if f"unable to find library {_CXX_RUNTIME}" in run.messages else run


def _through_driver(argument: str) -> list[str]:
    if argument.startswith("-L") and argument != "-L":
        return [argument]  # So that it is searched ahead of the system's directories.
    if argument.startswith("@"):
        return [f"-Wl,{argument}"]  # On its own, the driver would read the response file itself.
    return ["-Xlinker", argument]


def _link_relocatable(toolchain: Toolchain, arguments: list[str], scratch: str) -> ToolRun:
    # The driver would add the host's emulation, and an object may be for any ELF target.
    linked = toolchain.run_for_output("ld.lld", ["-r", *arguments], os.path.join(scratch, _PRINTED))
    if linked.status or not linked.output:
        return linked
    localize = ["--wildcard", f"--localize-symbol={stand_ins.SUFFIX_WILDCARD}", "-", "-"]
    localized = toolchain.run("llvm-objcopy", localize, linked.output)
    return localized._replace(messages=linked.messages + localized.messages)


def _readable(messages: str, names: dict[str, str]) -> str:
    """The linker's messages in the user's terms, as one report."""
    for path, name in names.items():
        messages = messages.replace(path, name)
    messages = re.sub(_NOISE, "", re.sub(stand_ins.SUFFIX_PATTERN, "", messages))
    messages = re.sub(_NAMELESS_SOURCE, r"\1", messages)
    return re.sub(r"(?m)^ld\.lld: (error|warning): ", "", messages).strip()
