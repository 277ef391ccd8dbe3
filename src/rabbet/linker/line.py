"""The link line: a program's inputs and linker flags, in the order that the linker must see them.

A build keeps the line from start to end. Its sources and IR become modules, and then objects, each in its place.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

from rabbet.inputs.bitcode_files import files_on_line, origins_of_files
from rabbet.inputs.origins import origins_of
from rabbet.inputs.sources import Format, Input, NamedModule, Source, as_list, open_input
from rabbet.system.arguments import as_texts
from rabbet.toolchain.discovery import Origin


class LinkerFlag(NamedTuple):
    """An argument for lld, such as `-lz`. It stands among the inputs, because its place matters."""

    text: str
    is_wrapped: bool = False
    """It came in `-Wl,`, so clang's driver would not have looked at it."""


class Object(NamedTuple):
    """Machine code that Rabbet has made."""

    name: str
    """The input that it came from."""
    code: bytes | bytearray
    module: int = 0
    """The number of the module that it is a part of."""
    bitcode: bytes = b""
    """That module's."""


Item = Input | Object | LinkerFlag


class LinkLine:
    """Never changes: each operation gives a new line."""

    def __init__(self, items: Iterable[Item] = ()) -> None:
        self.items = tuple(items)

    @classmethod
    def from_keywords(
        cls,
        inputs: "Source | Iterable[Source]",
        opener: Callable[[Source, int], Input] = open_input,
        /,
        *,
        libraries: object = (),
        library_dirs: object = (),
        linker_flags: object = (),
        **_: object,
    ) -> Self:
        numbered = enumerate(as_list(inputs), 1)
        return cls([
            *(source if isinstance(source, LinkerFlag) else opener(source, number) for number, source in numbered),
            *(LinkerFlag(f"-L{directory}") for directory in as_texts("library_dirs", library_dirs)),
            *(flag for text in as_texts("linker_flags", linker_flags) for flag in unwrap_linker_flags(text)),
            *(LinkerFlag(f"-l{library}") for library in as_texts("libraries", libraries)),
        ])  # fmt: skip

    @classmethod
    def of_flags(cls, flags: Iterable[str]) -> Self:
        return cls(map(LinkerFlag, flags))

    @classmethod
    def of_modules(cls, modules: Iterable[NamedModule]) -> Self:
        return cls(Input(name, Format.BITCODE, bitcode) for name, bitcode in modules)

    def __add__(self, other: "LinkLine") -> "LinkLine":
        return LinkLine(self.items + other.items)

    @property
    def flags(self) -> list[str]:
        return [item.text for item in self.items if isinstance(item, LinkerFlag)]

    @property
    def library_dirs(self) -> list[str]:
        return [flag[2:] for flag in self.flags if flag.startswith("-L")]

    @property
    def libraries(self) -> list[str]:
        """What follows each `-l`."""
        return [flag[2:] for flag in self.flags if flag.startswith("-l")]

    @property
    def inputs(self) -> list[Input]:
        return [item for item in self.items if isinstance(item, Input)]

    @property
    def paths(self) -> list[str]:
        return [item.path for item in self.inputs if item.path]

    @property
    def native_inputs(self) -> list[Input]:
        return [item for item in self.inputs if item.format is Format.NATIVE]

    @property
    def code_inputs(self) -> list[Input]:
        """The sources and the IR: what Rabbet compiles."""
        return [item for item in self.inputs if item.format is not Format.NATIVE]

    @property
    def modules(self) -> list[NamedModule]:
        """The code inputs of a line that has been loaded, and so has only bitcode."""
        return [NamedModule(item.name, item.content) for item in self.code_inputs]

    @property
    def objects(self) -> list[Object]:
        return [item for item in self.items if isinstance(item, Object)]

    def origins(self) -> list[Origin]:
        """Of all IR on it."""
        return [*origins_of(self.code_inputs), *self.origins_for_linker()]

    def origins_for_linker(self) -> list[Origin]:
        """Of the bitcode in its archives."""
        paths = files_on_line([*self.flags, *(item.path for item in self.native_inputs if item.path)])
        return list(origins_of_files(paths, opens_fat_objects="--fat-lto-objects" in self.flags))

    @property
    def next_module_number(self) -> int:
        """For a module whose objects are to be linked beside these."""
        return max((each.module + 1 for each in self.objects), default=0)

    def with_modules(self, modules: Iterable[NamedModule]) -> "LinkLine":
        """One module in the place of each code input."""
        return self.with_code([item] for item in self.of_modules(modules).items)

    def with_code(self, replacements: Iterable[Sequence[Item]]) -> "LinkLine":
        """Some items, such as a module's objects, in the place of each code input."""
        remaining = iter(replacements)
        return LinkLine(new for item in self.items for new in (next(remaining) if _is_code(item) else [item]))

    def around_code(self) -> tuple["LinkLine", "LinkLine"]:
        """All but the code inputs: what comes before the first of them, and the rest."""
        first = next(at for at, item in enumerate(self.items) if _is_code(item))
        return LinkLine(self.items[:first]), LinkLine(item for item in self.items[first:] if not _is_code(item))

    def rewritten(self, flag: Callable[[str], str], native: Callable[[Input], Item]) -> "LinkLine":
        """With what these functions make of each flag, and of each native input."""

        def rewrite(item: Item) -> Item:
            if isinstance(item, LinkerFlag):
                return item._replace(text=flag(item.text))
            return native(item) if isinstance(item, Input) and item.format is Format.NATIVE else item

        return LinkLine(map(rewrite, self.items))


def unwrap_linker_flags(text: str) -> list[LinkerFlag]:
    """`-Wl,a,b` is two arguments, and anything else is one."""
    if not text.startswith("-Wl,"):
        return [LinkerFlag(text)]
    return [LinkerFlag(each, is_wrapped=True) for each in text.split(",")[1:] if each]


def _is_code(item: Item) -> bool:
    return isinstance(item, Input) and item.format is not Format.NATIVE
