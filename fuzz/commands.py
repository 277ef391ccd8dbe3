"""Shell commands that several jobs have in common."""

from collections.abc import Iterable

from fuzz.case import Archive, Case, Image, Language, Unit


def words(*items: str | Iterable[str]) -> str:
    return " ".join(word for item in items for word in ([item] if isinstance(item, str) else item))


def clang(case: Case) -> str:
    return "clang++" if case.language is Language.CXX else "clang"


def rabbet_cc(case: Case) -> str:
    return "rabbet-c++" if case.language is Language.CXX else "rabbet-cc"


def rabbets_units(case: Case) -> list[Unit]:
    return [unit for unit in case.units if unit.by_rabbet]


def compile_unit(case: Case, unit: Unit, *action: str, compiler: str = "") -> str:
    gcc = "g++" if case.language is Language.CXX else "gcc"
    return words(compiler or (gcc if unit.by_gcc else clang(case)), "-w", unit.flags, "-c", action, case.file_of(unit))


def prepare_the_rest(case: Case) -> list[str]:
    """Make the objects, archives and library that Rabbet has no hand in."""
    steps = [compile_unit(case, unit) for unit in case.units if not unit.by_rabbet]
    if case.subject is Image.PROGRAM and case.units_of(Image.LIBRARY):
        steps.append(words(clang(case), "-fuse-ld=lld", inputs(case, Image.LIBRARY), output(Image.LIBRARY)))
    return steps


def make_archives(case: Case) -> list[str]:
    steps = []
    for archive in Archive:
        if members := [unit for unit in case.units if unit.archive is archive]:
            tool = "llvm-ar" if any(unit.by_rabbet for unit in members) else "ar"
            mode = "rcsT" if archive is Archive.THIN else "rcs"
            steps.append(words(tool, mode, archive.value, (f"{unit.name}.o" for unit in members)))
    return steps


def inputs(case: Case, image: Image, instead: dict[Unit, str] | None = None) -> list[str]:
    """The files of a link. A unit is its object, unless `instead` names something else."""
    units = case.units_of(image)
    files = [(instead or {}).get(unit, f"{unit.name}.o") for unit in units if not unit.archive]
    archives = [unit.archive.value for unit in units if unit.archive]
    # lld looks back into an earlier archive by itself. GNU ld needs a second mention.
    files += [*dict.fromkeys(archives)] * (2 if "-fuse-ld=bfd" in case.link_flags else 1)
    if image is Image.PROGRAM and case.units_of(Image.LIBRARY):
        files.append(f"./{Image.LIBRARY.value}")
    return [file for file in files if file]


def output(image: Image) -> list[str]:
    return [*["-shared"] * (image is Image.LIBRARY), "-o", image.value]


def link(case: Case, *flags: str, instead: dict[Unit, str] | None = None, driver: str = "") -> str:
    """Link the subject, with clang's command line."""
    files = inputs(case, case.subject, instead)
    return words(driver or clang(case), "-fuse-ld=lld", flags, files, case.all_link_flags(), output(case.subject))


def finish(case: Case) -> list[str]:
    """Run the subject, which is linked by now. A library needs its program first."""
    run = f"run ./{Image.PROGRAM.value}"
    if case.subject is Image.PROGRAM:
        return [run]
    is_fixed = any("-fno-pic" in unit.flags for unit in case.units)
    files = inputs(case, Image.PROGRAM)
    return [words(clang(case), "-fuse-ld=lld", ["-no-pie"] * is_fixed, files, output(Image.PROGRAM)), run]
