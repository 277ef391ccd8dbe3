"""Rabbet's jobs, each as shell commands beside those of clang and lld that must give the same program."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuzz import commands, flags
from fuzz.case import Case, Image, Unit
from fuzz.commands import clang, compile_unit, finish, inputs, link, make_archives, rabbets_units, words

STATS = "stats.json"
_NO_PASSES = "-Xclang -disable-llvm-passes"
_HOST = "x86_64-pc-linux-gnu"


@dataclass(frozen=True)
class Recipe:
    common: list[str]
    """Run once. Each side starts from a copy of what these leave."""
    reference: list[str]
    rabbet: list[str]


@dataclass(frozen=True)
class Job:
    name: str
    recipe: Callable[[Case], Recipe]
    weight: int
    """How many seeds of a rotation it gets. The costly jobs get few."""
    options: flags.Table = ()
    parts: Sequence[int] = (3, 4, 6, 9)
    takes_all_units: bool = True
    takes_link_flags: bool = True
    makes_libraries: bool = True
    is_lto: bool = False
    is_driver: bool = False
    """Rabbet sees clang's flags, and not only what the IR keeps of them."""
    links_with_driver: bool = False
    always_cuts: bool = False
    """It follows no plan whose thresholds would need lowering."""
    writes_stats: bool = True
    ignored: tuple[str, ...] = ()
    """The starts of the names of segments and symbols that differ by design."""


def _cc(case: Case) -> Recipe:
    def side(compiler: str) -> list[str]:
        steps = [compile_unit(case, unit, compiler=compiler) for unit in rabbets_units(case)]
        return [*steps, link(case), *finish(case)]

    return Recipe(_prepare(case), side(clang(case)), side(commands.rabbet_cc(case)))


def _cc_lto(case: Case) -> Recipe:
    def side(driver: str) -> list[str]:
        return [link(case, "-flto", case.level, driver=driver), *finish(case)]

    return Recipe(_prepare_for_lto(case), side(clang(case)), side(commands.rabbet_cc(case)))


def _build(case: Case) -> Recipe:
    optimizes = "--optimize=none" not in case.options
    built = [_rabbet_build(case, *case.options), *finish(case)]
    return Recipe(_prepare_modules(case, for_optimizer=optimizes), _reference(case, optimizes=optimizes), built)


def _build_lto(case: Case) -> Recipe:
    built = [_rabbet_build(case, "-flto", *case.options, instead={}), *finish(case)]
    return Recipe(_prepare_for_lto(case), [link(case, "-flto", case.level), *finish(case)], built)


def _build_object(case: Case) -> Recipe:
    optimizes = "--optimize=none" not in case.options
    (unit,) = rabbets_units(case)
    step = words("rabbet build -j1 --stats", STATS, case.level, case.options, f"-c {unit.name}.bc -o {unit.name}.o")
    built = [step, link(case), *finish(case)]
    return Recipe(_prepare_modules(case, for_optimizer=optimizes), _reference(case, optimizes=optimizes), built)


def _split(case: Case) -> Recipe:
    (unit,) = rabbets_units(case)
    steps = [words(f"rabbet split -j1 {unit.name}.bc -n {case.parts} -o parts", case.options)]
    steps += [_generate_code(case, "parts/*.bc"), link(case, instead={unit: "part-*.o"}), *finish(case)]
    return Recipe(_prepare_modules(case), _reference(case), steps)


def _split_and_link(case: Case) -> Recipe:
    """Only neighbours on the link line can be joined without changing the order of the link."""
    loose = [unit for unit in case.units_of(case.subject) if not unit.archive]
    first = next(unit for unit in loose if unit.by_rabbet)
    joined = list(itertools.takewhile(lambda unit: unit.by_rabbet, loose[loose.index(first) :]))
    others = [f"{unit.name}.bc" for unit in joined[1:]]
    steps = [
        words(f"rabbet split -j1 {first.name}.bc -n {case.parts} -o parts", case.options),
        words("may_refuse rabbet link parts/*.bc", others, "-o joined.bc"),
        _generate_code(case, "joined.bc", *(f"{unit.name}.bc" for unit in rabbets_units(case) if unit not in joined)),
        link(case, instead=dict.fromkeys(joined, "") | {first: "joined.o"}),
    ]
    return Recipe(_prepare_modules(case), _reference(case), [*steps, *finish(case)])


def _run(case: Case) -> Recipe:
    """The second run takes from the cache what the first has compiled."""
    step = _rabbet_run(case)
    return Recipe(_prepare_modules(case), [*_reference(case), *finish(case)], [step, step])


def _run_eagerly(case: Case) -> Recipe:
    return Recipe(_prepare_modules(case), _reference(case), [_rabbet_run(case, "--eager")])


def _instrument(case: Case) -> Recipe:
    steps = [_rabbet_build(case, "--optimize=none --instrument"), *finish(case)]
    return Recipe(_prepare_modules(case), _reference(case), steps)


def _profile(case: Case) -> Recipe:
    counting = _instrument(case)
    steps = [_rabbet_build(case, "--optimize=none --profile rabbet.profile", *case.options), *finish(case)]
    return Recipe(counting.common, [*counting.reference, finish(case)[-1]], [*counting.rabbet, *steps])


def _twin(case: Case) -> Recipe:
    """It runs untraced, and then traced."""
    (unit,) = rabbets_units(case)
    steps = [words(f"rabbet twin {unit.name}.bc -o twin.bc", case.options)]
    steps += [_rabbet_build(case, "--optimize=none", instead={unit: "twin.bc"}), *finish(case)]
    run = finish(case)[-1]
    return Recipe(_prepare_modules(case), [*_reference(case), run], [*steps, f"RABBET_TRACE_START=1 {run}"])


def _offload(case: Case) -> Recipe:
    (unit,) = rabbets_units(case)
    taken = [flag for flag in unit.flags if flag == "-g" or flag.startswith(("-O", "-I"))]
    files = inputs(case, Image.PROGRAM, {unit: case.file_of(unit)})
    rest = words(taken, files, case.all_link_flags(), commands.output(Image.PROGRAM))
    reference = words(clang(case), f'-w -fuse-ld=lld -fopenmp -fopenmp-targets={_HOST} -Wl,-rpath,"$LLVM/lib"', rest)
    run = f"OMP_TARGET_OFFLOAD=mandatory {finish(case)[-1]}"
    return Recipe(_prepare(case), [reference, run], [f"rabbet offload build -j1 --offload-arch {_HOST} {rest}", run])


def _prepare(case: Case) -> list[str]:
    return [*commands.prepare_the_rest(case), *make_archives(case)]


def _prepare_for_lto(case: Case) -> list[str]:
    return [*(compile_unit(case, unit) for unit in rabbets_units(case)), *_prepare(case)]


def _prepare_modules(case: Case, *, for_optimizer: bool = False) -> list[str]:
    action = ["-emit-llvm", *[_NO_PASSES] * for_optimizer]
    return [*(compile_unit(case, unit, *action) for unit in rabbets_units(case)), *_prepare(case)]


def _modules(case: Case) -> dict[Unit, str]:
    return {unit: f"{unit.name}.bc" for unit in rabbets_units(case)}


def _generate_code(case: Case, *modules: str, optimizes: bool = False) -> str:
    # Unlike llc and lld, clang does not take the code model from the module.
    code_model = {flag for unit in rabbets_units(case) for flag in unit.flags if flag.startswith("-mcmodel=")}
    return words("clang -w -fPIC", case.level, code_model, [_NO_PASSES] * (not optimizes), "-c", modules)


def _reference(case: Case, *, optimizes: bool = False) -> list[str]:
    return [_generate_code(case, *_modules(case).values(), optimizes=optimizes), link(case), *finish(case)]


def _rabbet_build(case: Case, *options: str, instead: dict[Unit, str] | None = None) -> str:
    files = inputs(case, case.subject, _modules(case) if instead is None else instead)
    output = commands.output(case.subject)
    return words("rabbet build -j1 --stats", STATS, case.level, options, files, case.all_link_flags(), output)


def _rabbet_run(case: Case, *options: str) -> str:
    return words("run rabbet run -j1 --stats", STATS, case.level, options, inputs(case, Image.PROGRAM, _modules(case)))


_MODES: flags.Table = [(0.5, ["--optimize=whole", "--optimize=none"])]
_SPLITTING: flags.Table = [(0.2, ["--preserve-locals"])]
_LAYOUTS: flags.Table = [(0.5, ["--interleave", "--no-clone-paths"])]
_TWINS: flags.Table = [(0.6, ["--control-points=calls", "--control-points=marked"]), (0.2, ["--stackmaps"])]
_OF_THE_TRACE_RUNTIME = ("PT_TLS", "rabbet_", "__rabbet_")
# clang names a kernel after the inode of its source.
_OF_KERNELS = (".__omp_offloading_", ".offloading.")
# Where each part starts a tool or two, there are few.
_FEW = (2, 3, 3, 4)

_ALL = [
    Job("cc", _cc, 12, parts=(1, *_FEW, *_FEW), takes_all_units=False, is_driver=True, links_with_driver=True),
    Job("cc-lto", _cc_lto, 12, parts=_FEW, is_lto=True, is_driver=True, links_with_driver=True),
    Job("build", _build, 6, _MODES),
    Job("build-lto", _build_lto, 4, [(0.3, ["--optimize=whole"])], is_lto=True),
    Job("build-c", _build_object, 4, _MODES, takes_all_units=False, links_with_driver=True),
    Job("split", _split, 4, _SPLITTING, _FEW, takes_all_units=False, always_cuts=True, writes_stats=False),
    Job("link", _split_and_link, 4, _SPLITTING, always_cuts=True, writes_stats=False),
    Job("run", _run, 3, takes_link_flags=False, makes_libraries=False, always_cuts=True),
    Job("run-eager", _run_eagerly, 2, takes_link_flags=False, makes_libraries=False),
    Job("instrument", _instrument, 1, parts=_FEW),
    Job("profile", _profile, 1, _LAYOUTS, _FEW),
    Job("twin", _twin, 2, _TWINS, takes_all_units=False, ignored=_OF_THE_TRACE_RUNTIME),
    Job("offload", _offload, 1, takes_all_units=False, makes_libraries=False, writes_stats=False, ignored=_OF_KERNELS),
]
JOBS = {job.name: job for job in _ALL}
