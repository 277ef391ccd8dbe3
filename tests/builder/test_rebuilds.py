"""The cache, seen through builds: it saves work, and never changes the result."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import RABBET, behaviour, cli, emit_bitcode, llvm, many_functions, slow, write

import rabbet
from rabbet.cutter.plan.sizes import PartSizes


def module(*flags, **options):
    return emit_bitcode(write("program.c", many_functions(**options)), *flags)


def entries(scratch):
    return sorted(path for path in (scratch / "cache").rglob("*") if len(path.name) == 64)


def build(source, **options):
    result = rabbet.build(source, "program", optimize="none", **options)
    return result, Path("program").read_bytes()


@pytest.fixture(params=["one level", "shards"])
def depth(request, part_sizes):
    if request.param == "shards":
        part_sizes(PartSizes(largest=400))


@pytest.mark.parametrize("flags", [(), ("-g",)])
def test_an_edit_recompiles_one_part(depth, flags):
    cold, _ = build(module(*flags))
    assert cold.compiled == cold.parts > 8
    assert build(module(*flags))[0].cached == cold.parts

    edited = module(*flags, edited="step31")
    result, binary = build(edited)
    (recompiled,) = result.recompiled
    assert "step31" in recompiled
    assert binary == build(edited, no_cache=True)[1]


@pytest.mark.parametrize("optimize", [slow("none"), "parts"])
@pytest.mark.parametrize("flags", [slow(()), ("-g",), ("-flto=thin",)])
def test_edits_within_a_body_spare_the_other_cuts(optimize, flags):
    """Also those that change who calls whom, which the cache remembers too."""
    code = many_functions(200)
    edits = (
        ("state * 63", "state * 63 * state / (n + 7)"),
        ("step7(int n) {", "step7(int n) { step0(n);"),
        (" step9(argc + 9);", ""),
    )
    for number, (old, new) in enumerate([("", ""), *edits]):
        code = code.replace(old, new)
        bitcode = emit_bitcode(write("program.c", code), "-Xclang", "-disable-llvm-passes", *flags)
        rabbet.build(bitcode, "program", optimize=optimize, time_trace="trace")
        rabbet.build(bitcode, "expected", optimize=optimize, no_cache=True)
        assert Path("program").read_bytes() == Path("expected").read_bytes()
        cuts = [event for event in json.loads(Path("trace").read_text())["traceEvents"] if event.get("cat") == "cut"]
        assert number != 1 or len(cuts) == 1


def test_a_new_string_does_not_renumber_other_parts():
    build(module())
    result, _ = build(module(extra='int early(void) { return printf("new %d", 1) + printf("newer %d", 2); }'))
    assert result.compiled <= 2


def test_the_output_is_the_same_for_any_jobs_cache_and_directory(depth):
    bitcode = module("-g")
    _, expected = build(bitcode, jobs=1)
    assert build(bitcode, jobs=3)[1] == expected
    assert build(bitcode, jobs=5, no_cache=True)[1] == expected
    os.chdir(write("some where/else/input", bitcode).parent)
    assert build("input", no_cache=True)[1] == expected


def test_the_command_and_the_library_agree():
    source = write("program.bc", module())
    assert cli("build", source, "-o", "from-command", "--optimize", "none", "--no-cache").returncode == 0
    assert build(source)[1] == Path("from-command").read_bytes()


@pytest.mark.parametrize("damage", ["flip", slow("truncate"), slow("empty"), "swap", "delete one"])
def test_a_damaged_entry_is_rebuilt(scratch, depth, damage):
    bitcode = module()
    _, expected = build(bitcode)
    paths = entries(scratch)
    contents = [path.read_bytes() for path in paths]
    if damage == "delete one":
        next(path for path, content in zip(paths, contents, strict=True) if b"\x7fELF" in content).unlink()
    else:
        for number, (path, old) in enumerate(zip(paths, contents, strict=True)):
            flipped = old[:-9] + bytes([old[-9] ^ 1]) + old[-8:]
            path.write_bytes(
                {"flip": flipped, "truncate": old[:-1], "empty": b"", "swap": contents[number - 1]}[damage]
            )
    result, binary = build(bitcode)
    assert binary == expected
    assert result.compiled == (1 if damage == "delete one" else result.parts)
    assert build(bitcode)[0].compiled == 0


def test_every_option_is_in_the_key():
    bitcode = module(count=3)
    build(bitcode)
    assert build(bitcode, opt_level=1)[0].cached == 0
    assert build(bitcode, march="haswell")[0].compiled > 0


def test_headers_are_in_the_key():
    write("main.c", "#include <value.h>\nint main(void) { return VALUE; }")

    def value():
        rabbet.build("main.c", "program", include_dirs=["first", "second"])
        return behaviour("program")[0]

    header = write("second/value.h", "#define VALUE 1")
    assert value() == 1
    times = header.stat()
    header.write_text("#define VALUE 2")
    os.utime(header, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert value() == 2
    write("first/value.h", "#define VALUE 3")
    assert value() == 3


def test_an_unchanged_source_is_not_compiled_again():
    write("program.c", many_functions(5))
    for _ in ("cold", "cached"):
        rabbet.build("program.c", "program", stats="stats.json")
    assert json.loads(Path("stats.json").read_text())["seconds_by_action"].keys() == {"preprocess", "link"}


@pytest.mark.parametrize("count", [0, 40])
@pytest.mark.parametrize("text", ['blob: .incbin "blob"', '.macro m n\n\\n: .INCBIN "blob"\n.endm\nm blob'])
def test_a_file_that_assembly_includes_is_never_stale(count, text):
    included = f'extern char blob[]; __asm__(".data\\n" {json.dumps(text)} "\\n.text");'
    write("program.c", many_functions(count, extra=included).replace('printf("%u\\n", state)', "puts(blob)"))
    for text in (b"old", b"new"):
        write("blob", text + b"\0")
        rabbet.build("program.c", "program")
        assert behaviour("program")[1] == text + b"\n"


def test_a_warning_is_given_again_from_the_cache():
    write("main.c", "#warning mind the gap\nint main(void) {}")
    for _ in ("cold", "cached"):
        with pytest.warns(rabbet.RabbetWarning, match="mind the gap"):
            rabbet.build("main.c", "program")


def test_concurrent_builds_share_a_cache_that_keeps_evicting(monkeypatch):
    source = write("program.bc", module())
    _, expected = build(source, no_cache=True)
    monkeypatch.setenv("RABBET_CACHE_SIZE", "20K")
    builds = [subprocess.Popen([*RABBET, "build", source, "-o", f"out{n}", "--optimize", "none"]) for n in range(5)]
    assert cli("cache", "clear").returncode == 0
    assert [process.wait() for process in builds] == [0] * 5
    assert {Path(f"out{n}").read_bytes() for n in range(5)} == {expected}


def test_an_unwritable_cache_is_only_a_warning(monkeypatch):
    monkeypatch.setenv("RABBET_CACHE_DIR", str(write("a file", "").absolute()))
    with pytest.warns(rabbet.RabbetWarning, match="cannot write to the cache") as caught:
        assert build(module())[0].cached == 0
    assert len(caught) == 1


def test_a_module_of_data_is_neither_surveyed_nor_cut():
    nodes = "".join(f"const void *const n{at} = &n{at - 1};" for at in range(1, 3000))
    source = write("data.c", f"const void *const n0; {nodes} int main(void) {{ return n2999 != &n2998; }}")
    assert rabbet.build(source, "program", stats="stats.json").parts == 1
    assert "cut" not in json.loads(Path("stats.json").read_text())["seconds_by_action"]
    assert behaviour("program")[0] == 0


def test_an_edit_that_leaves_mostly_data_gives_the_cold_build():
    def with_steps(steps):
        def function(name, count):
            code = "".join(f"%v{n + 1} = {('xor', 'mul')[n % 2]} i32 %v{n}, %v0\n" for n in range(count))
            return f"define i32 @{name}(i32 %v0) {{\n{code} ret i32 %v{count} }}\n"

        text = "".join(f"@data{n} = global i32 {n}\n" for n in range(2000))
        text += function("main", steps) + "".join(function(f"f{n}", 680) for n in range(39))
        return llvm("opt", "-passes=strip", write("data.ll", text), "-o", "-")

    assert build(with_steps(4000))[0].parts > 1
    result, binary = build(with_steps(10))
    assert result.parts == 1
    assert binary == build(with_steps(10), no_cache=True)[1]
