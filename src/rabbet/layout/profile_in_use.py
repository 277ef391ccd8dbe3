"""A profile in use by one link: its counts for the code as it is now, and how well it has fitted."""

from collections.abc import Mapping, Sequence

from rabbet.layout.emit.mapped_parts import MappedPart
from rabbet.layout.profile.counts import FunctionCounts, Key
from rabbet.layout.profile.file import Profile
from rabbet.layout.profile.stale_counts import FittedCounts, Placed
from rabbet.layout.stale.report import Staleness, stale_warning
from rabbet.system.errors import RabbetError, UsageError, warn

# A profile is of this program if it knows this share of the functions, or if this share of what ran is found.
_LEAST_SHARE_KNOWN, _LEAST_SHARE_FOUND = 0.1, 0.4


class ProfileInUse:
    """It learns the program piece by piece, since bitcode from archives comes in a second round."""

    def __init__(self, profile: Profile | str, name: str) -> None:
        if not isinstance(profile, Profile | str):
            raise UsageError(f"profile takes a path or a rabbet.Profile, not {profile!r}")
        self.name = profile if isinstance(profile, str) else name
        self.profile = Profile.load(profile) if isinstance(profile, str) else profile
        self._fitted = FittedCounts(self.profile.functions, trusts_compiler=bool(self.profile.ir_modules))
        self._seen: list[Key] = []

    def counts_for(self, parts: Sequence[MappedPart]) -> Mapping[Key, FunctionCounts]:
        functions = _functions_of(parts)
        self._seen += functions
        for key, (function, _) in functions.items():
            if (counts := self.profile.functions.get(key)) and not counts.has_blocks_of(function):
                raise RabbetError(f"{self.name}: the profile is damaged at '{function.name}'; record it again")
        self._fitted.add(functions)
        return {key: self._fitted.functions[key] for key in functions if key in self._fitted.functions}

    @staticmethod
    def carried_over(counts: Mapping[Key, FunctionCounts], parts: Sequence[MappedPart]) -> Mapping[Key, FunctionCounts]:
        """For parts that we have changed ourselves."""
        fitted = FittedCounts(counts)
        fitted.add(_functions_of(parts))
        return fitted.functions

    def check(self, optimizers: Staleness | None) -> None:
        keys, known, hot = self._seen, self.profile.functions, self.profile.hottest()
        if not hot and "misses" in self.profile.sources:
            return
        if not hot:
            raise RabbetError(
                f"{self.name}: the profile has no counts; record it again, with a workload (functions with patchable "
                "entries, and some others, are never counted: see docs/tuning.md)"
            )
        optimizers = optimizers if self.profile.ir_modules else None
        fitting = [key for key in keys if key in known]
        is_known = len(fitting) >= len(keys) * _LEAST_SHARE_KNOWN and any(known[key].runs for key in fitting)
        is_found = self._fitted.blocks_found >= _LEAST_SHARE_FOUND * sum(len(counts.runs) for counts in hot)
        if not (
            is_known or is_found or (optimizers and optimizers.fit.matched >= _LEAST_SHARE_FOUND * sum(optimizers.fit))
        ):
            raise RabbetError(
                f"{self.name}: the profile is of another program, of other options or another LLVM, or all that ran "
                f"has changed: it fits {len(fitting)} of {len(keys)} functions; record it again"
            )
        # What is merely missing may be in another program that has counted into the same file.
        if self._fitted.has_changes or (optimizers and optimizers.changed):
            warn(f"{self.name}: {stale_warning(optimizers, self._fitted.staleness())}")


def _functions_of(parts: Sequence[MappedPart]) -> dict[Key, Placed]:
    return {key: Placed(function, part.code) for part in parts for key, function in part.functions.items()}
