"""Our compiler, set up as lld sets up its own (`createConfig` in its `ELF/LTO.cpp`).

lld hands `-mllvm -FLAG` and `-plugin-opt=-FLAG` to the very parser that llc has, so llc gets them as they are.
"""

import os
import re
from collections.abc import Iterator

from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS, Level
from rabbet.codegen.llvm_flags import works_in_parts
from rabbet.codegen.split_debug import stand_in_name
from rabbet.linker.lto.options import LldOptions
from rabbet.system.errors import HandOver

_ALWAYS = ("-function-sections", "-data-sections", "-addrsig")
# lld overrides the first two. The others share out its work, or check it.
_WITHOUT_EFFECT = r"-(function|data)-sections(=.*)?|thinlto|jobs=.*|lto-partitions=.*|disable-verify"
_LISTS_OF_SYMBOLS = {"version-script", "dynamic-list", "export-dynamic-symbol", "export-dynamic-symbol-list"}


def lto_backend(options: LldOptions, level: Level = LEVELS["2"]) -> LibraryBackend:
    """`level` holds unless an option names another."""
    processor, dwo_file, flags, generation = "", "", list(_ALWAYS), None
    for setting in _settings(options):
        name, _, value = setting.partition("=")
        if re.fullmatch("O[0-3]", setting):
            level = LEVELS[setting[-1]]
        elif re.fullmatch("CGO[0-3]", setting):
            generation = int(setting[-1])
        elif name == "mcpu":
            processor = value
        elif name == "dwo_dir":
            dwo_file = value and stand_in_name(os.path.join(value, "lto.dwo"))
        elif works_in_parts(setting):
            flags.append(setting)
        elif not re.fullmatch(_WITHOUT_EFFECT, setting):
            raise HandOver(f"the option {setting} of lld's compiler is not known to work in parts")
    has_emulated_tls = any(re.fullmatch("--?emulated-tls(=1|=true)?", flag) for flag in flags)
    if has_emulated_tls and (lists := [option.words[0] for option in options.all if option.name in _LISTS_OF_SYMBOLS]):
        raise HandOver(f"in a second link, {lists[0]} would also govern the symbols that emulated TLS adds")
    return LibraryBackend(
        level._replace(code_generation=max(level.code_generation, 2) if generation is None else generation),
        is_pic=options.makes_library or options.is_on("pie", "pic-executable"),
        processor=processor,
        llc_flags=tuple(flags),
        dwo_file=dwo_file,
    )


def _settings(options: LldOptions) -> Iterator[str]:
    """In the spelling of `-plugin-opt`."""
    for name, value, *_ in options.all:
        if name in ("plugin-opt", "mllvm"):
            yield value
        elif name.startswith(("lto-O", "lto-CGO")):
            yield name.removeprefix("lto-")
