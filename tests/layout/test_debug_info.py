"""Debug info of a program whose code has passed through assembly text."""

import re
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from support import behaviour, llvm, write

import rabbet

APART = "__attribute__((noinline))"
SHARED = '__attribute__((noinline, section(".text.startup")))'


def counted_and_laid_out(source, **options):
    rabbet.build(source, "counting", instrument=True, **options)
    expected = behaviour("counting")
    rabbet.build(source, "app", profile="rabbet.profile", **options)
    assert behaviour("app") == expected
    for program in ("counting", "app"):
        llvm("llvm-dwarfdump", "--verify", program)


def places(program):
    """The file and line at each symbol."""
    listed = [line.split() for line in llvm("llvm-nm", "-U", program).decode().splitlines()]
    found = llvm("llvm-addr2line", "-s", f"--obj={program}", *(address for address, _, _ in listed)).decode()
    return {name: place for (_, _, name), place in zip(listed, found.splitlines(), strict=True)}


def files_by_unit(program):
    """The files that the rows of each unit's table are in."""
    with open(program, "rb") as file:
        dwarf, found = ELFFile(file).get_dwarf_info(), {}
        for unit in dwarf.iter_CUs():
            table = dwarf.line_program_for_CU(unit)
            assert table["version"] == unit["version"]
            numbers = {entry.state.file - (table["version"] < 5) for entry in table.get_entries() if entry.state}
            names = found.setdefault(unit.get_top_DIE().attributes["DW_AT_name"].value.decode(), set())
            names.update(table["file_entry"][number].name.decode() for number in numbers)
        return found


@pytest.mark.parametrize("version", [4, 5])
def test_each_unit_of_a_joined_module_has_its_own_lines(version):
    def functions(name, factor):
        return f"""extern volatile int sink; int puts(const char *);
            {SHARED} void {name}_early(void) {{ sink += {factor}; }}
            {SHARED} void {name}_later(void) {{ sink -= {factor}; }}
            {APART} void {name}(int n) {{ if (n > 9) puts("{name}"), sink++; sink *= {factor}; }}
        """

    calls = "".join(f"{name}_early(), {name}_later(), {name}(n);" for name in ("red", "blue"))
    write("red.c", functions("red", 3))
    write("blue.c", functions("blue", 5))
    write("data.c", "volatile int sink;")
    write("main.c", f"int main(int n, char **w) {{ {calls} }}")
    sources = ["red.c", "data.c", "blue.c", "main.c"]
    llvm("clang", "-O2", "-w", "-std=gnu89", f"-gdwarf-{version}", "-c", "-emit-llvm", *sources)
    counted_and_laid_out(rabbet.link([Path(name).with_suffix(".bc") for name in sources]), optimize="none")
    for program in ("counting", "app"):
        assert files_by_unit(program) == {name: {name} - {"data.c"} for name in sources}
    at = places("app")
    assert (at["red_later"], at["blue_early"], at["blue.cold"].partition(":")[0]) == ("red.c:3", "blue.c:2", "blue.c")


@pytest.mark.parametrize("version", [4, 5])
def test_folded_functions_do_not_overlap(version):
    bodies = {
        name: "for (int i = 0; i < n; i++) sink += i;" * loops
        for loops, pair in ((1, "ab"), (3, "cd"))
        for name in pair
    }
    source = "volatile int sink;\n"
    source += "".join(f"{APART} void {name}(int n) {{ {body} }}\n" for name, body in bodies.items())
    source += "int main(int n, char **w) { a(n), b(n), c(n), d(n); }"
    module = llvm("clang", "-O1", f"-gdwarf-{version}", "-c", "-emit-llvm", write("app.c", source), "-o", "-")
    counted_and_laid_out(module, optimize="none")
    assert len(set(re.findall(r"(?m)^(\w+) T [a-d]$", llvm("llvm-nm", "app").decode()))) == 2
    assert places("app")["main"] == "app.c:6"


@pytest.mark.parametrize("path", ["./app.c", './a "é".c'])
def test_a_source_that_the_table_has_under_two_spellings(path):
    name = Path(path).name
    write(name, "int main(int n, char **w) {\n  return n + 4;\n}")
    counted_and_laid_out(path, debug=True)
    assert places("app")["main"] == f"{name}:2"


def test_another_file_of_the_same_name_where_there_are_no_checksums():
    source = write("app.i", '# 1 "app.c"\nint main(int n, char **w) {\n# 7 "sub/app.c"\n  return n + 4;\n}')
    module = llvm("clang", "-O2", "-g", "-c", "-emit-llvm", source, "-o", "-")
    counted_and_laid_out(module)
    assert places("app")["main"] == "app.c:7"


def test_the_directory_of_the_build_stays_out_of_the_program(monkeypatch):
    sources = [write("a.c", "int a(int n) { return n; }"), write("b.c", "int a(int); int main() { return a(0); }")]
    module = rabbet.link([llvm("clang", "-O2", "-g", "-c", "-emit-llvm", source, "-o", "-") for source in sources])
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    rabbet.build(module, "counting", instrument=True, optimize="none")
    assert b"elsewhere" not in Path("counting").read_bytes()
