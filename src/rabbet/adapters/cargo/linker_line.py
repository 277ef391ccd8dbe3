"""The line that rustc gives its linker without LTO, and the one that it would have given after LTO."""

import os
import re
from collections.abc import Sequence

from rabbet.adapters.cargo.rlibs import MODULE_ENDING, Crates, indexed_archive, module_in, read_rlib, takes_part_in_lto
from rabbet.system import archives, elf
from rabbet.system.arguments import expand_response_files, response_file
from rabbet.system.errors import HandOver
from rabbet.system.files import read_file, write_in

# `-Clinker-plugin-lto` adds these, as one argument for a C compiler and as two for a linker.
_FOR_THE_PLUGIN = re.compile(r"(-Wl,-plugin-opt=O\w,)?-plugin-opt=mcpu=.*|-plugin-opt=O\w")
# It makes the linker take each crate's exports out of its archive.
_DEMANDS = "symbols.o"
# It also lists the allocator's and the panic runtime's functions, which LTO makes local.
_OF_THE_RUNTIME = "_7___rustc"
_LONGEST_LINE = 1 << 17


class LinkerLine:
    """Reads the crates that the line names."""

    def __init__(self, arguments: Sequence[str]) -> None:
        # rustc puts all of a long line into one file.
        self._arguments = expand_response_files(arguments) if len(arguments) == 1 else list(arguments)
        self._objects = [word for word in self._arguments if word.endswith(MODULE_ENDING)]
        self._rlibs = {word: read_rlib(word) for word in self._arguments if takes_part_in_lto(word)}
        if not self._objects or "-o" not in self._arguments:
            raise HandOver("rustc calls its linker in a way that Rabbet does not know")
        self.output = self._arguments[self._arguments.index("-o") + 1]

    @property
    def is_for_lld(self) -> bool:
        return self._chosen_linker().endswith("lld")

    def crates(self) -> Crates:
        return Crates(
            [module_in(archives.Member(os.path.basename(path), read_file(path))) for path in self._objects],
            [module for rlib in self._rlibs.values() for module in rlib.modules],
            self._exports(),
            self._redefined(),
        )

    def after_lto(
        self, codes: Sequence[bytes | bytearray], scratch: str, *, folds: bool, last: Sequence[str] = ()
    ) -> list[str]:
        """With these objects in the place of all modules. Of each library, only its native objects stay."""
        arguments = []
        for word in self._arguments:
            if word == self._objects[0]:
                arguments += [write_in(scratch, f"lto.{number}.o", code) for number, code in enumerate(codes)]
            elif word in self._rlibs:
                if native := self._rlibs[word].native:
                    arguments.append(write_in(scratch, os.path.basename(word), indexed_archive(native)))
            elif not (word in self._objects or os.path.basename(word) == _DEMANDS or _FOR_THE_PLUGIN.fullmatch(word)):
                arguments.append(word)
        if folds and self._can_fold():
            arguments.append("-Wl,--icf=safe")
        arguments += last
        if sum(map(len, arguments)) > _LONGEST_LINE:
            return ["@" + write_in(scratch, "arguments", response_file(arguments))]
        return arguments

    def _exports(self) -> set[str]:
        demands = (read_file(word) for word in self._arguments if os.path.basename(word) == _DEMANDS)
        return {name for code in demands for name in elf.undefined_names(code) if _OF_THE_RUNTIME not in name}

    def _redefined(self) -> set[str]:
        """There are many ways to spell a linker's option, so this takes all words of a line that has either."""
        files = (found[1] for word in self._arguments for found in re.finditer(r"(?:^|,)@([^,]+)", word))
        text = " ".join([*self._arguments, *(os.fsdecode(read_file(path)) for path in files if os.path.isfile(path))])
        words = set(re.split(r"""[\s,="']+""", text))
        return words if words & {"--wrap", "-wrap", "--defsym", "-defsym"} else set()

    def _can_fold(self) -> bool:
        """These linkers heed the compiler's list of the symbols whose addresses matter."""
        has_chosen_folding = any(re.search(r"(^|,)--?icf\b", word) for word in self._arguments)
        return self._chosen_linker().endswith(("lld", "mold")) and not has_chosen_folding

    def _chosen_linker(self) -> str:
        return next((word for word in reversed(self._arguments) if word.startswith(("-fuse-ld=", "--ld-path="))), "")
