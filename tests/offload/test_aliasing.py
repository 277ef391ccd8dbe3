"""Where `noalias` is true, and where it would make a wrong program. Each is run on the CPU before and after."""

import random

import pytest
from offloading import kernels_in, launched, optimized

# With a wrong `noalias`, LLVM keeps `*in` in a register.
ADD = "__global__ void add(int *out, const int *in) { for (int i = 0; i < 8; i++) out[i] += in[2]; }"


def run_all(cases, kernels):
    """One program with a copy of the kernel for each case, since a build costs more than a case."""
    source = "".join(
        f"namespace c{number} {{ {kernels if isinstance(kernels, str) else kernels[number]}\n"
        f"void test(int argc) {{ int *a = filled(1), *b = filled(2); {body}; show(a, 12); show(b, 12); }} }}\n"
        for number, body in enumerate(cases)
    )
    calls = "".join(f"c{number}::test(argc);" for number in range(len(cases)))
    report, device = optimized(f"{source}int main(int argc, char **) {{ {calls} }}")
    results = []
    for number in range(len(cases)):
        mark = f"_ZN{len(str(number)) + 1}c{number}"
        launches = [launch for launch in report.launches if launch.kernel.startswith(mark)]
        fast = {launch.fast_version for launch in launches}
        usual = (listed for name, listed in kernels_in(device).items() if name.startswith(mark) and name not in fast)
        marked = sum("noalias" in each for listed in usual for each in listed)
        assert launches
        assert bool(marked) == any(launch.noalias for launch in launches)
        results.append(
            (sorted({name for each in launches for name in each.noalias}), str([each.obstacles for each in launches]))
        )
    return results


POINTERS = {
    "add<<<1, 1>>>(a, b)": (["in", "out"], ""),
    "for (int i = 0; i < argc + 2; i++) { add<<<1, 1>>>(a, b); int *t = a; a = b; b = t; }": (["in", "out"], ""),
    "add<<<1, 1>>>(argc ? a : b, argc ? b : a)": (["in", "out"], ""),
    "static int *x, *y; x = a; hidden(0); y = b; hidden(0); add<<<1, 1>>>(x, y)": (["in", "out"], ""),
    "add<<<1, 1>>>(a, b + 1)": (["in", "out"], ""),
    "for (int i = 0; i < argc + 2; i++) add<<<1, 1>>>(a + i * 8 * argc, b + i * 8 * argc)": (["in", "out"], ""),
    "for (int i = 0; i < argc + 2; i++) add<<<1, 1>>>(a + i * argc, a + i)": ([], "same allocation"),
    "add<<<1, 1>>>(a, b + (a - b) / argc)": ([], "may point anywhere"),
    "add<<<1, 1>>>((int *)((char *)a + ((char *)hidden(b) - (char *)a)), b)": ([], "distance between pointers"),
    "add<<<1, 1>>>(a, a)": ([], "same allocation"),
    "add<<<1, 1>>>(a, a + 1)": ([], "same allocation"),
    "add<<<1, 1>>>(a + argc, b + 2)": (["in", "out"], ""),
    "add<<<1, 1>>>(a, argc ? a : b)": ([], "same allocation"),
    "add<<<1, 1>>>(argc ? a : b, argc < 2 ? a : b)": ([], "same allocation"),
    "add<<<1, 1>>>(a, (int *)hidden(a))": ([], "may point anywhere"),
    "add<<<1, 1>>>(a, (int *)((long)b + (long)hidden((void *)((long)a - (long)b))))": ([], "may point anywhere"),
    "int *c = b; *(int **)hidden(&c) = a; add<<<1, 1>>>(a, c)": ([], "may point anywhere"),
    "int *c; cudaMalloc(&c, 99); hidden(0); c = argc ? a : c; add<<<1, 1>>>(a, c)": ([], "same allocation"),
    "for (int i = 0; i < argc + 2; i++) { add<<<1, 1>>>(a, b); b = a; }": ([], "same allocation"),
    "int *p[2] = {a, b}; hidden(0); add<<<1, 1>>>(p[argc - 1], a)": ([], "same allocation"),
    "static int *x; x = b; if (hidden(a)) x = a; hidden(0); add<<<1, 1>>>(a, x)": ([], "same allocation"),
    "int *p[9]; for (int i = 0; i <= argc; i++) p[i] = filled(i); add<<<1, 1>>>(p[argc], p[1]); show(p[1], 9)": (
        [],
        "same allocation",
    ),
}


def test_by_where_the_hosts_pointers_come_from():
    for (body, (expected, why)), (found, obstacles) in zip(POINTERS.items(), run_all(POINTERS, ADD), strict=True):
        assert (found, why in obstacles) == (expected, True), (body, obstacles)


@pytest.mark.parametrize("arguments, expected", [("in, out", ["in", "out"]), ("in, in", [])])
def test_through_a_wrapper_that_cannot_be_inlined(arguments, expected):
    wrapper = f"""{ADD} static void again(int *out, int *in, int depth) {{
        add<<<1, 1>>>(out, in); if (depth) again({arguments}, depth - 1); show(out, 1); }}"""
    report, _ = optimized(f"{wrapper} int main(int argc, char **) {{ again(filled(1), filled(2), argc + 2); }}")
    assert sorted(report.launches[0].noalias) == expected


SAVED = "__device__ int *saved; __global__ void k(int *out, const int *in, long address) "
BODIES = {
    "{ out[0] = 1; saved[0] = 2; out[1] = out[0] + *in; }": ([], "loads from memory"),
    "{ out[0] = 1; *(int *)address = 2; out[1] = out[0] + *in; }": ([], "computes"),
    "{ out[0] = *(volatile int *)in; }": ([], "volatile"),
    "{ if (!THREAD) out[0] = __atomic_load_n(in, __ATOMIC_RELAXED); }": ([], "may signal"),
    "{ __atomic_store_n(out, *in, __ATOMIC_RELEASE); }": ([], "may signal"),
    "{ __atomic_fetch_add(out, *in, __ATOMIC_RELEASE); }": ([], "may signal"),
    "{ __device__ static int ready; *out = *in; __atomic_fetch_add(&ready, 1, __ATOMIC_SEQ_CST); }": (
        ["in"],
        "threads",
    ),
    "{ const int *both[] = {in, out}; out[0] = *both[address & 1]; }": (["in", "out"], ""),
    "{ const int *both[] = {in, saved}; out[0] = *both[address & 1]; }": ([], "loads from memory"),
    "{ out[0] = *in; __atomic_thread_fence(__ATOMIC_SEQ_CST); }": ([], "fence"),
    '{ out[0] = *in; asm volatile("" ::: "memory"); }': ([], "inline assembly"),
    "{ out[THREAD] = in[THREAD]; __syncthreads(); out[0] = 9; __syncthreads(); out[4 + THREAD] = out[THREAD]; }": (
        ["in"],
        "threads synchronize",
    ),
    "{ __shared__ volatile int s[4]; s[THREAD] = in[THREAD]; __syncthreads(); out[THREAD] = s[3 - THREAD]; }": (
        ["in", "out"],
        "",
    ),
    "{ out[THREAD] = in[THREAD]; __syncthreads(); }": (["in", "out"], ""),
    "{ for (int i = 0; i < 4; i++) { if (THREAD == i) out[0] += in[i]; __syncthreads(); } }": (["in"], "synchronize"),
    "{ if (THREAD) { __syncthreads(); out[THREAD] = *out; } else { *out = *in; __syncthreads(); } }": (
        ["in"],
        "threads synchronize",
    ),
    "{ __atomic_fetch_add(out, in[THREAD], __ATOMIC_RELAXED); }": (["in"], "threads synchronize"),
    "{ [=]() __attribute__((noinline)) { out[THREAD] = *in; }(); }": ([], "loads from memory"),
}


def test_by_what_the_kernel_does():
    launches = [
        f"cudaMemcpyToSymbol(&saved, (int *[]){{a}}, 8); k<<<1, {4 if 'THREAD' in body else 1}>>>(a, b, (long)a)"
        for body in BODIES
    ]
    results = run_all(launches, [SAVED + body for body in BODIES])
    for (body, (expected, why)), (found, obstacles) in zip(BODIES.items(), results, strict=True):
        assert (found, why in obstacles) == (expected, True), (body, obstacles)


def random_statement(chance, depth):
    x, y, z = (chance.choice(["p", "q", "r", "g", "box.a", "box.b"]) for _ in range(3))
    simple = [
        *[f"add<<<1, 1>>>({x}, {y});", f"relay({x}, {y}, argc);", f"{x} = filled({chance.randrange(9)});"] * 2,
        f"{{ int *t = {x}; {x} = {y}; {y} = t; }}",
        f"{x} = {y};",
        f"{x} = argc > {chance.randrange(2)} ? {y} : {z};",
        f"{x} += argc;",
        f"show({x}, 4);",
    ]
    if not depth or chance.random() < 0.7:
        return chance.choice(simple)
    body = "".join(random_statement(chance, depth - 1) for _ in range(3))
    return chance.choice(["for (int i = 0; i < argc + 2; i++)", "if (argc)", "if (argc > 1)"]) + f"{{ {body} }}"


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 16))])
def test_random_programs_that_shuffle_pointers(seed):
    chance = random.Random(seed)
    kernels = f"""{ADD} static int *g;
    static void relay(int *out, int *in, int n) {{ if (n) relay(in, out, n - 1); add<<<1, 1>>>(out, in); }}"""
    start = "int *p = a, *q = b, *r = filled(3); g = filled(4); struct { int *a, *b; } box = {filled(5), filled(6)};"
    end = "add<<<1, 1>>>(p, q); show(p, 9), show(q, 9), show(r, 9), show(g, 9), show(box.a, 9), show(box.b, 9)"
    cases = [start + "".join(random_statement(chance, 2) for _ in range(6)) + end for _ in range(25)]
    results = run_all(cases, kernels)
    assert any(found for found, _ in results)
    assert any("same allocation" in obstacles for _, obstacles in results)


def test_pointers_that_are_only_read_may_be_the_same():
    kernel = "__global__ void k(int *out, int *x, int *y) { for (int i = 0; i < 8; i++) out[i] += x[2] * y[i]; }"
    (same, _), (written, _) = run_all(["k<<<1, 1>>>(a, b, b)", "k<<<1, 1>>>(a, a, b)"], kernel)
    assert (same, written) == (["out", "x", "y"], ["y"])


LIBRARY = """
    __global__ void add(int *out, const int *in, int at) { for (int i = 0; i < 8; i++) out[i] += in[at]; }
    __global__ void back(int *out, const int *in, int at) { for (int i = 248; i < 256; i++) out[i] += in[at - 6]; }
    void run(bool is_back, int *out, int *in, int at) {
        is_back ? back<<<1, 1>>>(out, in, at) : add<<<1, 1>>>(out, in, at);
    }
    static void (*volatile through)(bool, int *, int *, int) = run;
"""
# The stand-in puts a, b and c back to back. Whether the fast version runs:
CALLS = {
    "false, a, b, 2": True,
    "false, b, a, 2": True,
    "false, a + 9, c, 2": False,  # That could be from ahead of c.
    "false, c + 9, a, 2": True,
    "false, a, a, 2": False,
    "false, a, a + 1, 2": False,
    "false, a + 248, a + 256, -6": False,
    "true, a, a + 256, 0": False,
    "true, a, c, 8": True,
    "false, b, b - 1, 3": False,
    "false, outside, outside, 2": False,
    "false, a, outside, 2": False,
}


@pytest.mark.parametrize("whole_program", [True, False])
def test_a_check_at_the_launch_chooses_the_fast_version(whole_program, monkeypatch):
    monkeypatch.setattr("offloading.gpu_architecture", lambda: None)  # A GPU lays its memory out otherwise.
    calls = "".join(f"through({call}); show(a, 256), show(b, 12), show(c, 20), show(outside, 9);" for call in CALLS)
    main = f"int outside[9] = {{1, 2, 3}}; int main() {{ int *a = filled(1), *b = filled(2), *c = filled(3); {calls} }}"
    report, device = optimized(LIBRARY + main, whole_program=whole_program)
    assert [(each.noalias, each.noalias_if_checked) for each in report.launches] == [([], ["out", "in"])] * 2
    fast = {launch.fast_version for launch in report.launches}
    assert {name for name, listed in kernels_in(device).items() if "noalias" in str(listed)} == fast
    assert dict(zip(CALLS, (name in fast for name in launched()), strict=True)) == CALLS


@pytest.mark.parametrize("index", ["-(long)flag", "(signed char)code"])
def test_an_index_that_a_cast_makes_negative_may_go_back(index, monkeypatch):
    monkeypatch.setattr("offloading.gpu_architecture", lambda: None)
    report, _ = optimized(f"""
        __global__ void k(int *out, const int *in, bool flag, int code) {{ out[255] = 3, out[0] = in[{index}]; }}
        int main(int argc, char **) {{
            int *a = filled(1), *b = filled(2);
            k<<<1, 1>>>(a, (int *)hidden(a + 256), argc, 254 + argc), show(a, 2);
        }}""")
    assert launched() == [report.launches[0].version] != [report.launches[0].fast_version or report.launches[0].version]


def test_no_check_for_a_kernel_that_names_a_variable():
    kernel = "__device__ int known[9]; __global__ void k(int *out, int *in) { *out = *in + known[0]; }"
    report, _ = optimized(
        f"{kernel} int main() {{ int *a = filled(1); k<<<1, 1>>>(a, (int *)hidden(a)); show(a, 1); }}"
    )
    assert report.launches[0].fast_version is None
