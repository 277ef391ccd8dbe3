"""A case: a program, its flags, and the job that Rabbet does on it. Plain data, so that it can be shrunk."""

import enum
from dataclasses import dataclass

EXIT_STATUS = 7
"""Of every program. It is not 0, so that one which ends early is noticed."""

_PRELUDE = """\
int printf(const char *, ...);
#define API __attribute__((visibility("default")))
#define NOINLINE __attribute__((noinline))
#define OPAQUE(value) ({ __typeof__(1 ? (value) : 0) volatile opaque = (value); opaque; })
#define SHOW(...) printf("%s = %ld\\n", #__VA_ARGS__, (long)(__VA_ARGS__))\
"""
# Names that start with `api_` may be used from another image. Those with `own_` are not.
VERSION_SCRIPT = "V1 { global: api_*; _Z*; __emutls_v.*; local: *; };\n"


class Language(enum.Enum):
    C = "c"
    CXX = "cpp"


class Image(enum.Enum):
    PROGRAM = "program"
    LIBRARY = "library.so"


class Archive(enum.Enum):
    PLAIN = "plain.a"
    THIN = "thin.a"


class Place(enum.Enum):
    DECLARATION = enum.auto()
    DEFINITION = enum.auto()
    STATEMENT = enum.auto()
    """In the unit's entry, which `main` calls."""
    LINK_FLAG = enum.auto()


@dataclass(frozen=True)
class Unit:
    """A translation unit."""

    name: str
    image: Image
    flags: tuple[str, ...] = ()
    archive: Archive | None = None
    by_gcc: bool = False
    by_rabbet: bool = False
    is_called: bool = True


@dataclass(frozen=True)
class Piece:
    """Some text that a feature has added."""

    feature: str
    place: Place
    text: str
    unit: str | None = None
    """None is every unit."""


@dataclass(frozen=True)
class Case:
    job: str
    language: Language
    units: tuple[Unit, ...]
    """In the order of the link. One is named `main`."""
    subject: Image = Image.PROGRAM
    """The image that Rabbet works on, and that takes the link flags."""
    pieces: tuple[Piece, ...] = ()
    link_flags: tuple[str, ...] = ()
    level: str = "-O2"
    """For what is done to IR. Each unit has a level of its own for its source."""
    options: tuple[str, ...] = ()
    """Those that only Rabbet takes."""
    parts: int = 3
    """How many each module is cut into. With 1, Rabbet's own thresholds hold."""

    def units_of(self, image: Image) -> list[Unit]:
        return [unit for unit in self.units if unit.image is image]

    def all_link_flags(self) -> list[str]:
        return [*self.link_flags, *(piece.text for piece in self.pieces if piece.place is Place.LINK_FLAG)]

    def file_of(self, unit: Unit) -> str:
        return f"{unit.name}.{self.language.value}"

    def source_of(self, unit: Unit) -> str:
        def texts(place: Place) -> list[str]:
            return [piece.text for piece in self.pieces if piece.place is place and piece.unit in (None, unit.name)]

        lines = [_PRELUDE, *texts(Place.DECLARATION), *texts(Place.DEFINITION)]
        lines += [f"API void api_{unit.name}(void) {{", *(f"  {text}" for text in texts(Place.STATEMENT)), "}"]
        if self.language is Language.CXX:
            lines = ['extern "C" {', *lines, "}"]
        return "\n".join([*lines, *(self._main() if unit.name == "main" else [])]) + "\n"

    def _main(self) -> list[str]:
        linkage = 'extern "C" ' if self.language is Language.CXX else ""
        entries = [f"api_{unit.name}" for unit in self.units if unit.is_called]
        calls = " ".join(f"{entry}();" for entry in entries)
        declarations = [f"{linkage}API void {entry}(void);" for entry in entries]
        return [*declarations, f"int main(void) {{ {calls} return {EXIT_STATUS}; }}"]
