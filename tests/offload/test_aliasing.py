"""Where `noalias` is true, and where it would make a wrong program. Each is run on the CPU before and after."""

import random

import pytest
from offloading import kernels_in, optimized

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
        marked = sum(
            "noalias" in each for name, listed in kernels_in(device).items() if name.startswith(mark) for each in listed
        )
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
    "add<<<1, 1>>>(a, b + 1)": (["out"], "offset"),
    "add<<<1, 1>>>(a, a)": ([], "same allocation"),
    "add<<<1, 1>>>(a, a + 1)": ([], "same allocation"),
    "add<<<1, 1>>>(a + argc, b + 2)": ([], "offset"),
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
    "{ out[0] = *in; __atomic_thread_fence(__ATOMIC_SEQ_CST); }": ([], "fence"),
    '{ out[0] = *in; asm volatile("" ::: "memory"); }': ([], "inline assembly"),
    "{ out[THREAD] = in[THREAD]; __syncthreads(); out[0] = 9; __syncthreads(); out[4 + THREAD] = out[THREAD]; }": (
        ["in"],
        "threads synchronize",
    ),
    "{ __shared__ volatile int s[4]; s[THREAD] = in[THREAD]; __syncthreads(); out[THREAD] = s[3 - THREAD]; }": (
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
