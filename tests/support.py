"""Building and running programs with LLVM's own tools, which are what Rabbet is compared with."""

import os
import random
import shutil
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest
from stock_tools import command_for

import programs
import rabbet
from rabbet.arch import HOST_PROCESSOR
from rabbet.cutter.plan.sizes import PartSizes

ALL_CASES = sorted(path for path in (Path(__file__).parent / "cases").iterdir() if path.suffix != ".md")
PORTABLE_CASES = [path for path in ALL_CASES if "target triple" not in path.read_text()]
CASES = ALL_CASES if HOST_PROCESSOR == "x86_64" else PORTABLE_CASES
RABBET = [sys.executable, "-m", "rabbet"]
CC, CXX = (str(Path(sys.executable).with_name(name)) for name in ("rabbet-cc", "rabbet-c++"))
FINEST = PartSizes(parts_wanted=96, smallest=0, largest_tree=0, in_a_link=1, heeds_overhead=False)
MAIN = "define i32 @main() {\n  ret i32 7\n}\n"
UNSELECTABLE = "define i32 @main(i32 %n) {\n  %x = call i32 @llvm.x86.bmi.bextr.32(i32 %n, i32 %n)\n  ret i32 %x\n}"


on_x86 = pytest.mark.skipif(HOST_PROCESSOR != "x86_64", reason="it is written for x86-64")
not_emulated = pytest.mark.skipif("EMULATED" in os.environ, reason="qemu-user does not do this as the kernel does")


def llvm(name, *arguments, stdin=None):
    done = subprocess.run(command_for(name, arguments, stdin), input=stdin, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def cli(*arguments, **options):
    return subprocess.run([*RABBET, *map(str, arguments)], capture_output=True, timeout=120, **options)


def error_of(done, status=1):
    """The message of a command that must have failed with one clear error."""
    message = done.stderr.decode(errors="replace")
    assert (done.returncode, message.count("rabbet: error: ")) == (status, 1), message
    assert message.startswith("rabbet: error: ")
    assert "Traceback" not in message
    assert "internal error" not in message
    return message


def behaviour(program, *arguments):
    done = subprocess.run([Path(program).absolute(), *arguments], capture_output=True, timeout=60)
    return done.returncode, done.stdout


def write(name, content):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def emit_bitcode(source, *flags):
    """What `clang -O2` hands to its code generator. IR goes through unchanged."""
    source = Path(source)
    # Many tests compile each case. Debug info would name the directory of the first.
    return (_case_bitcode if source in CASES and "-g" not in flags else _bitcode)(source, *flags)


def _bitcode(source, *flags):
    if source.suffix == ".ll":
        return llvm("llvm-as", source, "-o", "-")
    standard = ["-std=c++20"] if source.suffix == ".cpp" else []
    return llvm("clang", "-w", "-O2", *standard, *flags, "-c", "-emit-llvm", source, "-o", "-")


_case_bitcode = cache(_bitcode)


def text_of(bitcode):
    return llvm("llvm-dis", stdin=bitcode).decode(errors="replace")


def llc(bitcode, name):
    llvm("llc", "-O2", "-relocation-model=pic", "-filetype=obj", "-o", name, stdin=bitcode)
    return name


def link_natively(output, *arguments):
    llvm("clang++", "-w", "-fuse-ld=lld", "-Wl,--as-needed", *arguments, "-o", output)
    return output


def llc_and_link(bitcodes, output, *flags):
    objects = [llc(bitcode, f"{output}-{number}.o") for number, bitcode in enumerate(bitcodes)]
    return link_natively(output, *objects, *flags)


def in_order(parts):
    return [part.bitcode for part in sorted(parts, key=lambda part: part.index)]


def symbols(path, *flags):
    """Each symbol's letter, as `nm` prints it."""
    lines = llvm("llvm-nm", "--format=posix", *flags, path).decode(errors="replace").splitlines()
    return dict(line.split()[:2] for line in lines)


def needs(program):
    """Skip where an optional program is missing, but never in CI, which installs them all."""
    missing = shutil.which(program) is None and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def many_functions(count=60, edited=None, extra=""):
    """A C program of many parts, which prints a checksum. `edited` names a function to change."""
    lines = ["#include <stdio.h>", "static unsigned state = 1;", extra]
    for number in range(count):
        step = 1000 if f"step{number}" == edited else 1
        lines.append(
            f"__attribute__((noinline)) static void step{number}(int n) {{"
            f" for (int i = 0; i < n; i += {step}) state = state % 3 ? state * {2 * number + 3} + i : state / 3 + 1;"
            f' if (n < 0) puts("step {number} went wrong"); }}'
        )
    calls = "".join(f" step{number}(argc + {number});" for number in range(count))
    lines.append(f'int main(int argc, char **argv) {{{calls} printf("%u\\n", state); return 0; }}')
    return "\n".join(lines) + "\n"


def scrambled(path, seed):
    """A profile with the same functions and random counts, which need not be possible. No seed leaves it as it is."""
    profile, chance = rabbet.Profile.load(path), random.Random(seed)
    for counts in profile.functions.values() if seed is not None else ():
        blocks = [block.id for block in counts.blocks]
        pairs = [*counts.edges, *((chance.choice(blocks), chance.choice(blocks)) for _ in blocks)]
        for table in counts[3:]:
            table.clear()
        counts.runs.update({block: 10 ** chance.randrange(7) for block in blocks if chance.random() < 0.7})
        counts.runs[blocks[0]] += 1
        counts.edges.update({pair: 10 ** chance.randrange(7) for pair in pairs if chance.random() < 0.8})
    return profile


def traced(program, *arguments, **settings):
    """Its behaviour, and its trace."""
    environment = {"RABBET_TRACE": f"{program}.trace", **settings}
    done = subprocess.run([f"./{program}", *arguments], env=environment, stdout=subprocess.PIPE, timeout=120)
    return (done.returncode, done.stdout), rabbet.Trace.load(f"{program}.trace")


def reference(kind, module):
    """The module with a flag in every block, or always traced."""
    return programs.reference(kind, write("module.bc", module).absolute()).read_bytes()


def slow(*values):
    """A further variant of a test, which only `make test-slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def every(step, values, start=0):
    """Variants of a test, of which `make test` runs only each so many, and `make test-slow` the rest."""
    return [value if at % step == start else slow(value) for at, value in enumerate(values)]
