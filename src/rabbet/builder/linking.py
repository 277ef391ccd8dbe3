"""The final link, by lld through clang's driver, which knows the system's start files and libraries."""

import itertools
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from rabbet import archives, elf
from rabbet.arguments import response_file
from rabbet.builder import lto, stand_ins
from rabbet.builder.options import LinkerFlag, Product, UniqueSections
from rabbet.builder.result import LARGE_BITCODE, Fallback, link_notice
from rabbet.cache.cached_pool import CachedPool
from rabbet.codegen.levels import Level
from rabbet.errors import HandOver, RabbetError, cannot, warn
from rabbet.files import without_percent_signs, write_file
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
    "duplicate symbol: _start": "a program with its own `_start` needs -nostartfiles",
    "duplicate symbol": "keep one definition, or make the others static or weak",
}


class Object(NamedTuple):
    name: str
    """The input that it came from."""
    code: bytes | bytearray
    module: int = 0
    """The same for the parts of one module."""
    bitcode: bytes = b""
    """That module's."""


LinkItem = Object | Input | LinkerFlag


class Joining(NamedTuple):
    """For the bitcode that lld chooses."""

    work: CachedPool
    compile: lto.Compile
    level: Level
    output: str
    fallbacks: list[Fallback]

    def fall_back(self, reason: str, arguments: Sequence[str]) -> None:
        """Note that lld has compiled whatever bitcode these arguments of its own bring in."""
        if size := lto.bitcode_size(arguments):
            self.fallbacks.append(Fallback(lto.JOINED, reason))
        if size >= LARGE_BITCODE:
            warn(link_notice(reason))


def link_program(
    items: Sequence[LinkItem], product: Product, joining: Joining, ordering: Callable[[], Sequence[LinkItem]]
) -> bytes:
    """`ordering` gives further flags, once all is compiled."""
    toolchain, wanted = joining.work.pool.toolchain, joining if any(map(_may_bring_bitcode, items)) else None
    if product is Product.OBJECT:
        linked = link_object(toolchain, items, UniqueSections())
        if wanted:
            named = (
                item.text if isinstance(item, LinkerFlag) else item.path
                for item in items
                if not isinstance(item, Object)
            )
            wanted.fall_back("the output is an object", list(filter(None, named)))
        return linked
    return stand_ins.with_original_names(_link_image(items, product, toolchain, wanted, ordering))


def link_image(items: Sequence[LinkItem], product: Product, toolchain: Toolchain) -> bytes:
    """Leaves any bitcode to lld, and promoted names as they are."""
    return _link_image(items, product, toolchain, None, tuple)


def link_object(toolchain: Toolchain, items: Sequence[LinkItem], unique: UniqueSections) -> bytes:
    from rabbet.builder.import_order import imports_in_order
    from rabbet.builder.relocatable_link import Joint

    if len(items) == 1 and isinstance(items[0], Object):
        return bytes(elf.with_relocatable_stack_maps(items[0].code))
    objects = {at: found for at, item in enumerate(items) if (found := _as_object(item, ~at))}
    joint = Joint([(each.module, each.code) for each in objects.values()], unique)
    prepared = {at: each._replace(code=code) for (at, each), code in zip(objects.items(), joint.inputs, strict=True)}
    modules = (list(parts) for _, parts in itertools.groupby(objects.values(), lambda each: each.module))
    imports = [name for parts in modules for name in imports_in_order(parts[0].bitcode, [p.code for p in parts])]
    link = partial(_link_relocatable, toolchain, imports)
    linked = _link([prepared.get(at, item) for at, item in enumerate(items)], link)
    return stand_ins.with_original_names(joint.finish(linked, has_other_inputs=len(objects) < len(items)))


def _as_object(item: LinkItem, module: int) -> Object | None:
    if not isinstance(item, Input):
        return item if isinstance(item, Object) else None
    content = item.content
    if item.path:
        with open(item.path, "rb") as file:
            content = file.read()
    return Object(item.name, content, module) if content.startswith(elf.MAGIC) and elf.is_object(content) else None


def _link(items: Sequence[LinkItem], run_linker: Callable[[list[str], str, dict[str, str]], ToolRun]) -> bytes:
    try:
        with tempfile.TemporaryDirectory(prefix="rabbet-") as made, without_percent_signs(made) as scratch:
            arguments, names = _lay_out(items, scratch)
            run = run_linker(arguments, scratch, names)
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
    items: Sequence[LinkItem],
    product: Product,
    toolchain: Toolchain,
    joining: Joining | None,
    ordering: Callable[[], Sequence[LinkItem]],
) -> bytes:
    chosen = [item.text for item in items if isinstance(item, LinkerFlag) and item.is_for_driver]
    kind = ["-shared"] if product is Product.SHARED_LIBRARY else [] if "-static" in chosen else ["-pie"]
    driver = [f"--ld-path={toolchain.tool('ld.lld')}", "-fuse-ld=lld", *kind, *chosen]

    items = [item for item in items if not (isinstance(item, LinkerFlag) and item.is_for_driver)]

    def run_linker(arguments: list[str], scratch: str, names: dict[str, str]) -> ToolRun:
        def last_flags() -> list[str]:
            return _lay_out(ordering(), scratch, len(items))[0]

        def attempt(*runtimes: str) -> ToolRun:
            spelled = (*arguments, "--push-state", "--as-needed", *runtimes, "--pop-state")
            command = [*driver, *(word for argument in spelled for word in _through_driver(argument))]
            return _run_driver(toolchain, command, last_flags, joining, scratch, names)

        if "-nostdlib" in chosen:
            return attempt()
        run = attempt(_CXX_RUNTIME, "-lm")
        return attempt("-lm") if f"unable to find library {_CXX_RUNTIME}" in run.messages else run

    return _link(items, run_linker)


def _run_driver(
    toolchain: Toolchain,
    command: list[str],
    last_flags: Callable[[], list[str]],
    joining: Joining | None,
    scratch: str,
    names: dict[str, str],
) -> ToolRun:
    printed, reason, arguments = os.path.join(scratch, _PRINTED), "", list[str]()
    if joining and (jobs := read_jobs(os.fsencode(toolchain.run("clang", ["-###", *command]).messages))[0]):
        arguments, _ = split_output(jobs[-1])
        try:
            native = lto.without_bitcode(arguments, scratch, joining.work, joining.compile, joining.level)
        except HandOver as handed_over:
            native, reason = None, _readable(str(handed_over), names)
        if native:
            run = toolchain.run_for_output("ld.lld", [*native.arguments, *last_flags()], printed)
            with open(printed, "rb") as file:
                said = native.finish(run._replace(output=file.read()), joining.output)
            write_file(printed, said.output)
            return run._replace(messages=said.messages)
    command = [*command, *(word for flag in last_flags() for word in _through_driver(flag))]
    run = toolchain.run_for_output("clang", command, printed)
    if joining and reason and not run.status:
        joining.fall_back(reason, arguments)
    return run


def _through_driver(argument: str) -> list[str]:
    if argument.startswith("-L") and argument != "-L":
        return [argument]  # So that it is searched ahead of the system's directories.
    if argument.startswith("@"):
        return [f"-Wl,{argument}"]  # On its own, the driver would read the response file itself.
    return ["-Xlinker", argument]


def _link_relocatable(
    toolchain: Toolchain, imports: Sequence[bytes], arguments: list[str], scratch: str, _: object
) -> ToolRun:
    # lld lists symbols in the order in which it meets them.
    write_file(
        first := os.path.join(scratch, "imports"), response_file(f"--undefined={os.fsdecode(n)}" for n in imports)
    )
    # The driver would add the host's emulation, and an object may be for any ELF target.
    linked = toolchain.run_for_output("ld.lld", ["-r", f"@{first}", *arguments], os.path.join(scratch, _PRINTED))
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
