"""What users say about their C and C++ sources."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from rabbet.system.arguments import as_texts


class SourceOptions(NamedTuple):
    """The options that reach clang's front end."""

    include_dirs: list[str]
    defines: list[str]
    standards: list[str]
    debug: bool
    other_flags: tuple[str, ...] = ()

    @classmethod
    def from_keywords(
        cls,
        *,
        include_dirs: object = (),
        defines: object = (),
        std: str | None = None,
        debug: bool = False,
        **_: object,
    ) -> Self:
        if isinstance(defines, Mapping):
            defines = [f"{name}={value}" for name, value in defines.items()]
        directories, macros = as_texts("include_dirs", include_dirs), as_texts("defines", defines)
        return cls(directories, macros, as_texts("std", std), bool(debug))

    @property
    def clang_flags(self) -> list[str]:
        return [
            *(f"-I{directory}" for directory in self.include_dirs),
            *(f"-D{define}" for define in self.defines),
            *(f"-std={standard}" for standard in self.standards),
            *(["-g"] if self.debug else []),
            *self.other_flags,
        ]
