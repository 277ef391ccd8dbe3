import hashlib
import subprocess

import pytest
from support import emit_bitcode, in_order, llc_and_link, llvm, needs, write

import rabbet

FIRST = """\
enum wood { OAK = 3, ASH };
static volatile int counter = 11;
static const int folded = 77;
struct board { int width; const char *name; } plank = {4, "plank"};
int other(void);
__attribute__((noinline)) static int measure(struct board *board, int extra) {
  static volatile int calls = 40;
  calls++;
  return board->width + extra + counter + folded + OAK;
}
int main(void) { return measure(&plank, 2) + other(); }
"""
SECOND = """\
static volatile int counter = 22;
int other(void) {
  return counter;
}
"""


def debug_session(program):
    commands = ["break first.c:9", "break other", "run", "bt", "p *board", "p counter", "p calls", "p (int) ASH"]
    commands += ["p folded", "continue", "p counter"]
    arguments = [word for command in commands for word in ("-ex", command)]
    return subprocess.run(["gdb", "-nx", "-batch", *arguments, program], capture_output=True, text=True).stdout


@pytest.fixture
def module():
    return rabbet.link(
        [emit_bitcode(write(name, text), "-O0", "-g") for name, text in (("first.c", FIRST), ("second.c", SECOND))]
    )


@needs("gdb")
@pytest.mark.parametrize("route", ["build", "split", "split and link"])
def test_gdb_shows_names_lines_and_variables(module, finest_parts, route):
    if route == "build":
        assert rabbet.build(module, "program", optimize="none").parts > 5
    else:
        parts = in_order(rabbet.split(module, 8))
        llc_and_link(parts if route == "split" else [rabbet.link(parts)], "program")
    llvm("llvm-dwarfdump", "--verify", "program")
    session = debug_session("program")
    for shown in (
        "measure (board=",
        "extra=2) at first.c:9",
        "in main () at first.c:11",
        "width = 4",
        "$3 = 41",
        "$4 = 4",
    ):
        assert shown in session
    assert "$5 = 77" in session
    if route == "build":
        # Each part describes the statics that it uses, so two of one name are told apart.
        assert "$2 = 11" in session
        assert "$6 = 22" in session


def test_the_output_has_the_real_source_checksum(module, finest_parts):
    for _ in ("cold", "cached"):
        rabbet.build(module, "program", optimize="none")
        lines = llvm("llvm-dwarfdump", "--debug-line", "program").decode().splitlines()
        found = {line.split()[-1] for line in lines if "md5_checksum" in line}
        assert found == {hashlib.md5(text.encode()).hexdigest() for text in (FIRST, SECOND)}


def test_invalid_debug_info_is_dropped_with_a_warning():
    source = """define i32 @main() { ret i32 0 }
        !llvm.dbg.cu = !{!1}
        !llvm.module.flags = !{!0}
        !0 = !{i32 2, !"Debug Info Version", i32 3}
        !1 = !{}"""
    with pytest.warns(rabbet.RabbetWarning, match="invalid") as caught:
        assert rabbet.build(rabbet.IR(source), "program").parts == 1
    assert any("debug info" in str(warning.message) for warning in caught)
