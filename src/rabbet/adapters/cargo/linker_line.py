"""The line that rustc gives its linker without LTO, and the one that it would have given after LTO."""

import os
import re
from collections.abc import Sequence

from rabbet.adapters.cargo.rlibs import MODULE_ENDING, module_in, read_rlib, takes_part_in_lto
from rabbet.inputs.sources import NamedModule
from rabbet.system import archives
from rabbet.system.arguments import expand_response_files, response_file
from rabbet.system.errors import HandOver
from rabbet.system.files import write_file

# `-Clinker-plugin-lto` adds these, as one argument for a C compiler and as two for a linker.
_FOR_THE_PLUGIN = re.compile(r"(-Wl,-plugin-opt=O\w,)?-plugin-opt=mcpu=(?P<processor>.*)|-plugin-opt=O\w")
# It makes the linker take each crate's exports out of its archive.
_DEMANDS = "symbols.o"
_LISTS_OF_EXPORTS = re.compile(r"(?:-Wl,)?--(?:version-script|dynamic-list)[=,](.*)")
_LONGEST_LINE = 1 << 17


class LinkerLine:
    """Reads the crates that the line names."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._is_in_file = len(arguments) == 1
        self._arguments = expand_response_files(arguments) if self._is_in_file else list(arguments)
        self._objects = [word for word in self._arguments if word.endswith(MODULE_ENDING)]
        self._rlibs = {word: read_rlib(word) for word in self._arguments if takes_part_in_lto(word)}
        if not self._objects or "-o" not in self._arguments:
            raise HandOver("rustc calls its linker in a way that Rabbet does not know")
        self.output = self._arguments[self._arguments.index("-o") + 1]

    @property
    def own_modules(self) -> list[NamedModule]:
        """Those of the last crate."""
        return [module_in(archives.Member(os.path.basename(path), _content_of(path))) for path in self._objects]

    @property
    def library_modules(self) -> list[NamedModule]:
        return [module for rlib in self._rlibs.values() for module in rlib.modules]

    @property
    def exports(self) -> set[str]:
        """Every word in the lists of them."""
        lists = (found[1] for found in map(_LISTS_OF_EXPORTS.fullmatch, self._arguments) if found)
        texts = (os.fsdecode(_content_of(path)) for path in lists if os.path.isfile(path))
        return {word for text in texts for word in re.findall(r'[^\s;"]+', text)}

    def after_lto(self, codes: Sequence[bytes | bytearray], scratch: str) -> list[str]:
        """With these objects in the place of all modules. Of each library, only its native objects stay."""

        def write(name: str, content: bytes | bytearray) -> str:
            with open(path := os.path.join(scratch, name), "wb") as file:
                file.write(content)
            return path

        arguments = []
        for word in self._arguments:
            if word == self._objects[0]:
                arguments += [write(f"lto.{number}.o", code) for number, code in enumerate(codes)]
            elif word in self._rlibs:
                if native := self._rlibs[word].native:
                    arguments.append(write(os.path.basename(word), archives.pack(native)))
            elif not (word in self._objects or os.path.basename(word) == _DEMANDS or _FOR_THE_PLUGIN.fullmatch(word)):
                arguments.append(word)
        # A large program has more parts than a command line has room for.
        write_file(listing := os.path.join(scratch, "arguments"), response_file(arguments))
        return [f"@{listing}"] if self._is_in_file or sum(map(len, arguments)) > _LONGEST_LINE else arguments


def _content_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
