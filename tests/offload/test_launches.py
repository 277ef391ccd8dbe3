"""Every program here is run on the CPU before and after."""

import re

import pytest
from offloading import UNOPTIMIZED, emit, kernels_in, on_cpu, optimized
from support import text_of

from rabbet.offload import merge

SCALE = (
    "__global__ void scale(int *out, const int *in, int n, int by) { if (INDEX < n) out[INDEX] += in[INDEX] * by; }\n"
)
GENERAL = "_Z5scalePiPKiii"


def program(body, kernels=SCALE):
    main = f"int *a = filled(1), *b = filled(2); {body}; show(a, 40); show(b, 40);"
    return f"{kernels}\nint main(int argc, char **) {{ {main} }}"


@pytest.mark.parametrize("flags", [UNOPTIMIZED, ("-O0",), ("-O0", "-g"), ("-O3",)], ids=" ".join)
def test_what_the_only_launch_knows_reaches_the_kernel(flags):
    source = program("Guard guard; scale<<<4, 8>>>(a, b, 30, 3)", SCALE + "struct Guard { ~Guard() { hidden(0); } };")
    report, device = optimized(source, flags=flags)
    (launch,) = report.launches
    assert (launch.constants, launch.noalias) == ({"n": 30, "by": 3}, ["out", "in"])
    assert (launch.grid[0], launch.block, launch.removed_arguments) == (4, [8, 1, 1], ["n", "by"])
    assert ["noalias" in parameter for parameter in kernels_in(device)[GENERAL]] == [True, True]
    assert "sreg.ntid" not in device
    assert launch.location == ("0.cu:3" if "-g" in flags else None)


def test_differing_launches_get_clones_and_equal_ones_share():
    launches = "scale<<<4, 8>>>(a, b, 30, 3); scale<<<4, 8>>>(b, a, 30, 3); scale<<<2, 16>>>(a, b, 20, argc)"
    report, device = optimized(program(launches))
    first, second, third = (launch.version for launch in report.launches)
    assert {name: len(parameters) for name, parameters in kernels_in(device).items()} == {first: 2, third: 3}
    assert second == first
    assert report.launches[2].obstacles == ["not constant: by"]


@pytest.mark.parametrize("budget, versions", [(0, 1), (40, 3), (10_000, 8)])
def test_launches_beyond_the_budget_share_what_they_have_in_common(budget, versions):
    report, device = optimized(
        program("".join(f"scale<<<4, 8>>>(a, b, 30, {by});" for by in range(12))), clone_budget=budget
    )
    assert len(kernels_in(device)) == versions
    shared = [launch for launch in report.launches if "budget" in "".join(launch.obstacles)]
    assert [launch.constants for launch in shared] == [{"n": 30}] * (13 - versions)


def test_launches_are_found_through_wrappers_and_across_files():
    library = f"""{SCALE}
    template <class Kernel, class... Arguments> void launch(int n, Kernel kernel, Arguments... arguments) {{
        kernel<<<(n + 7) / 8, 8>>>(arguments...);
    }}
    __attribute__((noinline)) void run(int *out, int *in, int n) {{ launch(n, scale, out, (const int *)in, n, 2); }}
    static __global__ void own(int *out) {{ out[0] = 1; }}
    void run_own(int *out) {{ own<<<1, 1>>>(out); }}
    """
    main = """
    void run(int *, int *, int), run_own(int *);
    __global__ void scale(int *, const int *, int, int);
    static __global__ void own(int *out) { out[1] = 2; }
    struct Buffer {
        int *data;
        Buffer() { if (cudaMalloc(&data, 999)) throw 1; fill(data, 99, 5); }
        ~Buffer() { cudaFree(data); }
    };
    int size = 10, *global;
    """
    body = """Buffer c; cudaMalloc(&global, 999); fill(global, 99, 6);
    run(a, c.data, 24); run(b, global, size);
    scale<<<1, 4>>>(c.data, a, 3, 5); run_own(a); own<<<1, 1>>>(b); show(c.data, 9)"""
    report, _ = optimized(library, program(body, main))
    found = [(launch.constants, launch.noalias) for launch in report.launches if launch.kernel == GENERAL]
    found.sort(key=lambda each: -each[0]["n"])
    assert found == [({"n": n, "by": by}, ["out", "in"]) for n, by in ((24, 2), (10, 2), (3, 5))]


def test_structures_lambdas_and_every_kind_of_number():
    kernels = """
    struct View { int *data; short step; bool flag; double scale; };
    struct Whole { int table[4]; union { int i; char c[8]; } u; };
    __global__ void k(View to, View from, Whole w, float f, char c, long l, bool b, int *none) {
        to.data[THREAD * to.step] = from.data[THREAD] * from.scale + w.table[THREAD] + w.u.c[5]
            + f + c + (l >> 33) + b + to.flag + !none;
    }
    template <class F> __global__ void each(F f) { f(THREAD); }
    """
    body = """Whole w = {{1, 2, 3, argc}}; w.u.c[5] = 7;
    k<<<1, 4>>>({a, 2, true, 0}, {b, 1, false, 1.5}, w, -2.5f, -3, -1L << 40, true, 0);
    int shift = 5; each<<<1, 4>>>([=] __device__(int i) { b[i] = a[i + shift]; })"""
    report, _ = optimized(program(body, kernels))
    plain, closure = report.launches
    expected = {"to+8": 2, "to+10": 1, "from+16": 1.5, "f": -2.5, "c": -3, "l": -(1 << 40), "b": 1, "none": "null"}
    assert (plain.constants, plain.noalias) == (expected, ["to+0", "from+0"])
    assert (list(closure.constants.values()), len(closure.noalias)) == ([5], 2)


def test_a_launch_by_hand_and_one_within_the_arguments_of_another():
    kernels = SCALE + "int inner(int *a, int *b) { scale<<<1, 2>>>(b, a, 9, 7); return 3; }"
    body = """int n = 5, by = 2; void *list[] = {&a, &b, &n, &by}; cudaLaunchKernel((void *)scale, 2, 4, list, 0, 0);
    scale<<<4, 8>>>(a, b, 30, inner(a, b))"""
    report, _ = optimized(program(body, kernels))
    assert [(launch.constants["by"], launch.block[0]) for launch in report.launches] == [(2, 4), (7, 2), (3, None)]


def test_what_nothing_reaches_is_removed():
    kernels = f"""{SCALE}
    __device__ int only_dead_code, only_the_host, both;
    __device__ __attribute__((noinline)) int helper() {{ return only_dead_code++; }}
    __global__ void dead(int *out) {{ *out = helper(); }}
    void never_called() {{ dead<<<1, 1>>>(0); }}
    __global__ void live(int *out, int unused) {{ *out = both; }}
    """
    body = "cudaMemcpyToSymbol(&only_the_host, a, 4); cudaMemcpyToSymbol(&both, b + 1, 4); live<<<1, 1>>>(a, argc)"
    report, device = optimized(program(body, kernels))
    assert report[2:] == ([GENERAL, "_Z4deadPi"], ["_Z6helperv"], ["only_dead_code"])
    assert [len(parameters) for parameters in kernels_in(device).values()] == [1]
    assert re.findall(r"(?m)^@(\w+) = ", device) == ["only_the_host", "both"]


def test_an_exported_kernel_keeps_its_general_version():
    kernels = SCALE + "__global__ void unused() {}\nstatic __global__ void own(int *out, int n) { *out = n; }"
    report, device = optimized(
        program("scale<<<4, 8>>>(a, b, 30, 3); own<<<1, 1>>>(a, 7)", kernels), whole_program=False
    )
    counts = {name: len(parameters) for name, parameters in kernels_in(device).items()}
    assert counts == {GENERAL: 4, report.launches[0].version: 2, "_Z6unusedv": 0, "_ZL3ownPii": 1}
    assert "noalias" not in "".join(kernels_in(device)[GENERAL])
    assert "exported" in report.general_kernels[GENERAL]


@pytest.mark.parametrize(
    "body, why",
    [
        ("((decltype(&scale))hidden((void *)scale))<<<3, 3>>>(a, a, 9, 2)", "escapes in main, to hidden"),
        ("static decltype(&scale) volatile saved; saved = scale; saved<<<3, 3>>>(a, a, 9, 2)", "escapes"),
        ("(argc > 1 ? other : scale)<<<3, 3>>>(a, a, 9, 2)", "escapes"),
        ("[&]() __attribute__((optnone)) { scale<<<3, 3>>>(a, a, 9, 2); }()", "cannot be inlined"),
        ("scale<<<1, 2000>>>(a, a, 9, 2)", "out of range"),
    ],
)
def test_a_kernel_whose_handle_escapes_keeps_its_general_version(body, why):
    kernels = SCALE + "__global__ void other(int *, const int *, int, int) {}"
    report, device = optimized(program(f"scale<<<4, 8>>>(a, b, 30, 3); {body}", kernels))
    assert why in report.general_kernels[GENERAL]
    assert len(kernels_in(device)[GENERAL]) == 4
    assert "noalias" not in "".join(kernels_in(device)[GENERAL])
    assert len([launch for launch in report.launches if launch.noalias]) == 1


@pytest.mark.parametrize(
    "body, why",
    [
        ("cudaFuncSetAttribute((void *)scale, 8, 99999)", "cudaFuncSetAttribute may set attributes"),
        ("hidden((void *)scale)", "asks for shared memory"),
        ("cudaGraphKernelNodeGetParams(0, 0)", "may change a recorded launch"),
    ],
)
def test_a_kernel_that_the_runtime_is_told_about_gets_no_clone(body, why):
    report, device = optimized(program(f"{body}; scale<<<4, 8, 99999>>>(a, b, 30, 3)"))
    assert why in report.launches[0].obstacles[0]
    assert {name: len(parameters) for name, parameters in kernels_in(device).items()} == {GENERAL: 4}


@pytest.mark.parametrize("name", ["a.cu", "a.hip"])
def test_a_host_that_registers_nothing_or_is_hip_can_be_optimized_twice(name):
    source = "namespace n1 { " + SCALE + "} using namespace n1;"
    source = program("scale<<<4, 8>>>(a, b, 30, 3); scale<<<4, 8>>>(a, b, 20, argc)", source)
    merged = merge(*emit(name, source, registered=False)).optimize(whole_program=True)
    assert [(launch.constants["n"], launch.block[0], len(launch.noalias)) for launch in merged.report.launches] == [
        (30, 8, 2),
        (20, 8, 2),
    ]
    versions = [launch.version for launch in merged.report.launches]
    host, (device,) = merge(*merged.split()).optimize(whole_program=True).split()
    assert sorted(kernels_in(text_of(device))) == sorted(versions)
    assert text_of(host).count("@__hipRegisterFunction(") == (3 if name == "a.hip" else 0)
    assert not re.search("sreg.ntid|amdgcn.implicitarg", text_of(device))


def test_a_device_binary_from_before_is_not_kept():
    host, device = emit("a.cu", program("scale<<<4, 8>>>(a, b, 30, 3)"))
    stale = text_of(host).replace("rabbet: no device binary yet", "the binary of an older build").encode()
    assert b"an older build" not in merge(stale, device).optimize().split(emit_text=True).host


def test_a_union_that_has_a_structures_type_keeps_all_its_bytes():
    kernels = "struct Item { char tag; double v; }; union U { Item it; int w[4]; };"
    kernels += "__global__ void k(U u, int *out) { *out = u.w[1]; }"
    host, device = emit("a.cu", program("U u; u.w[1] = 41 + argc; k<<<1, 1>>>(u, a)", kernels))
    host, device = (text_of(side).replace("%union.U", "%struct.Box").encode() for side in (host, device))
    assert on_cpu(*merge(host, device).optimize(whole_program=True).split())[1].startswith(b"42 ")


def test_what_only_assembly_names_stays():
    kernels = """__device__ int table[2]; int counter;
    __global__ void k(int *out) { asm("ld.global.u32 %0, [table];" : "=r"(*out)); }"""
    source = program('asm volatile("incl counter(%rip)"); k<<<1, 1>>>(a)', kernels)
    host, (device,) = merge(*emit("a.cu", source)).optimize(whole_program=True).split(emit_text=True)
    assert (b"\n@counter = dso_local " in host, b"\n@table = " in device) == (True, True)
