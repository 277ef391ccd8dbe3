"""A build with an address map, with counters, or with a profile."""

from collections.abc import Sequence
from functools import partial

from rabbet.builder.compiler import Compiler
from rabbet.builder.options import Options, Product
from rabbet.builder.program import build_program
from rabbet.builder.result import BuildResult, Progress
from rabbet.cache.cached_pool import CachedPool
from rabbet.errors import UsageError
from rabbet.layout import pgo
from rabbet.layout.compilers import CountingCompiler, MappingCompiler, OrderingCompiler
from rabbet.layout.plan import Features
from rabbet.layout.profile import Profile


def build_for_layout(
    items: Sequence[pgo.Item],
    output: str,
    options: Options,
    work: CachedPool,
    progress: Progress | None,
    instrument: bool,
    profile: Profile | str | None,
    features: Features,
) -> BuildResult:
    """With neither `instrument` nor `profile`, it only adds the map."""
    if options.product is Product.OBJECT and (instrument or profile is not None):
        raise UsageError("--instrument and --profile need the link, and so cannot go with -c")
    if not isinstance(profile, Profile | str | None):
        raise UsageError(f"profile takes a path or a rabbet.Profile, not {profile!r}")
    compiler: Compiler
    if profile is None:
        compiler = (CountingCompiler if instrument else MappingCompiler)(work, progress)
    else:
        name, loaded = (profile, Profile.load(profile)) if isinstance(profile, str) else ("the profile", profile)
        compiler = OrderingCompiler(work, progress, loaded, name, features)
        compiler.first_pass = partial(pgo.optimize_modules, loaded.ir_counts, work) if loaded.ir_counts else None
    return build_program(items, output, options, compiler, work)
