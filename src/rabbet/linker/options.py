"""What a link is to make."""

import enum
from typing import NamedTuple, Self

from rabbet import arch
from rabbet.system.errors import UsageError
from rabbet.toolchain.target import BuildTarget


class Product(enum.Enum):
    """The kind of output. Each value is its name in messages."""

    EXECUTABLE = "an executable"
    SHARED_LIBRARY = "a shared library"
    OBJECT = "an object"


class LinkOptions(NamedTuple):
    """The options that reach clang's driver, which chooses the start files and the system's libraries."""

    product: Product = Product.EXECUTABLE
    driver_flags: tuple[str, ...] = ()
    target: BuildTarget = BuildTarget()

    @classmethod
    def from_keywords(
        cls,
        *,
        compile_only: bool = False,
        shared: bool = False,
        static: bool = False,
        nostdlib: bool = False,
        nostartfiles: bool = False,
        **others: object,
    ) -> Self:
        choices = {"-static": static, "-nostdlib": nostdlib, "-nostartfiles": nostartfiles}
        flags = tuple(flag for flag, is_chosen in choices.items() if is_chosen)
        target = BuildTarget.from_keywords(**others)
        if not compile_only:
            if not target.is_this_machine and not arch.of_linux(target.triple):
                raise UsageError(
                    f"programs are linked only for Linux on {arch.titles()}, not for {target.triple}; "
                    "use -c to get an object"
                )
            return cls(Product.SHARED_LIBRARY if shared else Product.EXECUTABLE, flags, target)
        if shared:
            raise UsageError("the output is either an object (-c) or a shared library (-shared); choose one")
        if flags:
            raise UsageError(f"{flags[0]} needs the link, and so cannot go with -c")
        return cls(Product.OBJECT, target=target)
