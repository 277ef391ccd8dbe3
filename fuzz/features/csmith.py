"""A small program of csmith's, as one function of a unit. Two of them share the names of all their statics."""

import re
import subprocess
import tempfile

from fuzz.draft import Draft

INCLUDE_FLAG = "-I/usr/include/csmith"

_SMALL = (
    "--max-funcs 3 --max-block-depth 2 --max-block-size 3 --max-expr-complexity 4 --max-array-dim 2 "
    "--max-array-len-per-dim 3 --max-struct-fields 4 --no-unions --no-packed-struct --no-argc --concise"
)
# Some of csmith's programs never end. Each loop and jump burns fuel, and the program is abandoned when that runs out.
_WITH_FUEL = """\
#include <setjmp.h>
#include "csmith.h"
static jmp_buf abandon;
static int fuel = 20000;
#define for(...) for (__VA_ARGS__) if (!--fuel) longjmp(abandon, 1); else
#define goto if (!--fuel) longjmp(abandon, 1); else goto
#define main static_main
static int main(void);
$program
#undef main
#undef goto
#undef for
static NOINLINE int run_csmith(void) { if (setjmp(abandon)) return -1; static_main(); return fuel; }
"""


def csmith_programs(draft: Draft) -> None:
    for unit in dict.fromkeys([draft.any_unit(), draft.any_unit()]):
        draft.define(unit, _WITH_FUEL, program=_generate(draft.random.randrange(1 << 30)))
        draft.show([unit], "run_csmith()")


def _generate(seed: int) -> str:
    # csmith leaves a file where it runs.
    with tempfile.TemporaryDirectory() as scratch:
        command = ["csmith", "--seed", str(seed), *_SMALL.split()]
        program = subprocess.run(command, cwd=scratch, check=True, capture_output=True, text=True, timeout=60).stdout
    return re.sub(r'(?s)/\*.*?\*/|#include "csmith.h"', "", program).strip()
