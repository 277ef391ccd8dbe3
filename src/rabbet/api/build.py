"""`rabbet.build` and `rabbet.tune`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rabbet.builder.options import BuildOptions
from rabbet.builder.program import build_program
from rabbet.builder.result import BuildResult, result_of
from rabbet.inputs.origins import other_machine_of
from rabbet.inputs.sources import Source
from rabbet.layout.options import LayoutOptions
from rabbet.linker.line import LinkLine
from rabbet.linker.options import Product
from rabbet.system.arguments import as_text
from rabbet.system.errors import UsageError
from rabbet.system.files import check_outputs, write_file
from rabbet.tasks.session import Progress, Session, SessionOptions

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from rabbet.layout.profile.file import Profile
    from rabbet.layout.tuning import TuneResult

StrPath = str | os.PathLike[str]


def build(
    inputs: "Source | Iterable[Source]",
    output: StrPath,
    *,
    opt_level: int | str = 2,
    optimize: str = "parts",
    compile_only: bool = False,
    shared: bool = False,
    static: bool = False,
    nostdlib: bool = False,
    nostartfiles: bool = False,
    jobs: int | None = None,
    executor: "Executor | None" = None,
    scheduler: str | None = None,
    libraries: Iterable[str] = (),
    library_dirs: Iterable[StrPath] = (),
    linker_flags: Iterable[str] = (),
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    march: str | None = None,
    target: str | None = None,
    sysroot: StrPath | None = None,
    lto: bool = False,
    divide_functions: bool = True,
    interleave: bool = False,
    clone_paths: bool = True,
    address_map: bool = False,
    instrument: bool = False,
    profile: "StrPath | Profile | None" = None,
    no_cache: bool = False,
    stats: StrPath | None = None,
    time_trace: StrPath | None = None,
    progress: Progress | None = None,
) -> BuildResult:
    """Build an executable, a shared library or one object, compiling in parallel and through the cache.

    The options are those of `rabbet build`. `progress` is called with the parts done and the parts known so far.
    An `executor` optimizes and compiles the parts that the cache does not have.
    """
    return run_build(**locals())


def tune(
    inputs: "Source | Iterable[Source] | None" = None,
    output: StrPath | None = None,
    *,
    train: str,
    build: str | None = None,
    save_profile: StrPath | None = None,
    measure: float = 60,
    opt_level: int | str = 2,
    optimize: str = "parts",
    shared: bool = False,
    static: bool = False,
    nostdlib: bool = False,
    nostartfiles: bool = False,
    jobs: int | None = None,
    executor: "Executor | None" = None,
    scheduler: str | None = None,
    libraries: Iterable[str] = (),
    library_dirs: Iterable[StrPath] = (),
    linker_flags: Iterable[str] = (),
    include_dirs: Iterable[StrPath] = (),
    defines: Iterable[str] | Mapping[str, object] = (),
    std: str | None = None,
    debug: bool = False,
    march: str | None = None,
    target: str | None = None,
    sysroot: StrPath | None = None,
    lto: bool = False,
    divide_functions: bool = True,
    interleave: bool = False,
    clone_paths: bool = True,
    no_cache: bool = False,
    progress: Progress | None = None,
) -> "TuneResult":
    """Build with LLVM's profile-guided optimization, and lay the result's blocks out by a second profile.

    `train` is a shell command, with `{}` for the program. It runs four times, and then for up to `measure` seconds,
    until the gain can be told from noise. The other options are those of `build`.

    `build`, in the place of inputs, an output and their options, is a command that links with `rabbet-cc -flto`.
    """
    keywords = dict(locals())
    if build is None:
        if inputs is None or output is None:
            raise UsageError("give inputs and an output, or a command as `build`")
        return run_tune(**keywords)
    defaults = {"inputs": None, "output": None, **(tune.__kwdefaults__ or {})}
    taken = {name: keywords.pop(name) for name in ("build", "train", "save_profile", "measure")}
    if given := next((name for name, value in keywords.items() if value != defaults[name]), None):
        raise UsageError(f"with `build`, that command decides how the program is built, so leave out `{given}`")
    return run_tune_build(**taken)


def run_build(
    inputs: "Source | Iterable[Source]",
    output: StrPath,
    stats: StrPath | None = None,
    time_trace: StrPath | None = None,
    **keywords: Any,
) -> BuildResult:
    options = BuildOptions.from_keywords(**keywords)
    layout = LayoutOptions.from_keywords(options.product, **keywords)
    output = as_text("output", output)
    reports = {kind: as_text(kind, path) for kind, path in (("stats", stats), ("time_trace", time_trace)) if path}
    line = LinkLine.from_keywords(inputs, **keywords)
    options = _for_machine_of(line, options, keywords)
    _check_outputs([output, *reports.values()], [*line.paths, *layout.paths])

    with Session(SessionOptions.from_keywords(line.origins(), **keywords)) as session:
        if layout.wants_map:
            from rabbet.layout.builds import build_with_layout

            program, _ = session.wait(build_with_layout(line, output, options, layout, session))
        else:
            program = session.wait(build_program(line, output, options, session))
        write_file(output, program, executable=options.product is not Product.OBJECT)
    if "stats" in reports:
        write_file(reports["stats"], session.statistics.report(output=output))
    if "time_trace" in reports:
        write_file(reports["time_trace"], session.statistics.timeline.chrome_trace())
    return result_of(output, session.statistics)


def run_tune(
    inputs: "Source | Iterable[Source]", output: StrPath, save_profile: StrPath | None = None, **keywords: Any
) -> "TuneResult":
    from rabbet.layout.options import LayoutTransforms
    from rabbet.layout.training import Training
    from rabbet.layout.tuning import tune_program

    options, features = BuildOptions.from_keywords(**keywords), LayoutTransforms.from_keywords(**keywords)
    output = as_text("output", output)
    profiles = [] if save_profile is None else [as_text("save_profile", save_profile)]
    line = LinkLine.from_keywords(inputs, **keywords)
    options = _for_machine_of(line, options, keywords)
    _check_outputs([output, *profiles], line.paths)

    with Session(SessionOptions.from_keywords(line.origins(), **keywords)) as session:
        result = tune_program(line, output, Training.from_keywords(**keywords), options, features, session)
    for path in profiles:
        result.profile.save(path)
    return result


def run_tune_build(build: str, train: str, save_profile: StrPath | None, measure: float) -> "TuneResult":
    from rabbet.layout.own_build import OwnBuild, tune_build
    from rabbet.layout.training import Training
    from rabbet.toolchain.discovery import find_toolchain

    profiles = [] if save_profile is None else [as_text("save_profile", save_profile)]
    check_outputs(profiles, [])
    result = tune_build(
        OwnBuild(as_text("build", build)), Training.from_keywords(train=train, measure=measure), find_toolchain()
    )
    for path in profiles:
        result.profile.save(path)
    return result


def _for_machine_of(line: LinkLine, options: BuildOptions, keywords: dict[str, Any]) -> BuildOptions:
    """Without `target`, the inputs may still say that they are for another machine."""
    if options.target.chosen or not (triple := other_machine_of(line.inputs)):
        return options
    with_target: dict[str, Any] = keywords | {"target": triple}
    return BuildOptions.from_keywords(**with_target)


def _check_outputs(outputs: Sequence[str], inputs: Sequence[str]) -> None:
    """Before any work is spent, what could go wrong only at its end."""
    if outputs[0].endswith((".ll", ".bc")):
        raise UsageError(
            f"'{outputs[0]}' is named like IR, but a build makes native code; to get IR, use `rabbet link`"
        )
    check_outputs(outputs, inputs)
