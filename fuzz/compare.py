"""`python compare.py REFERENCE RESULT [IGNORED...]` compares what two sides have left in their directories.

IGNORED are the starts of the names of segments and symbols that do not count.
This file is copied beside each failure, and so imports nothing from this package.
"""

import difflib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

_IMAGES = ("library.so", "program")
_LARGE_SECTIONS = (".lbss", ".ldata", ".lrodata")


class Difference(NamedTuple):
    aspect: str
    detail: str


def differences(reference: Path, result: Path, ignored: Sequence[str] = ()) -> Iterator[Difference]:
    def compare(aspect: str, *sides: list[str]) -> Iterator[Difference]:
        expected, found = ([line for line in side if not line.startswith(tuple(ignored))] for side in sides)
        if expected != found:
            lines = difflib.unified_diff(expected, found, lineterm="", n=0)
            yield Difference(aspect, "\n".join(line for line in lines if not line.startswith(("@@", "---", "+++"))))

    yield from compare("output", _output(reference), _output(result))
    for name in _IMAGES:
        if (result / name).exists():  # `rabbet run` leaves no program.
            with open(reference / name, "rb") as first, open(result / name, "rb") as second:
                expected, found = ELFFile(first), ELFFile(second)
                yield from compare(f"segments of {name}", _segments(expected), _segments(found))
                yield from compare(f"dynamic symbols of {name}", *_comparable(_symbols(expected), _symbols(found)))


def _output(directory: Path) -> list[str]:
    return (directory / "output").read_text(errors="backslashreplace").splitlines()


def _segments(image: Any) -> list[str]:
    def flags(bits: int) -> str:
        return "".join(letter for bit, letter in ((4, "R"), (2, "W"), (1, "X")) if bits & bit)

    kinds = {f"{segment['p_type']} {flags(segment['p_flags'])}" for segment in image.iter_segments()}
    return [image["e_type"], *sorted(kinds)]


def _symbols(image: Any) -> dict[str, str]:
    """All but what comes from the system's libraries: which of those a program calls is the optimizer's choice."""
    table, versions = image.get_section_by_name(".dynsym"), image.get_section_by_name(".gnu.version")
    needs = image.get_section_by_name(".gnu.version_r")
    needed = {name["vna_other"] for _, names in needs.iter_versions() for name in names} if needs else set()
    sections = [section.name for section in image.iter_sections()]
    described = {}
    for index, symbol in enumerate(table.iter_symbols() if table else ()):
        version = versions.get_symbol(index)["ndx"] if versions else "VER_NDX_GLOBAL"
        if symbol.name and version not in needed:
            described[symbol.name] = _describe(symbol, version, sections)
    return described


def _describe(symbol: Any, version: object, sections: list[str]) -> str:
    kind, binding, section = symbol["st_info"]["type"], symbol["st_info"]["bind"], symbol["st_shndx"]
    if section == "SHN_UNDEF":
        return f"{binding} undefined"
    text = f"{binding} {kind} {symbol['st_other']['visibility']} {version}"
    if kind == "STT_OBJECT" and isinstance(section, int):
        text += f", {symbol['st_size']} bytes"
        # Code of the small model may not reach these.
        text += f" in {sections[section]}" if sections[section] in _LARGE_SECTIONS else ""
    return text


def _comparable(expected: dict[str, str], found: dict[str, str]) -> tuple[list[str], list[str]]:
    """An inline function or a template of C++ has a symbol only if some use of it was not inlined."""

    def listed(symbols: dict[str, str], others: dict[str, str]) -> list[str]:
        return [
            f"{name}: {text}"
            for name, text in sorted(symbols.items())
            if name in others or not (name.startswith("_Z") and text.startswith("STB_WEAK"))
        ]

    return listed(expected, found), listed(found, expected)


if __name__ == "__main__":
    all_found = list(differences(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    print("\n".join(f"{aspect}:\n{detail}" for aspect, detail in all_found) or "no difference")
    sys.exit(bool(all_found))
