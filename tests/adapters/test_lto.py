"""Links that mix bitcode and native files, against lld's own LTO."""

import json
import os
import random
import subprocess
from pathlib import Path

import pytest
from drivers import KINDS, archive, as_lld_links, attempt, compiled, fallbacks, linked_by_rabbet
from stock_tools import needs_lld
from support import CASES, CC, CXX, behaviour, llvm, many_functions, needs, symbols, write

import rabbet
from programs import tool

pytestmark = needs_lld


@pytest.mark.parametrize("seed", range(12))
def test_random_links_resolve_as_lld_resolves_them(seed):
    """Files define and call a few names, weakly or not, and go into archives and libraries at random."""
    choose = random.Random(seed)
    names = [f"f{number}" for number in range(6)]

    def code(file, defined, weak):
        text = "".join(f"void {name}(void);" for name in names)
        for name in defined:
            calls = "".join(f"{other}();" for other in names if other > name and choose.random() < 0.3)
            text += f'{"__attribute__((weak))" * weak(name)} void {name}(void) {{ puts("{name}@{file}"); {calls} }}'
        return text

    strong = set()

    def is_weak(name):
        if name in strong or choose.random() < 0.7:
            return True
        strong.add(name)
        return False

    objects = [
        compiled(f"o{number}", choose.choice(list(KINDS)), code(number, choose.sample(names, 2), is_weak))
        for number in range(8)
    ]
    llvm("clang", "-shared", compiled("shared", "native", code("so", names, lambda _: False)), "-o", "libshared.so")
    archive("libone.a", *objects[:3])
    archive("two.a", *objects[3:6], thin=seed % 2)
    main = compiled("main", choose.choice(["full", "thin"]), "void f0(void), f3(void); int main() { f0(); f3(); }")
    inputs = [main, "-lone", "two.a", "-lshared", *objects[6:]]
    choose.shuffle(inputs)
    as_lld_links("-L.", "-Wl,-rpath,$ORIGIN", *inputs)


@pytest.mark.parametrize("kind", ["full", "thin"])
def test_an_archive_of_every_kind(kind):
    members = [compiled(name, name, f"int {name}(void) {{ return 1; }}") for name in KINDS]
    library = archive("a library=[1].a", *members, *(compiled(f"unused-{name}", name) for name in KINDS))
    main = compiled("main", kind, "int native(void), full(void), thin(void); int main() { native(); full(); thin(); }")
    assert sorted(as_lld_links(main, library)) == ["full", "main", "native", "thin"]
    assert len(as_lld_links(main, "-Wl,--whole-archive", library, "-Wl,--no-whole-archive")) == 7
    assert len(as_lld_links(main, "-Wl,--start-lib", *members, "unused-full.o", "-Wl,--end-lib", "-static")) == 4

    result = rabbet.build([main, library], "built")
    assert result.parts == 2  # The archive's bitcode went through our compiler too.
    assert sorted(behaviour("built")[1].split()) == [b"full", b"main", b"native", b"thin"]


def test_a_member_stays_although_its_only_call_is_optimized_away():
    library = archive("lib.a", compiled("member", "native", "void rare(void) {}"))
    setting = compiled("setting", "full", "int enabled(void) { return 0; }")
    main = compiled("main", "thin", "int enabled(void); void rare(void); int main() { if (enabled()) rare(); }")
    assert "member" in as_lld_links(main, setting, library)


def test_members_of_one_name():
    for directory, kind in zip("abc", KINDS, strict=True):
        compiled(f"{directory}/util", kind, f"void {directory}(void) {{}}")
    library = archive("lib.a", compiled("d/util", "native"), "a/util.o", "b/util.o", "c/util.o")
    main = compiled("main", "full", "void a(void), c(void); int main() { a(); c(); }")
    assert sorted(as_lld_links(main, library)) == ["a/util", "c/util", "main"]


def test_the_first_weak_definition_wins_across_kinds():
    first, second = (
        compiled(kind, kind, f'__attribute__((weak)) const char *who(void) {{ return "from-{kind}"; }}')
        for kind in ("thin", "native")
    )
    main = compiled("main", "native", "const char *who(void); int main() { puts(who()); }")
    assert as_lld_links(main, first, second)[-1] == "from-thin"
    assert as_lld_links(main, second, first)[-1] == "from-native"


def test_options_of_the_linker():
    real = compiled("real", "full", 'void f(void) { puts("real"); }')
    code = 'void f(void), __real_f(void); void __wrap_f(void) { puts("wrap"); __real_f(); } int main() { f(); }'
    main = compiled("main", "full", code)
    assert as_lld_links(main, real, "-Wl,--wrap=f")[-2:] == ["wrap", "real"]
    as_lld_links(main, real, "-Wl,--wrap=f,--gc-sections,--icf=safe,--dependency-file=link.d")
    prerequisites = Path("link.d").read_text().partition("\n\n")[0].replace("\\\n", "").split()[1:]
    assert {main, real} <= set(prerequisites)
    assert all(map(os.path.exists, prerequisites))
    as_lld_links(main, real, "-Wl,--wrap=f,--lto-newpm-passes=no-op-module", parts=False)


@pytest.mark.parametrize("options", ["--version-script,exports", "--exclude-libs,libinner.a", "-Bsymbolic"])
def test_a_shared_library_exports_what_llds_does(options):
    weak = "__attribute__((weak)) int both(void) { return 1; }"
    members = [compiled(kind, kind, f"{weak} int {kind}(void) {{ return both(); }}") for kind in KINDS]
    native = compiled(
        "plain", "native", "int thin(void); int helper(void) { return thin(); } int unseen(void) { return 1; }"
    )
    code = f"""{weak} int native(void); __attribute__((visibility("hidden"))) int unseen(void);
        __attribute__((visibility("hidden"))) int unused(void) {{ return unseen(); }}
        int api(void) {{ return native(); }} int secret(void) {{ return 2; }}"""
    write("exports", "{ local: secret; };")
    arguments = ["-shared", compiled("outer", "full", code), native, archive("libinner.a", *members), f"-Wl,{options}"]
    attempt(tool("clang"), "-fuse-ld=lld", *arguments, "-o", "expected.so")
    assert linked_by_rabbet(*arguments, "-o", "ours.so")
    assert symbols("ours.so", "-D") == symbols("expected.so", "-D")


@pytest.mark.parametrize("native_compiler", [tool("clang++"), ["g++"]], ids=["clang", "gcc"])
def test_the_first_comdat_wins_across_kinds(native_compiler):
    for kind, compiler in (("full", [*tool("clang++"), "-flto"]), ("native", native_compiler)):
        code = f"""#include <cstdio>
            __attribute__((noinline)) inline const char *who() {{
                try {{ throw "{kind}"; }} catch (const char *s) {{ return s; }} }}
            inline const char *volatile text = "{kind}";
            inline int once = puts("once");
            static int start = puts("start-{kind}");
            extern "C" void {kind}() {{ puts(who()); puts(text); }}"""
        subprocess.run([*compiler, "-std=c++17", "-O2", "-g", "-c", write(f"{kind}.cpp", code)], check=True)
    main = compiled("main", "native", "void full(void), native(void); int main() { full(); native(); }")
    assert as_lld_links(main, "full.o", "native.o", "-lstdc++")[-4:] == ["full"] * 4
    assert as_lld_links(main, "native.o", "full.o", "-lstdc++")[-4:] == ["native"] * 4


@pytest.mark.parametrize(
    "code",
    [
        "__attribute__((used)) static int own = N;"
        'int fN(void) { int r; __asm__("mov own(%%rip), %0" : "=r"(r)); return r; }',
        '__attribute__((used, section("tab"))) static int e = N; extern int __start_tab[];'
        "int fN(void) { return *__start_tab; }",
    ],
)
def test_thin_objects_that_must_stay_apart_are_left_to_lld(code):
    objects = [compiled(f"o{n}", kind, code.replace("N", str(n))) for n, kind in enumerate(["thin", "thin", "full"], 1)]
    main = compiled("main", "full", 'int f1(), f2(), printf(); int main() { printf("%d %d", f1(), f2()); }', "-w")
    as_lld_links(main, *objects, parts=False)
    assert "'own'" in fallbacks() or "'tab'" in fallbacks()


@pytest.mark.parametrize("option", ["--allow-multiple-definition", "-z,muldefs", "-zmuldefs", "@options"])
def test_the_first_of_two_strong_definitions_wins(option):
    write("options", "--allow-multiple-definition")
    first, second = (
        compiled(kind, kind, f'const char *who(void) {{ return "{kind}"; }}') for kind in ("full", "native")
    )
    main = compiled("main", "native", "const char *who(void); int main() { puts(who()); }")
    assert as_lld_links(main, first, second, f"-Wl,{option}")[-1] == "full"


def test_a_warning_about_resolution_is_llds():
    library = archive("lib.a", compiled("member", "full", "void f(void) {}"))
    arguments = [library, compiled("main", "full", "void f(void); int main() { f(); }"), "-Wl,--warn-backrefs"]
    expected = attempt(tool("clang"), "-fuse-ld=lld", *arguments)
    assert "backward reference" in expected[1]
    assert attempt([CC], *arguments) == expected


@pytest.mark.parametrize("code", ["void nowhere(void); void f(void) { nowhere(); }", "void f(void) {} int main() {}"])
def test_a_failure_is_llds(code):
    inputs = [compiled("main", "full", "void f(void); int main() { f(); }"), compiled("other", "thin", code)]
    expected = attempt(tool("clang"), "-fuse-ld=lld", *inputs)
    assert expected[0]
    assert attempt([CC], *inputs) == expected


def test_the_link_is_one_program_from_the_cache():
    def link(**options):
        write(
            "steps.c",
            many_functions(200, **options)
            .replace("state = 1;", "state = 1; int seed(void);")
            .replace("argc +", "seed() +"),
        )
        assert linked_by_rabbet("steps.c", write("seed.c", "int seed(void) { return 3; }"), "-o", "program") > 3
        return json.loads(Path("stats.json").read_text())["compiled"]

    link()
    assert "seed" not in symbols("program")
    assert link(edited="step100") == 1


# lld's own LTO takes the symbol that `.weak` names for a strong reference, and fails.
BEYOND_LLDS_LTO = {"asm_weak.c"}


@pytest.mark.parametrize("case", CASES, ids=lambda path: path.name)
def test_cases(case):
    flags = ["-w", case, *["-std=c++20"] * (case.suffix == ".cpp")]
    clang, driver = ("clang++", CXX) if case.suffix == ".cpp" else ("clang", CC)
    reference = ["-fno-lto"] * (case.name in BEYOND_LLDS_LTO)
    assert attempt(tool(clang), "-fuse-ld=lld", *flags, *reference, "-o", "expected")[0] == 0
    assert linked_by_rabbet(*flags, "-o", "program", driver=driver)
    assert behaviour("program") == behaviour("expected")


@pytest.mark.slow
@needs("cargo")
def test_the_recipes_for_rust():
    write("Cargo.toml", '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n')
    write("src/main.rs", """fn main() {
        let squares: std::collections::BTreeMap<u32, u32> = (1..5).map(|n| (n, n * n)).collect();
        let caught = std::panic::catch_unwind(|| squares[&9]).is_err();
        println!("{:?} {}", std::thread::spawn(move || squares).join().unwrap(), caught);
    }""")  # fmt: skip
    expected = (0, b"{1: 1, 2: 4, 3: 9, 4: 16} true\n")
    fat = {**os.environ, "CARGO_PROFILE_RELEASE_LTO": "fat"}
    subprocess.run(["cargo", "rustc", "--offline", "--release", "--", "--emit=llvm-bc=app.bc"], env=fat, check=True)
    for optimize in ("none", "parts"):
        assert rabbet.build("app.bc", "app", optimize=optimize).parts > 1
        assert behaviour("app") == expected

    flags = f"-Cdebuginfo=1 -Clinker-plugin-lto -Clinker={CC} -Clink-arg=-flto"
    linking = {**os.environ, "RUSTFLAGS": flags, "RABBET_STATS": os.path.abspath("stats.json")}
    subprocess.run(["cargo", "build", "--offline", "--release"], env=linking, check=True)
    assert json.loads(Path("stats.json").read_text())["parts"]
    assert behaviour("target/release/app") == expected
    assert not any("rabbet" in name for name in symbols("target/release/app"))
