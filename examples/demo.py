"""Build the program in `derive/`, edit one function, and build it again."""

import os
import shutil
import subprocess
import tempfile
import textwrap
import time
from pathlib import Path

import rabbet


def build_and_run(title: str, directory: Path) -> None:
    start = time.perf_counter()
    result = rabbet.build(sorted(directory.glob("*.c")), directory / "derive")
    print(f"\n{title}: compiled {result.compiled} of {result.parts} parts in {time.perf_counter() - start:.2f} s")
    # The parts also hold string literals and static variables, to which the compiler has given names with a dot.
    names = [name for symbols in result.recompiled for name in symbols if "." not in name]
    print(textwrap.fill(", ".join(names), 100, initial_indent="  compiled ", subsequent_indent="    "))
    print(flush=True)
    subprocess.run([result.output], check=True)


with tempfile.TemporaryDirectory() as scratch:
    # An empty cache of its own, so that the first build is always cold.
    os.environ["RABBET_CACHE_DIR"] = os.path.join(scratch, "cache")
    sources = Path(shutil.copytree(Path(__file__).with_name("derive"), Path(scratch, "derive")))
    build_and_run("Cold", sources)

    main = sources / "main.c"
    main.write_text(main.read_text().replace("height == row ? '*'", "height >= row ? '#'"))
    build_and_run("After an edit to plot()", sources)
