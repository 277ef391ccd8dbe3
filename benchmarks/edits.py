"""Seeded edits to one function, in IR and in C."""

import random
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import programs
from programs.cpython import CPython

SEED = 2026
STATEMENT = "{ volatile int edit = 1; }"


def reassembled(module: Path, out: Path) -> Path:
    """The module as the tool that edits it writes it. clang gives some constants another width than `llvm-as` does."""
    programs.run(*programs.tool("llvm-dis"), module, "-o", out.with_suffix(".ll"))
    programs.run(*programs.tool("llvm-as"), out.with_suffix(".ll"), "-o", out)
    return out


def edited_modules(module: Path, count: int, out: Path) -> Iterator[str]:
    """Write `out` anew for each of `count` functions, with a volatile store added to it; yield their names."""
    text = programs.run(*programs.tool("llvm-dis"), module, "-o", "-")
    headers = list(re.finditer(r"(?m)^define [^@]*@([\w.]+)\(.*\{\n(?:[\w.]+:.*\n)?", text))
    for header in random.Random(SEED).sample(headers, count):
        edit = "  %edit = alloca i32\n  store volatile i32 1, ptr %edit\n"
        out.with_suffix(".ll").write_text(text[: header.end()] + edit + text[header.end() :])
        programs.run(*programs.tool("llvm-as"), out.with_suffix(".ll"), "-o", out)
        yield header[1]


def edited_sources(sources: Sequence[Path], count: int) -> Iterator[Path]:
    """Add a volatile store to one function after another, in place, and yield each time the file that changed."""
    header = r"(?m)^(?!#|if|while|for|switch)\w[\w *]*\([^;{}]*\) ?\{$"
    functions = [(source, found[0]) for source in sources for found in re.finditer(header, source.read_text())]
    edited = 0
    for source, line in random.Random(SEED).sample(functions, len(functions)):
        # Much of a file may be switched off.
        preprocess = [*programs.tool("clang"), "-E", source]
        before, text = programs.run(*preprocess), source.read_text()
        source.write_text(text.replace(line, f"{line} {STATEMENT}", 1))
        if programs.run(*preprocess) != before:
            yield source
            if (edited := edited + 1) == count:
                return


def edited_cpython_files(python: CPython, count: int) -> Iterator[tuple[str, str]]:
    """The name and the new text of one file after another, with a line added to one of its functions."""
    chance, files = random.Random(SEED), sorted(python.sources.glob("Objects/*object.c"))
    for file in chance.sample(files, count):
        name, text = str(file.relative_to(python.sources)), file.read_text()
        compiled = _defined_in(python.tree / Path(name).with_suffix(".o"))
        headers = [found for found in re.finditer(r"(?m)^(\w+)\([^;{}]*\)\n\{$", text) if found[1] in compiled]
        end = chance.choice(headers).end()
        yield name, f"{text[:end]}\n{STATEMENT}{text[end:]}"


def edited_sqlite_sources(count: int, out: Path) -> Iterator[str]:
    """Like `edited_modules`, but each edit adds a line in the first tenth of the code, and is compiled with `-g`."""
    source = (programs.sqlite_sources() / "sqlite3.c").read_text()
    compiled = _defined_in(programs.sqlite(debug=True, optimized=False))
    headers = re.finditer(r"(?m)^(?:static|SQLITE_\w+) [\w *]+?(\w+)\([^;{}]*\)\{$", source)
    unique = [header for header in headers if header[1] in compiled and source.count(header[0]) == 1]
    for header in random.Random(SEED).sample(unique[: len(unique) // 10], count):
        copy = out.with_name("sqlite3.c")
        copy.write_text(f"{source[: header.end()]}\n{STATEMENT}{source[header.end() :]}")
        programs.compile_edited_sqlite(copy, out)
        yield header[1]


def _defined_in(module: Path) -> set[str]:
    return set(programs.run(*programs.tool("llvm-nm"), "--defined-only", "-j", module).split())
