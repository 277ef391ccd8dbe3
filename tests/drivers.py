"""Running `rabbet-cc` beside clang and lld, on the same command line."""

import json
import os
import subprocess
from pathlib import Path

from support import CC, CXX, behaviour, llvm, many_functions, write

from programs import tool

KINDS = {"native": "-fno-lto", "full": "-flto=full", "thin": "-flto=thin"}


def run(command, *arguments, **options):
    done = subprocess.run([*command, *map(str, arguments)], capture_output=True, timeout=300, **options)
    return done.returncode, done.stdout, done.stderr


def files_here():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def as_clang_does(*arguments, cxx=False, compare_files=True, **options):
    """Run both in the same directory, and compare all that they say and leave."""
    before = files_here()
    expected, made = run(tool("clang++" if cxx else "clang"), *arguments, **options), files_here()
    for path in made.keys() - before.keys():
        os.unlink(path)
    assert run([CXX if cxx else CC], *arguments, **options) == expected
    assert files_here() == made if compare_files else files_here().keys() == made.keys()
    assert not os.listdir(os.environ["TMPDIR"])
    return expected


def large(extra="", name="large.c", **options):
    return write(name, many_functions(400, extra=extra, **options))


def cut(*arguments):
    """Run a command that must have gone through the cutter, and give its statistics."""
    stats = Path("stats.json")
    assert run([CC], *arguments, env={**os.environ, "RABBET_STATS": str(stats)}) == (0, b"", b"")
    counts = json.loads(stats.read_text())
    stats.unlink()
    assert counts["parts"] > 1
    return counts


def compiled(name, kind, code="", *flags):
    """An object that announces itself when the program starts."""
    announce = f'int puts(const char *); __attribute__((constructor)) static void hello(void) {{ puts("{name}"); }}\n'
    source = write(f"{name}.c", announce + code)
    llvm("clang", "-O2", "-fPIC", KINDS[kind], *flags, "-c", source, "-o", f"{name}.o")
    return f"{name}.o"


def archive(name, *members, thin=False):
    llvm("llvm-ar", "qc" + "T" * thin, name, *members)
    return name


def attempt(command, *arguments):
    done = subprocess.run([*command, "-O2", "-flto", *arguments], capture_output=True, timeout=120)
    return done.returncode, done.stderr.decode()


def linked_by_rabbet(*arguments, driver=CC):
    """Link, and give the number of parts: none if it was all left to lld."""
    done = subprocess.run(
        [driver, "-O2", "-flto", *arguments], env={**os.environ, "RABBET_STATS": "stats.json"}, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    assert not os.listdir(os.environ["TMPDIR"])
    return json.loads(Path("stats.json").read_text())["parts"]


def as_lld_links(*arguments, parts=True):
    assert attempt(tool("clang"), "-fuse-ld=lld", *arguments, "-o", "expected") == (0, "")
    assert bool(linked_by_rabbet(*arguments, "-o", "program")) == parts
    assert behaviour("program") == behaviour("expected")
    return behaviour("program")[1].decode().split()


def fallbacks():
    """The reasons in the statistics of the last link."""
    return " ".join(fallback["reason"] for fallback in json.loads(Path("stats.json").read_text())["fallbacks"])


def has_instructions(feature):
    return f" {feature} " in Path("/proc/cpuinfo").read_text()
