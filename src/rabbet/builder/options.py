"""A build's options, checked."""

import enum
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rabbet.codegen.levels import LEVELS, Level, level_named
from rabbet.cutter.giants.limits import DEFAULT_LIMITS, GiantLimits
from rabbet.cutter.plan.sizes import DEFAULT_SIZES, PartSizes
from rabbet.inputs.source_options import SourceOptions
from rabbet.linker.options import LinkOptions, Product
from rabbet.system.arguments import as_text
from rabbet.system.errors import UsageError
from rabbet.toolchain.target import BuildTarget

if TYPE_CHECKING:
    from rabbet.codegen.backend import Backend, LibraryBackend


class Optimize(enum.Enum):
    """When the optimizer runs: on each part, on each module before the cut, or never."""

    PARTS = "parts"
    WHOLE = "whole"
    NONE = "none"


class PartOptions(NamedTuple):
    """How one module becomes objects."""

    backend: "Backend"
    product: Product
    optimize: bool
    include_dirs: Sequence[str] = ()
    """Where assembly text looks for the files that it includes."""
    sizes: PartSizes = DEFAULT_SIZES
    hides_lines: bool = True
    """A large module's parts may have stand-ins for their lines. False if the backend leaves them as bitcode."""
    triple: str = ""
    """The machine that the module must be for, if any."""


class BuildOptions(NamedTuple):
    """All that decides a build's output, but for its link line."""

    level: Level
    optimize: Optimize
    march: str | None
    lto: bool
    sources: SourceOptions
    link: LinkOptions
    part_sizes: PartSizes
    giants: GiantLimits | None
    """None leaves every function whole."""

    @classmethod
    def from_keywords(
        cls,
        *,
        opt_level: int | str = 2,
        optimize: str = "parts",
        march: str | None = None,
        lto: bool = False,
        divide_functions: bool = True,
        part_sizes: PartSizes = DEFAULT_SIZES,
        giant_limits: GiantLimits = DEFAULT_LIMITS,
        **others: Any,
    ) -> Self:
        sources, level, link = (
            SourceOptions.from_keywords(**others),
            level_named(opt_level),
            LinkOptions.from_keywords(**others),
        )
        modes = [mode.value for mode in Optimize]
        if optimize not in modes:
            raise UsageError(f"optimize must be one of {', '.join(modes)}, not {optimize!r}")
        if lto and link.product is Product.OBJECT:
            raise UsageError("-flto needs the link, and so cannot go with -c")
        # At -O0 the pipeline is too short to be worth sharing out, and must not drop what nothing uses.
        mode = Optimize.WHOLE if optimize == "parts" and level is LEVELS["0"] else Optimize(optimize)
        processor = None if march is None else as_text("march", march)
        if processor == "native" and not link.target.is_this_machine:
            raise UsageError(f"-march=native means this machine, and the build is for {link.target.triple}")
        # With -flto, the inputs are prepared as if for the optimizer, whatever the mode.
        may_divide = mode is Optimize.PARTS or (mode is Optimize.NONE and not lto and level is not LEVELS["0"])
        giants = giant_limits if divide_functions and may_divide else None
        return cls(level, mode, processor, bool(lto), sources, link, part_sizes, giants)

    @property
    def product(self) -> Product:
        return self.link.product

    @property
    def target(self) -> BuildTarget:
        return self.link.target

    @property
    def code_flags(self) -> list[str]:
        """clang's flags for the target, the level and the kind of code."""
        kind = "-fPIE" if self.product is Product.EXECUTABLE else "-fPIC"
        return [*self.target.clang_flags, f"-O{self.level.name}", kind]

    @property
    def clang_flags(self) -> list[str]:
        """All of clang's flags for a source."""
        chosen = [self.target.flag_for_processor(self.march)] if self.march else []
        return [*self.code_flags, *chosen, *self.sources.clang_flags]

    def backend(self, from_linker: "LibraryBackend | None" = None) -> "LibraryBackend":
        """Every module of a build gets its backend here. For bitcode that lld has joined, lld's options choose it."""
        from rabbet.codegen.backend import LibraryBackend  # A warm `rabbet run` has no time for this import.

        return from_linker or LibraryBackend(self.level)

    def for_parts(self, backend: "Backend") -> PartOptions:
        optimize = self.optimize is Optimize.PARTS
        triple = self.target.chosen if self.product is Product.OBJECT else self.target.triple
        return PartOptions(backend, self.product, optimize, self.sources.include_dirs, self.part_sizes, triple=triple)

    def after_optimizer(self) -> Self:
        """For modules that have been retargeted and optimized already."""
        return self._replace(optimize=Optimize.NONE, march=None, giants=None)
