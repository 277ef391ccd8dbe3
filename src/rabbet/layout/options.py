"""What a build is to do about profiles."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rabbet.linker.options import Product
from rabbet.system.arguments import as_text
from rabbet.system.errors import UsageError, warn

if TYPE_CHECKING:
    from rabbet.layout.profile.file import Profile


class LayoutTransforms(NamedTuple):
    """What a layout may do beyond ordering blocks and functions."""

    interleave: bool = False
    clone_paths: bool = True

    @classmethod
    def from_keywords(cls, *, interleave: bool = False, clone_paths: bool = True, **_: object) -> Self:
        return cls(bool(interleave), bool(clone_paths))


class LayoutOptions(NamedTuple):
    """A build's options for profiles, checked. The defaults give a plain build."""

    wants_map: bool = False
    """Whether the code has an address map. Counters and a layout both need one."""
    instrument: bool = False
    profile: "Profile | str | None" = None
    features: LayoutTransforms = LayoutTransforms()
    pgo_instrument: bool = False
    """Add the counters of LLVM's own profile-guided optimization."""
    pgo_counts: bytes = b""
    """What those have counted, for the optimizer. A profile brings its own."""

    @classmethod
    def from_keywords(
        cls,
        product: Product,
        /,
        *,
        address_map: bool = False,
        instrument: bool = False,
        profile: Any = None,
        **others: Any,
    ) -> Self:
        features = LayoutTransforms.from_keywords(**others)
        kinds = [kind for kind in (address_map, instrument, profile is not None) if kind]
        if len(kinds) > 1:
            raise UsageError("choose one of --address-map, --instrument and --profile")
        if features != LayoutTransforms() and not kinds:
            raise UsageError("--interleave and --no-clone-paths go only with --profile")
        if features != LayoutTransforms() and profile is None:
            warn("--interleave and --no-clone-paths have no effect here; give them to the build with --profile")
        if product is Product.OBJECT and (instrument or profile is not None):
            raise UsageError("--instrument and --profile need the link, and so cannot go with -c")
        if isinstance(profile, str | os.PathLike):
            profile = as_text("profile", profile)
        return cls(wants_map=bool(kinds), instrument=bool(instrument), profile=profile, features=features)

    @property
    def paths(self) -> list[str]:
        """The files that the build reads for these options."""
        return [self.profile] if isinstance(self.profile, str) else []
