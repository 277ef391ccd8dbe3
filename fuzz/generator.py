"""From a seed to a case."""

from dataclasses import replace
from random import Random

from fuzz import features, flags
from fuzz.case import Archive, Case, Image, Language, Piece, Unit
from fuzz.draft import Draft
from fuzz.features.code import kernels
from fuzz.features.csmith import INCLUDE_FLAG, csmith_programs
from fuzz.features.linkage import weak_references
from fuzz.jobs import JOBS, Job

# Each job comes up as often as its weight says, and the first round has them all.
_ROTATION = [
    job for turn in range(max(job.weight for job in JOBS.values())) for job in JOBS.values() if job.weight > turn
]


def job_of(seed: int) -> Job:
    return _ROTATION[seed % len(_ROTATION)]


def generate(seed: int) -> Case:
    random, job = Random(seed), job_of(seed)
    language = Language.CXX if random.random() < 0.4 else Language.C
    subject = Image.LIBRARY if job.makes_libraries and random.random() < 0.25 else Image.PROGRAM
    case = Case(
        job.name,
        language,
        _lay_out_units(random, job, subject),
        subject,
        level=random.choice(flags.LEVELS),
        options=tuple(flags.draw(random, job.options)),
        parts=random.choice(job.parts),
    )
    case = _with_link_flags(random, job, case)
    case = _with_compile_flags(random, job, case)
    return _with_features(random, case)


def _lay_out_units(random: Random, job: Job, subject: Image) -> tuple[Unit, ...]:
    """Three units, of which at least one is Rabbet's. Each further one would cost a tenth of a second."""
    has_library = subject is Image.LIBRARY or random.random() < 0.2
    units = [Unit("main", Image.PROGRAM), Unit("one", subject), Unit("two", Image.LIBRARY if has_library else subject)]
    chosen = random.choice([unit for unit in units if unit.image is subject])

    def vary(unit: Unit) -> Unit:
        if unit is chosen:
            return replace(unit, by_rabbet=True)
        by_gcc = random.random() < 0.3
        is_native = by_gcc or random.random() < 0.1
        # Nothing would bring a member into a library.
        is_member = unit.name != "main" and unit.image is Image.PROGRAM and random.random() < 0.35
        is_seen = job.takes_all_units and unit.image is subject and not is_native and (job.is_lto or not is_member)
        archive = random.choice(list(Archive)) if is_member else None
        return replace(unit, archive=archive, by_gcc=by_gcc, by_rabbet=is_seen)

    units = list(map(vary, units))
    if subject is Image.PROGRAM and random.random() < 0.08:
        units.append(Unit("spare", subject, archive=Archive.PLAIN, by_rabbet=job.is_lto, is_called=False))
    random.shuffle(units)
    return tuple(units)


def _with_link_flags(random: Random, job: Job, case: Case) -> Case:
    if not job.takes_link_flags:
        return case
    # An object of rabbet-cc's must suit any linker.
    chosen = ["-fuse-ld=bfd"] if job.name == "cc" and random.random() < 0.25 else flags.draw(random, flags.FOR_LLD)
    chosen += flags.draw(random, flags.FOR_ANY_LINKER)
    if job.name == "offload":  # clang's own link loses the table of kernels.
        chosen = [flag for flag in chosen if flag != "-Wl,--gc-sections"]
    if case.subject is Image.LIBRARY:
        chosen += flags.draw(random, flags.FOR_A_LIBRARY)
    elif job.links_with_driver:
        alone = [] if case.units_of(Image.LIBRARY) else flags.draw(random, flags.FOR_A_PROGRAM_ALONE)
        if "-static-pie" in alone:  # Its start-up code cannot relocate a program that exports thread-locals.
            chosen = [flag for flag in chosen if flag != "-Wl,--export-dynamic"]
        chosen += alone or flags.draw(random, flags.FOR_A_PROGRAM)
    return replace(case, link_flags=tuple(chosen))


def _with_compile_flags(random: Random, job: Job, case: Case) -> Case:
    everywhere = flags.draw(random, flags.CODE_MODELS_OF_C if case.language is Language.C else flags.CODE_MODELS_OF_CXX)
    for_link_too = flags.draw(random, flags.FOR_EVERY_COMMAND) if job.is_driver else []
    if any(unit.by_gcc for unit in case.units):
        for_link_too = []
    fat = ["-ffat-lto-objects"] if job.name == "cc-lto" and random.random() < 0.1 else []
    has_fixed_address = case.subject is Image.LIBRARY or not {"-static", "-no-pie"}.isdisjoint(case.link_flags)
    kinds_of_lto = random.choice(flags.KINDS_OF_LTO)

    def relocation_model(unit: Unit) -> str:
        if unit.image is Image.LIBRARY:
            return "-fPIC"
        may_be_fixed = has_fixed_address and (job.is_driver or not unit.by_rabbet)
        return random.choice(["-fPIC", "-fPIE", "-fPIE", *["-fno-pic"] * (4 if may_be_fixed else 0)])

    def flags_of(unit: Unit) -> list[str]:
        chosen = [random.choice(flags.LEVELS), relocation_model(unit)]
        if unit.by_gcc:
            return chosen + flags.draw(random, flags.FOR_GCC)
        chosen += [*everywhere, *for_link_too, *flags.draw(random, flags.KEPT_IN_IR)]
        if job.is_driver or not unit.by_rabbet:
            chosen += flags.draw(random, flags.FOR_CODE_GENERATOR)
        if job.is_lto and unit.by_rabbet:
            chosen += [random.choice(kinds_of_lto), *fat]
        return chosen

    link_flags = [*case.link_flags, *for_link_too, *fat]
    if job.name == "cc-lto":  # Build systems repeat these for the link, where the driver hands some on to lld.
        link_flags += flags.draw(random, flags.FOR_CODE_GENERATOR, flags.ALSO_FOR_THE_LINK)
    units = tuple(replace(unit, flags=tuple(flags_of(unit))) for unit in case.units)
    return replace(case, units=units, link_flags=tuple(link_flags))


def _with_features(random: Random, case: Case) -> Case:
    if case.language is Language.CXX:
        chosen = random.sample(features.FOR_CXX, 2) + random.sample(features.FOR_BOTH, 2)
    elif random.random() < 0.25:
        chosen = [csmith_programs, *random.sample(features.FOR_C, 2)]
        case = replace(case, units=tuple(replace(unit, flags=(*unit.flags, INCLUDE_FLAG)) for unit in case.units))
    else:
        chosen = random.sample(features.FOR_C, 6)
    for flag in (*case.link_flags, *(flag for unit in case.units if unit.by_rabbet for flag in unit.flags)):
        chosen += features.PROVOKED_BY.get(flag, [])
    if JOBS[case.job].is_lto and random.random() < 0.6:
        chosen = [feature for feature in chosen if feature not in features.AGAINST_INPUTS_APART]
    if case.job == "offload":
        chosen.append(kernels)
    if not all(unit.is_called for unit in case.units):
        chosen.append(weak_references)

    drafts = {feature: Draft(feature.__name__, case, random) for feature in chosen}
    for feature, draft in drafts.items():
        feature(draft)
    return replace(case, pieces=_interleave(random, [draft.pieces for draft in drafts.values()]))


def _interleave(random: Random, lists: list[list[Piece]]) -> tuple[Piece, ...]:
    """A part is a run of neighbours, so a feature's definitions lie far apart. They keep their own order."""
    turns = [iter(pieces) for pieces in lists]
    order = [turn for turn, pieces in zip(turns, lists, strict=True) for _ in pieces]
    random.shuffle(order)
    return tuple(map(next, order))
