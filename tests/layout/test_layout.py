"""`--profile` and `rabbet tune`: where blocks end up."""

import json
import re
import shutil
import subprocess
from collections import Counter
from html.parser import HTMLParser
from pathlib import Path

import pytest
from stock_tools import needs_lld
from support import CC, behaviour, cli, error_of, llvm, many_functions, needs, symbols, write

import rabbet
from rabbet.layout.address_map import read_address_map
from rabbet.layout.profile.counts import ProfiledBlock

# The compiler is told the opposite of what happens.
MISLED = """
    #include <stdio.h>
    volatile int sink;
    __attribute__((noinline)) void unused(void) { puts("unused"); }
    __attribute__((noinline)) int step(int i) {
      if (__builtin_expect(i >= 0, 0)) return sink += i * 3;
      unused();
      return sink = 4;
    }
    int main(int count, char **words) {
      for (int i = 0; i < 1000; i++) step(count > 5 ? -i : i);
      printf("%d\\n", sink);
    }
"""


def profiled(source, interleave=False, **options):
    rabbet.build(source, "counting", instrument=True, **options)
    expected = behaviour("counting")
    result = rabbet.build(source, "app", profile="rabbet.profile", interleave=interleave, **options)
    assert behaviour("app") == expected
    return result


def addresses():
    return {line.split()[2]: int(line.split()[0], 16) for line in llvm("llvm-nm", "-U", "app").decode().splitlines()}


def test_hot_code_comes_first_and_cold_blocks_are_split_off():
    profiled(write("app.c", MISLED), debug=True)
    at = addresses()
    assert max(at["main"], at["step"]) < min(at["unused"], at["step.cold"])
    (report,) = json.loads(llvm("llvm-readobj", "--bb-addr-map", "--elf-output-style=JSON", "app"))
    theirs = [[[b["ID"] for b in r["BB Entries"]] for r in f["Function"]["BB Ranges"]] for f in report["BBAddrMap"]]
    assert [[[b.id for b in c] for c in f.clusters] for f in read_address_map(Path("app").read_bytes())] == theirs
    llvm("llvm-dwarfdump", "--verify", "app")
    assert b"app.c:7" in llvm("llvm-symbolizer", "--obj=app", hex(at["step.cold"] + 2))
    expected = behaviour("counting", *"abcde")
    llvm("llvm-strip", "app")
    assert behaviour("app", *"abcde") == expected


def test_only_hot_parts_are_compiled_again_and_an_edited_function_is_laid_out_too():
    def version(edited=None):
        return write("app.c", many_functions(500, edited).replace("; step3(", "; if (argc < 2) return 0; step3("))

    result = profiled(version())
    assert 0 < result.compiled <= 2 < result.parts
    with pytest.warns(rabbet.RabbetWarning, match="stale for 1 of the 4 functions that ran, such as 'step1'"):
        rabbet.build(version("step1"), "app", profile="rabbet.profile")
    assert {"step0.cold", "step1.cold"} <= symbols("app").keys()


def test_a_hot_function_starts_on_a_line_of_the_cache():
    profiled(write("app.c", MISLED))
    assert addresses()["step"] % 64 == addresses()["main"] % 64 == 0


def test_identical_code_is_folded_unless_its_address_is_compared():
    twins = "".join(f"__attribute__((noinline)) int {name}(int n) {{ return n * n + 77; }}\n" for name in "abcd")
    main = "int (*volatile p)(int) = c, (*volatile q)(int) = d;"
    main += "int main(int n, char **w) { return a(n) - b(n) + (p == q); }"
    profiled(write("app.c", twins + main))
    at = addresses()
    assert (at["a"] == at["b"], at["c"] == at["d"], behaviour("app")[0]) == (True, False, 0)


def test_functions_interleave_where_the_score_says_so():
    """A dispatcher has two large arms, each of which mostly calls its own helper."""

    def arm(helper):
        work = "".join(f"sink = sink * {n + 3} + {n};" for n in range(220))
        return f"{{ {work} for (int i = 0; i < 100; i++) {helper}(); return; }}"

    helpers = "".join(f"__attribute__((noinline)) void {name}(void) {{ sink += {ord(name)}; }}\n" for name in "ab")
    dispatcher = f"__attribute__((noinline)) void big(int n) {{ if (n) {arm('a')} else {arm('b').replace('*', '^')} }}"
    main = "int main(void) { for (int i = 0; i < 10; i++) big(sink & 0 | i & 1); }"
    profiled(write("app.c", f"volatile int sink;\n{helpers}{dispatcher}\n{main}"), interleave=True)
    at = addresses()
    start, end = sorted((at["big"], at["big.__part.1"]))
    assert start < at["a"] < end or start < at["b"] < end


def test_tune_and_its_saved_profile_make_the_same_program():
    write("app.c", MISLED)
    done = cli("tune", "app.c", "-o", "a b", "--train", "{} > out.txt", "--save-profile", "p")
    assert re.search(rb"(?s)plain build.*tuned, in all.*before +after.*\ntaken branches", done.stdout), done.stderr
    assert behaviour("a b") == (0, Path("out.txt").read_bytes())
    assert rabbet.Profile.load("p").ir_counts
    rabbet.build("app.c", "again", profile="p", no_cache=True)
    assert Path("again").read_bytes() == Path("a b").read_bytes()


@needs_lld
@pytest.mark.parametrize("flags", [["-flto"], []])
def test_tuning_the_link_of_an_lto_build(flags):
    library, _, main = MISLED.partition("int main")
    write("step.c", library)
    write("main.c", f"#include <stdio.h>\nextern volatile int sink; int step(int); int main{main}")
    subprocess.run([CC, "-O2", "-flto", "-c", "step.c", "main.c"], check=True)
    llvm("llvm-ar", "rcs", "libstep.a", "step.o")
    subprocess.run([CC, "-O2", "-flto", "main.o", "libstep.a", "-o", "plain"], check=True)
    link = [*flags, "-O2", "main.o", "libstep.a"]
    assert cli("tune", *link, "-o", "app", "--train", "{}", "--save-profile", "p").stderr == b""
    assert behaviour("app") == behaviour("plain")
    assert {"main", "step"} <= {counts.name for counts in rabbet.Profile.load("p").hottest()}
    assert addresses()["step"] < addresses()["unused"]
    assert cli("build", *link, "-o", "again", "--profile", "p").stderr == b""
    assert Path("again").read_bytes() == Path("app").read_bytes()


def test_exceptions_and_backtraces_pass_through_cold_blocks():
    source = """
        #include <execinfo.h>
        #include <cstdio>
        struct Guard { ~Guard() { puts("unwound"); } };
        [[gnu::noinline]] void fail() { void *frames[20]; throw backtrace(frames, 20); }
        [[gnu::noinline]] void work(int n) { Guard guard; if (n > 1) puts("cold"), fail(), puts("not reached"); }
        int main(int n, char **) { try { work(n); } catch (int depth) { printf("%d frames\\n", depth); } }
    """
    profiled(write("app.cpp", source))
    assert "_Z4worki.cold" in addresses()
    assert behaviour("app", "fail") == behaviour("counting", "fail") == (0, b"cold\nunwound\n6 frames\n")


def test_tuning_the_layout_alone_saves_branches():
    module = llvm("clang", "-O2", "-c", "-emit-llvm", write("app.c", MISLED), "-o", "-")
    before, after = rabbet.tune(module, "app", train="{}", optimize="none").taken_branches
    assert before - after >= 1000


@pytest.mark.parametrize(
    ("train", "status", "complaint"),
    [("{}; echo broken >&2; exit 3", 1, "exit status 3\nbroken"), ("true {}", 1, "left no counts"), ("./app", 2, "{}")],
)
def test_bad_training_leaves_the_output_alone(train, status, complaint):
    write("app", "old")
    assert complaint in error_of(cli("tune", write("app.c", MISLED), "-o", "app", "--train", train), status)
    assert Path("app").read_text() == "old"


def test_show_and_its_page_keep_names_as_text():
    class Tags(HTMLParser):
        def handle_starttag(self, tag, attributes):
            seen.add(tag)

    seen, name = set(), "<script>x</script>"
    write("app.c", MISLED.replace("volatile int sink;", f'volatile int sink; int step(int) __asm__("{name}");'))
    profiled("app.c")
    done = cli("profile", "show", "rabbet.profile", "--html", "page.html")
    assert re.search(rf"1,000 .* {name}\n", done.stdout.decode()), done.stderr
    Tags().feed(page := Path("page.html").read_text())
    assert ({"svg", "path", "script", "link", "img"} & seen, "&lt;script&gt;" in page) == ({"svg", "path"}, True)


def test_branch_records_of_a_whole_run_give_the_exact_counts():
    """The records are derived by stepping through the address map as the program does."""
    rabbet.build(write("app.c", MISLED), "mapped", address_map=True)
    rabbet.build("app.c", "counting", instrument=True)
    behaviour("counting")
    exact = rabbet.Profile.load("rabbet.profile").functions
    mapped = {function.name: function for function in read_address_map(Path("mapped").read_bytes())}
    left = {counts.name: Counter(counts.edges) for counts in exact.values()}
    callers = {(c.name, block): callee for c in exact.values() for block, callee in c.calls if callee in mapped}
    branches = [(0x7F0000000000, mapped["main"].blocks[0].address)]

    def run(name, return_to):
        blocks, position = mapped[name].blocks, 0
        while True:
            block = blocks[position]
            if callee := callers.get((name, block.id)):
                branches.append((block.call_ends[0] - 5, mapped[callee].blocks[0].address))
                run(callee, block.call_ends[0])
            ways = [edge for edge in left[name].most_common() if edge[0][0] == block.id and edge[1]]
            if not ways:
                return branches.append((block.address + block.size - 1, return_to))
            left[name][ways[0][0]] -= 1
            following = [other.id for other in blocks].index(ways[0][0][1])
            if following != position + 1:
                branches.append((block.address + block.size - 2, blocks[following].address))
            position = following

    run("main", 0x7F0000000005)
    stack = " ".join(f"{source:#x}/{target:#x}/P/-/-/0" for source, target in reversed(branches))
    assert (
        cli("profile", "import", write("perf.txt", f" 1234 {stack}\n"), "--binary", "mapped", "-o", "p").stderr == b""
    )
    imported = rabbet.Profile.load("p").functions
    assert {key: c.edges for key, c in imported.items()} == {key: c.edges for key, c in exact.items()}
    assert sum(imported[mapped["main"].name, mapped["main"].fingerprint].calls.values()) == 1000
    assert "--address-map" in error_of(cli("profile", "import", "perf.txt", "--binary", shutil.which("sh"), "-o", "p"))
    assert "none of its records" in error_of(cli("profile", "import", "app.c", "--binary", "mapped", "-o", "p"))


@needs("perf")
def test_perfs_plain_samples_find_the_hot_path():
    # Some processors deliver a timer's interrupt only after a slow instruction, so the hot path needs one.
    longer = MISLED.replace("i < 1000", "i < 100000000").replace("i * 3", "i / (sink | 1) % 1000")
    rabbet.build(write("app.c", longer), "mapped", address_map=True)
    if subprocess.run(
        ["perf", "record", "-q", "-operf.data", "-e", "cpu-clock:u", "./mapped"], capture_output=True
    ).returncode:
        pytest.skip("this machine lets no one sample")
    text = subprocess.run(
        ["perf", "script", "-iperf.data", "--show-mmap-events"], capture_output=True, check=True
    ).stdout
    for records in ("perf.data", write("perf.txt", text)):
        rabbet.build("app.c", "app", profile=rabbet.Profile.from_perf(records, "mapped"))
        assert addresses()["step"] < addresses()["step.cold"]
    Path("mapped").rename("renamed")
    assert rabbet.Profile.from_perf("perf.data", "renamed").hottest()
    rabbet.build(write("app.c", MISLED), "mapped", address_map=True)
    with pytest.raises(rabbet.RabbetError, match="another build"):
        rabbet.Profile.from_perf("perf.data", "mapped")


def test_a_landing_pad_is_never_at_offset_zero():
    source = """#include <cstdio>
        struct D { int i; ~D() { printf("destructor %d\\n", i); } };
        [[gnu::noinline]] void g(int i) { D d{i}; throw i; }
        int main(int count, char **) { try { g(count); } catch (int) { puts("caught"); } }"""
    profiled(write("app.cpp", source), debug=True)
    assert behaviour("app") == (0, b"destructor 1\ncaught\n")


APART = "__attribute__((noinline)) "
PROGRAMS_THAT_KNOW_THEIR_CODE = {
    "addresses in a table": r"""void a(void) {} void b(void) {} extern void *const table[2];
        __asm__(".pushsection .data.rel.ro,\"aw\"; .globl table; table: .quad a, b; .popsection");
        int main(void) { return table[0] == table[1]; }""",
    "addresses in an instruction": """void a(void) {} void b(void) {}
        void *p, *q;
        int main(void) { __asm__("lea a(%%rip), %0; lea b(%%rip), %1" : "=r"(p), "=r"(q)); return p == q; }""",
    "a section's order": """#define S __attribute__((section(".text.mine"), noinline))
        S int first(int x) { return x + 1; } S int last(int x) { return x ^ 5; } int (*volatile p)(int) = first;
        int main(int n, char **w) { return last(n) != 4 || (char *)p > (char *)last; }""",
    "a short jump": """int puts(const char *); __attribute__((noinline))
        int f(long n) { __asm__ goto("jrcxz %l1" : : "c"(n) : : zero); return 0; zero: return puts(""); }
        int main(int n, char **w) { return f(n); }""",
    "a cluster's name": f"""int puts(const char *); int e(int) __asm__("d.cold");
        {APART} int e(int x) {{ return x - 1; }}
        {APART} int d(int x) {{ return x < 0 ? puts("") + 1 : e(x); }} int main(int n, char **w) {{ return d(n); }}""",
    "hardening": f"""#define H __attribute__((speculative_load_hardening))\nvolatile int sink;
        H {APART} int g(int x) {{ return sink = x; }} H {APART} int f(int x) {{ return g(x) - sink; }}
        int main(int n, char **w) {{ return f(n); }}""",
    "its own pthread_atfork": "int calls; int pthread_atfork() { return calls++; } int main(void) { return calls; }",
}


@pytest.mark.parametrize("name", PROGRAMS_THAT_KNOW_THEIR_CODE)
def test_programs_that_know_their_code(name):
    profiled(write("app.c", PROGRAMS_THAT_KNOW_THEIR_CODE[name]))
    assert behaviour("app")[0] == 0


def test_assembly_that_llc_cannot_print_or_map():
    padded = 'extern char s[], e[]; long size(void) { __asm__ volatile("s: .nops 9; e:"); return e - s; }'
    sources = [write("a.c", padded), write("b.c", "long size(void); int main(void) { return size(); }")]
    with pytest.warns(rabbet.RabbetWarning, match="'size' does not survive"):
        profiled(sources)
    assert behaviour("app")[0] == 9
    with pytest.raises(rabbet.RabbetError, match=r"'main' goes to `\.text`"):
        profiled(write("c.c", 'int main(int n, char **w) { __asm__ volatile(".data; .long 7; .text"); return n; }'))


def test_training_finds_the_outputs_neighbours_and_the_profile_any_spelling_of_a_path():
    Path("lib").mkdir(), Path("bin").mkdir()
    rabbet.build(write("x.c", "int x(void) { return 0; }"), "lib/libx.so", shared=True)
    source = MISLED.replace("__attribute__((noinline))", "static __attribute__((noinline))") + "int x(); void *p = x;"
    link = {"linker_flags": ["-Llib", "-lx", "-rpath=$ORIGIN/../lib"]}
    result = rabbet.tune(write("app.c", source), "bin/app", train="{}", **link)
    rabbet.build(Path("app.c").absolute(), "again", profile=result.profile, **link)
    assert symbols("again").keys() == symbols("bin/app").keys()
    assert [path.name for path in Path("lib").iterdir()] == ["libx.so"]


def test_a_profile_with_other_blocks_is_damaged():
    profiled(write("app.c", MISLED))
    profile = rabbet.Profile.load("rabbet.profile")
    profile.hottest()[0].blocks.append(ProfiledBlock(99, 4, 0))
    with pytest.raises(rabbet.RabbetError, match="damaged"):
        rabbet.build("app.c", "app", profile=profile)
    with pytest.raises(rabbet.RabbetError, match="weights must be"):
        rabbet.Profile.merge([profile], [1e308])


def test_functions_of_one_section_with_another_between_them():
    shared = '__attribute__((section(".text.startup"), noinline))'
    source = f"""volatile int sink; {shared} void first(void) {{ sink++; }}
        {APART} void between(void) {{ while (sink < 5) sink++; }}
        {shared} void last(void) {{ sink--; }} int main(void) {{ first(), between(), last(), last(); }}"""
    profiled(write("app.c", source))
    entries = {counts.name: counts.runs[0] for counts in rabbet.Profile.load("rabbet.profile").hottest()}
    assert entries == {"first": 1, "between": 1, "last": 2, "main": 1}
