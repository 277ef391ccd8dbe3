"""`-c`: joining the parts of modules into one object."""

import itertools
import os
from collections.abc import Sequence

from rabbet.cutter import promoted_names
from rabbet.linker.import_order import imports_in_order
from rabbet.linker.line import Item, LinkerFlag, LinkLine, Object
from rabbet.linker.object_merger import ObjectMerger, UniqueSections
from rabbet.linker.scratch import LinkScratch, link_scratch
from rabbet.system import elf
from rabbet.system.arguments import response_file
from rabbet.system.files import write_file
from rabbet.toolchain.tools import Toolchain, ToolRun


def link_object(line: LinkLine, unique: UniqueSections, toolchain: Toolchain) -> bytes:
    if len(line.items) == 1 and line.objects:
        return bytes(elf.with_relocatable_stack_maps(line.objects[0].code))
    # The user's own objects are modules too, with numbers that ours never have.
    objects = {at: found for at, item in enumerate(line.items) if (found := _as_object(item, module=-1 - at))}
    merger = ObjectMerger([(each.module, each.code) for each in objects.values()], unique)
    prepared = {at: each._replace(code=code) for (at, each), code in zip(objects.items(), merger.inputs, strict=True)}
    modules = (list(parts) for _, parts in itertools.groupby(objects.values(), lambda each: each.module))
    imports = [name for parts in modules for name in imports_in_order(parts[0].bitcode, [p.code for p in parts])]
    with link_scratch() as scratch:
        arguments = scratch.arguments_for(LinkLine(prepared.get(at, item) for at, item in enumerate(line.items)))
        linked = scratch.output_of(_link_relocatable(arguments, imports, scratch, toolchain))
    return promoted_names.with_original_names(merger.finish(linked, has_other_inputs=len(objects) < len(line.items)))


def _as_object(item: Item, module: int) -> Object | None:
    if isinstance(item, Object):
        return item
    if isinstance(item, LinkerFlag):
        return None
    content = item.content
    if item.path:
        with open(item.path, "rb") as file:
            content = file.read()
    return Object(item.name, content, module) if content.startswith(elf.MAGIC) and elf.is_object(content) else None


def _link_relocatable(
    arguments: list[str], imports: Sequence[bytes], scratch: LinkScratch, toolchain: Toolchain
) -> ToolRun:
    # lld lists symbols in the order in which it meets them.
    first = os.path.join(scratch.directory, "imports")
    write_file(first, response_file(f"--undefined={os.fsdecode(name)}" for name in imports))
    # The driver would add the host's emulation, and an object may be for any ELF target.
    linked = toolchain.run_for_output("ld.lld", ["-r", f"@{first}", *arguments], scratch.printed)
    if linked.status or not linked.output:
        return linked
    localize = ["--wildcard", f"--localize-symbol={promoted_names.SUFFIX_WILDCARD}", "-", "-"]
    localized = toolchain.run("llvm-objcopy", localize, linked.output)
    return localized._replace(messages=linked.messages + localized.messages)
