"""What a link is to make."""

import enum
from typing import NamedTuple, Self

from rabbet.system.errors import UsageError


class Product(enum.Enum):
    """The kind of output. Each value is its name in messages."""

    EXECUTABLE = "an executable"
    SHARED_LIBRARY = "a shared library"
    OBJECT = "an object"


class LinkOptions(NamedTuple):
    """The options that reach clang's driver, which chooses the start files and the system's libraries."""

    product: Product = Product.EXECUTABLE
    driver_flags: tuple[str, ...] = ()

    @classmethod
    def from_keywords(
        cls,
        *,
        compile_only: bool = False,
        shared: bool = False,
        static: bool = False,
        nostdlib: bool = False,
        nostartfiles: bool = False,
        **_: object,
    ) -> Self:
        choices = {"-static": static, "-nostdlib": nostdlib, "-nostartfiles": nostartfiles}
        flags = tuple(flag for flag, is_chosen in choices.items() if is_chosen)
        if not compile_only:
            return cls(Product.SHARED_LIBRARY if shared else Product.EXECUTABLE, flags)
        if shared:
            raise UsageError("the output is either an object (-c) or a shared library (-shared); choose one")
        if flags:
            raise UsageError(f"{flags[0]} needs the link, and so cannot go with -c")
        return cls(Product.OBJECT)
