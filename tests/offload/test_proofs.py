"""Ordinary code, with the real toolkit and the real OpenMP runtime, keeps `noalias`, and only where that is true."""

import os
import re
import subprocess

import pytest
from offloading import OPENMP_HEADER, like_stock, needs_openmp
from support import behaviour, llvm, write

from rabbet.arch import HOST_TRIPLE
from rabbet.offload import build

pytestmark = pytest.mark.usefixtures("mandatory_offloading")


@pytest.mark.filterwarnings("ignore:.*loop not unrolled")
def test_libdevice_and_cub_have_assembly_that_touches_no_memory():
    source = """
        #include <cub/block/block_reduce.cuh>
        #include <cuda_fp16.h>
        #include <cub/warp/warp_scan.cuh>
        __global__ void wave(double *out, const double *in) { out[threadIdx.x] = sin(*in) * tan(in[1]) + pow(*in, 9); }
        __global__ void total(double *out, const double *in) {
            __shared__ cub::BlockReduce<double, 128>::TempStorage space;
            double sum = cub::BlockReduce<double, 128>(space).Sum(in[blockIdx.x * 128 + threadIdx.x]);
            if (!threadIdx.x) out[blockIdx.x] = sum;
        }
        __global__ void scan(int *out, const int *in) {
            __shared__ cub::WarpScan<int>::TempStorage space;
            int sum;
            cub::WarpScan<int>(space).InclusiveSum(in[threadIdx.x], sum);
            out[threadIdx.x] = sum;
        }
        __global__ void halves(double *out, const double *in) { *out = __half2float(hexp(__float2half(*in))); }
        __global__ void says(double *out, const double *in) { if ((*out = *in) < 0) printf("%g\\n", *in); }
        __global__ void spells(double *out, const double *in) { *out = *in, printf("%-9s\\n", *(char **)in); }
        int main() {
            double *a, *b;
            cudaMalloc(&a, 9999), cudaMalloc(&b, 9999);
            wave<<<1, 32>>>(a, b), total<<<2, 128>>>(a, b), scan<<<1, 32>>>((int *)a, (int *)b);
            halves<<<1, 1>>>(a, b), says<<<1, 1>>>(a, b), spells<<<1, 1>>>(a, b);
            wave<<<1, 32>>>(a, a + 32), total<<<2, 128>>>(a, a + 2);
        }"""
    launches, general, *_ = build(write("a.cu", source), "a", offload_arch="sm_80").report
    assert not general
    assert [each.noalias for each in launches] == [["out", "in"]] * 5 + [[]] * 3, [each.obstacles for each in launches]


@needs_openmp
@pytest.mark.parametrize(("type_", "operator"), [("int", "max"), ("double", "max"), ("float", "min"), ("double", "*")])
def test_a_reduction_costs_only_its_own_variable(toolchain, type_, operator):
    update = (
        "best *= 1 + (out[i] == 5)" if operator == "*" else f"if (out[i] {'<>'[operator == 'max']} best) best = out[i]"
    )
    source = f"""
    static void step(int *out, const int *in, int n, int teams) {{
        {type_} best = 20;
    #pragma omp target teams distribute parallel for reduction({operator}: best) num_teams(teams) thread_limit(teams)
        for (int i = 0; i < n; i++) {{ out[i] += in[2]; {update}; }}
        printf("%g\\n", (double)best);
    }}
    int main(void) {{
        int *a = filled(1), *b = filled(2);
    #pragma omp target data map(a[0:256], b[0:256])
        step(a, b, 200, 2), step(a, a, 40, 1);
        show(a);
    }}"""
    apart, same = like_stock(toolchain, source).launches
    assert (sorted(apart.noalias), same.noalias, same.fast_version) == (["in", "out"], [], None)


@needs_openmp
def test_what_the_runtime_and_other_functions_do_with_a_pointer(toolchain):
    loop = '_Pragma("omp parallel for {}") for (int i = 0; i < 40; i++) {{ a[i] = b[i]; {} }}'.format
    bodies = {
        loop("schedule(dynamic)", ""): ["a", "b"],
        loop("reduction(own: z)", "z += b[i];"): ["a", "b"],
        "a[0] = b[2]; omp_get_schedule((omp_sched_t *)b + 3, b + 2); a[1] = b[2];": [],
        "a[0] = b[2]; abort_or_bump(b); a[1] = b[2];": [],
    }
    source = "__attribute__((weak)) void abort_or_bump(int *p) { p[2]++; }\n"
    source += "#pragma omp declare reduction(own: int: omp_out += omp_in)\n"
    source += "int main(void) { int *a = filled(1), *b = filled(2);\n"
    for body in bodies:
        source += f"#pragma omp target map(a[0:64], b[0:64])\n{{ int z = 0; {body} }}\nshow(a);\n"
    assert [sorted(launch.noalias) for launch in like_stock(toolchain, source + "}").launches] == list(bodies.values())


@needs_openmp
def test_chunks_of_different_arrays(toolchain):
    source = """
    static void add(int *out, const int *in, int n) {
    #pragma omp target map(out[0:n]) map(to: in[0:n])
        for (int i = 0; i < n; i++) out[i] += in[2];
    }
    int main(int argc, char **argv) {
        int *a = filled(1), *b = filled(2), n = 8 * argc;
        for (int i = 0; i < 4; i++) add(a + i * n, b + i * n, n);
    #pragma omp target data map(a[0:256])
        for (int i = 0; i < 4; i++) add(a + i * n, a + i * n + argc, n);
        show(a);
    }"""
    assert [sorted(launch.noalias) for launch in like_stock(toolchain, source).launches] == [["in", "out"], []]


LIBRARY = """
void add(int *out, const int *in, int n, int at) {
#pragma omp target map(out[0:n]) map(to: in[0:n])
    for (int i = 0; i < 8; i++) out[i] += in[at];
}"""
# Whether the fast version runs.
CALLS = {
    "add(a, b, 8, 2);": True,
    "add(a, a + 8, 8, 2);": True,
    "add(a, a, 8, 2);": False,
    "DATA(a[0:64]) add(a, b, 8, 2);": True,
    "DATA(a[0:64], b[0:64]) add(a, b, 0, 2);": True,
    "DATA(a[0:64]) add(a, a + 8, 8, -6);": False,
    "DATA(a[0:64]) add(a, a + 1, 0, 2);": False,
}
ASSOCIATING = """
    int *memory = omp_target_alloc(256, 0);
    omp_target_associate_ptr(a, memory, 256, 0, 0), omp_target_associate_ptr(b, memory, 256, 0, 0);
    _Pragma("omp target update to(a[0:64])") add(a, b, 8, 2); _Pragma("omp target update from(a[0:64])")
"""


@needs_openmp
@pytest.mark.parametrize("calls", [CALLS, {ASSOCIATING: False}], ids=["mappings", "associated"])
def test_a_library_asks_the_runtime(toolchain, calls):
    (launch,) = build(write("add.c", LIBRARY), "libours.so", offload_arch=HOST_TRIPLE, shared=True).report.launches
    assert (launch.noalias, sorted(launch.noalias_if_checked)) == ([], ["in", "out"])
    main = "#define SAY(x) _Pragma(#x)\n#define DATA(...) SAY(omp target data map(__VA_ARGS__))\nvoid add();\n"
    main += "int main(void) { int *a = filled(1), *b = filled(2);" + "show(a);".join([*calls, "}"])
    flags = ["-w", "-O2", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", f"-Wl,-rpath,.:{toolchain.prefix}/lib"]
    llvm("clang", *flags, write("main.c", OPENMP_HEADER + main), "add.c", "-o", "stock")
    llvm("clang", *flags, "main.c", "libours.so", "-o", "ours")
    done = subprocess.run("./ours", env=os.environ | {"LIBOMPTARGET_INFO": "16"}, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == behaviour("stock")
    kernels = re.findall(r"Launching kernel (\w+)", done.stderr.decode())
    assert [name == launch.fast_version for name in kernels] == list(calls.values())
