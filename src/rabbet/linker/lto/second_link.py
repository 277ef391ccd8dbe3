"""The second half of LTO: lld links again, with our objects in the place of the bitcode.

It is given a list of the very files that it chose the first time. A second free choice could differ: an archive's
member stays in the program, constructors and all, even if the optimizer has since deleted the call that brought it in.
"""

import os
import re
from collections.abc import Sequence

from rabbet.cutter import promoted_names
from rabbet.linker.lto.choosing import ChosenBitcode
from rabbet.linker.lto.options import Effect, LldOptions, Option
from rabbet.linker.lto.precedence import patch_objects
from rabbet.linker.lto.resolution import Loaded, Resolution
from rabbet.system import elf
from rabbet.system.files import is_plain_file, write_file
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import ToolRun


class SecondLink:
    """A link of native objects alone that is equivalent to the first. Raises HandOver if there is none."""

    def __init__(self, chosen: ChosenBitcode, compiled: Sequence[bytes | bytearray]) -> None:
        resolution = chosen.resolution
        self.arguments = resolution.in_response_file(_arguments(chosen, compiled))
        """For lld, without an output."""
        self._options, self._scratch = resolution.options, resolution.scratch
        self._opened, self._reports = resolution.opened, resolution.reports()

    def finish(self, run: ToolRun, output: str) -> ToolRun:
        """Write the reports that go into files, and give what both links have said. All are in the user's terms."""
        if not run.status:
            for path in self._options.values("dependency-file")[-1:]:
                # lld's own would name our scratch files, and none of the bitcode.
                write_file(path, make_rule(output, list(self._opened)))
            for path in filter(is_plain_file, self._options.values("Map", "print-gc-sections", "print-symbol-order")):
                with open(path, "rb") as report:
                    write_file(path, self._in_users_terms(report.read()))
        second = os.fsdecode(self._in_users_terms(os.fsencode(run.messages)))
        said = (
            text.strip() for both in (self._reports.messages, second) for text in re.split(r"\n(?=ld\.lld: )", both)
        )
        messages = "\n".join(filter(None, dict.fromkeys(said)))
        return ToolRun(run.status, self._reports.output + self._in_users_terms(run.output), messages)

    def _in_users_terms(self, report: bytes) -> bytes:
        scratch = re.escape(os.fsencode(self._scratch))
        return promoted_names.without_suffixes(re.sub(rb"%s/file-\d+[/-]|\./\./" % scratch, b"", report))


def _arguments(chosen: ChosenBitcode, compiled: Sequence[bytes | bytearray]) -> list[str]:
    resolution, options = chosen.resolution, chosen.resolution.options
    undefined = {name for code in compiled for name, is_defined in Relocatable(code).global_names() if not is_defined}
    resolution.check_late_members(undefined.difference(*(table.names_in_ir() for table in chosen.symbols)))
    tables = iter(chosen.symbols)
    prevailing = [{name.encode("utf-8", "surrogateescape") for name in each.prevailing} for each in chosen.verdicts]
    # The compiled code comes from no archive, so `--exclude-libs` would not know it.
    excluded = (names for file, names in zip(chosen.files, prevailing, strict=True) if _is_excluded(file, options))
    codes, compiled = patch_objects(
        [next(tables) if item.is_bitcode else item.content for item in resolution.loaded],
        compiled,
        set().union(*prevailing),
        set[bytes]().union(*excluded),
    )
    native = (item for item in resolution.loaded if not item.is_bitcode)
    patched = [item._replace(content=code) for item, code in zip(native, codes, strict=True)]
    paths = [resolution.write_quickly("lto.o", bytes(elf.with_relocatable_stack_maps(code))) for code in compiled]
    return resolution.listing(patched, _for_second_link(options, resolution, compiled), paths)


def _is_excluded(item: Loaded, options: LldOptions) -> bool:
    """As in lld's `excludeLibs`."""
    libraries = {name for value in options.values("exclude-libs") for name in re.split("[,:]", value)}
    return item.member is not None and not libraries.isdisjoint(("ALL", os.path.basename(item.path)))


def _for_second_link(options: LldOptions, resolution: Resolution, compiled: Sequence[bytes | bytearray]) -> list[str]:
    def adapted(option: Option) -> Option:
        if option.name == "symbol-ordering-file":
            with open(option.value, "rb") as file:
                listing = resolution.write(option.value, promoted_names.in_promoted_names(file.read(), compiled))
            return option._replace(words=(f"--symbol-ordering-file={listing}",))
        return option._replace(words=()) if option.name == "dependency-file" else option

    # The first link has checked the version script, whose symbols the optimizer may since have deleted.
    return [*LldOptions(map(adapted, options.all)).spelled(Effect.REPORTS_OUTPUT), "--undefined-version"]


def make_rule(target: str, prerequisites: Sequence[str]) -> bytes:
    first, *others = (re.sub(r"[ #]", r"\\\g<0>", path).replace("$", "$$") for path in (target, *prerequisites))
    rules = [" \\\n ".join([f"{first}:", *others]), *(f"{path}:" for path in others)]
    return os.fsencode("\n\n".join(rules) + "\n")
