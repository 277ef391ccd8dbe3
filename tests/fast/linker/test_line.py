import pytest
from support import MAIN, write

from rabbet.codegen.levels import LEVELS
from rabbet.cutter import promoted_names
from rabbet.inputs.sources import Format, NamedModule
from rabbet.linker.line import LinkerFlag, LinkLine, Object
from rabbet.linker.lto.backend import lto_backend
from rabbet.linker.lto.options import Effect, read_options
from rabbet.linker.scratch import link_scratch
from rabbet.system.errors import HandOver


@pytest.fixture
def line():
    inputs = [write("x.a", "!<arch>\n"), write("a.ll", MAIN), LinkerFlag("-lz"), write("b.c", "int b;")]
    return LinkLine.from_keywords(inputs, libraries="m", library_dirs=["lib"], linker_flags=["-Wl,-z,now"])


def names(line):
    return [item[0] for item in line.items]


def test_keywords_follow_the_inputs(line):
    assert names(line) == ["x.a", "a.ll", "-lz", "b.c", "-Llib", "-z", "now", "-lm"]
    assert (line.libraries, line.library_dirs, line.paths) == (["z", "m"], ["lib"], ["x.a", "a.ll", "b.c"])
    assert [item.format for item in line.code_inputs] == [Format.TEXT, Format.SOURCE]


def test_code_is_replaced_in_its_place(line):
    modules = [NamedModule("one", b"1"), NamedModule("two", b"2")]
    assert line.with_modules(modules).modules == modules
    compiled = line.with_code([[Object("a0", b""), Object("a1", b"")], [Object("b0", b"", module=1)]])
    assert names(compiled)[:5] == ["x.a", "a0", "a1", "-lz", "b0"]
    assert (line.next_module_number, compiled.next_module_number) == (0, 2)
    assert [names(side)[:2] for side in line.around_code()] == [["x.a"], ["-lz", "-Llib"]]


def test_messages_name_the_inputs_and_not_their_scratch_files():
    with link_scratch() as scratch:
        (path,) = scratch.arguments_for(LinkLine([Object("main.c", b"code")]))
        said = f"ld.lld: error: duplicate symbol: f{promoted_names.numbered(promoted_names.SUFFIX, 3)} in {path}"
        assert scratch.readable(said) == "duplicate symbol: f in main.c"


def test_lld_options_are_sorted_by_their_effect():
    options = read_options(["a.o", "-Map", "map", "--gc-sections", "-y", "f", "--no-gc-sections", "-lm"])
    assert options.spelled() == ["a.o", "--gc-sections", "--no-gc-sections", "-lm"]
    assert options.spelled(Effect.REPORTS_OUTPUT)[1:3] == ["-Map", "map"]
    assert not options.is_on("gc-sections")


def test_the_compiler_is_set_up_as_llds():
    backend = lto_backend(read_options(["-pie", "-plugin-opt=O3", "-plugin-opt=mcpu=znver2", "-mllvm", "-crel"]))
    assert (backend.level, backend.is_pic, backend.processor) == (LEVELS["3"], True, "znver2")
    assert "-crel" in backend.llc_flags
    with pytest.raises(HandOver, match="inline-threshold"):
        lto_backend(read_options(["-mllvm", "-inline-threshold=1"]))
