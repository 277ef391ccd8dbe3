"""What a feature writes its share of a program with."""

from collections.abc import Sequence
from random import Random
from string import Template
from textwrap import dedent
from typing import TypeVar

from fuzz.case import Case, Language, Piece, Place, Unit

T = TypeVar("T")


class Draft:
    """In a text, `$n` is a suffix that keeps this feature's names apart, and `$k` is a new random number."""

    def __init__(self, feature: str, case: Case, random: Random) -> None:
        self.case, self.random = case, random
        self.units = [unit for unit in case.units if unit.is_called]
        self.is_c = case.language is Language.C
        self.pieces: list[Piece] = []
        self._feature = feature
        # Names decide where a module is cut, so they differ from seed to seed.
        self._suffix = f"_{random.randrange(1000)}"

    def pick(self, *choices: T) -> T:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def any_unit(self) -> Unit:
        """Mostly one that Rabbet sees."""
        return self.random.choices(self.units, [3 if unit.by_rabbet else 1 for unit in self.units])[0]

    def some(self, units: Sequence[Unit]) -> list[Unit]:
        return self.random.sample(units, self.random.randint(1, len(units)))

    def image_of(self, unit: Unit) -> list[Unit]:
        """The units that are linked into one file with this one."""
        return [other for other in self.units if other.image is unit.image]

    def inlining(self) -> str:
        return self.pick("", "NOINLINE ")

    def declare(self, text: str, units: Sequence[Unit] | None = None, **values: object) -> None:
        """Ahead of all definitions, and by default in every unit, as a header would."""
        text = self._fill(text, values)
        names = [None] if units is None else [unit.name for unit in units]
        self.pieces += [Piece(self._feature, Place.DECLARATION, text, name) for name in names]

    def define(self, unit: Unit, text: str, **values: object) -> None:
        self.pieces.append(Piece(self._feature, Place.DEFINITION, self._fill(text, values), unit.name))

    def run(self, unit: Unit, text: str, **values: object) -> None:
        self.pieces.append(Piece(self._feature, Place.STATEMENT, self._fill(text, values), unit.name))

    def show(self, units: Sequence[Unit], *expressions: str, **values: object) -> None:
        for unit in units:
            for expression in expressions:
                self.run(unit, f"SHOW({expression});", **values)

    def link_with(self, flag: str) -> None:
        self.pieces.append(Piece(self._feature, Place.LINK_FLAG, self._fill(flag, {})))

    def _fill(self, text: str, values: dict[str, object]) -> str:
        return Template(dedent(text).strip()).substitute(values, n=self._suffix, k=self.random.randint(2, 99))
