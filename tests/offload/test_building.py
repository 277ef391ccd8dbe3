import json
import re
from pathlib import Path

import pytest
from offloading import ARCHITECTURE, HERE, OPENMP_HEADER, emit, kernels_in, like_stock, needs_openmp
from support import behaviour, cli, error_of, llvm, symbols, text_of, write

import rabbet
from programs.gpu import gpu_architecture
from rabbet.arch import HOST_TRIPLE
from rabbet.offload import MergedModule, build, merge
from rabbet.toolchain.cuda import find_cuda
from rabbet.toolchain.tools import TOOLS

ADD = """
void add(int *out, const int *in, int n) {
#pragma omp target
    for (int i = 0; i < n; i++) out[i] += in[2];
}
"""


pytestmark = pytest.mark.usefixtures("mandatory_offloading")


@needs_openmp
@pytest.mark.parametrize("debug", [False, True])
def test_openmp_across_files(toolchain, debug):
    library = """
    #pragma omp declare target
    int bias = 2, unused = 5;
    int shifted(int x) { return x + bias + omp_is_initial_device(); }
    #pragma omp end declare target
    void scale(int *out, const int *in, int n, float by) { LOOP for (int i = 0; i < n; i++) out[i] += in[i] * by; }
    void never(int *out, const int *in, int n) { LOOP for (int i = 0; i < n; i++) out[i] = in[i]; }
    """
    main = """
    void scale(int *, const int *, int, float);
    #pragma omp declare target
    int shifted(int);
    #pragma omp end declare target
    int main(int argc, char **argv) {
        int *in = filled(1), *out = filled(2), n = 32, step = -3;
        scale(out, in, 40, 1.5f);
        scale(in, out, 20, argc);
    #pragma omp target teams distribute map(out[0:n]) map(to: in[0:n])
        for (int row = 0; row < 4; row++) {
    #pragma omp parallel for
            for (int i = 0; i < n / 4; i++) out[row * 8 + i] += shifted(in[i]) * step;
        }
        show(in), show(out);
    }
    """
    report = like_stock(toolchain, library, main, debug=debug)
    expected = [{"n": 40, "by": 1.5}, {"n": 20}, {"n": 32, "step": -3}]
    assert [launch.constants for launch in report.launches] == expected
    assert [sorted(launch.noalias) for launch in report.launches] == [["in", "out"]] * 3
    assert [sorted(launch.removed_arguments) for launch in report.launches] == [sorted(each) for each in expected]
    assert (len(report.removed_kernels), report.removed_variables) == (1, ["unused"])
    assert "never" in report.removed_kernels[0]


@needs_openmp
def test_openmp_pointers(toolchain):
    cases = {
        "add(a, b, 8)": 2,
        "add(local, a, 8)": 2,
        "add(a, a, 8)": 0,
        "add(a + 1, a, 8)": 0,
        "add(a, argc ? a : b, 8)": 0,
        "int *volatile c = a; add(a, c, 8)": 0,
        "add(known, a, 8)": 0,
    }
    source = f"""
    #pragma omp declare target
    int known[64] = {{{", ".join(map(str, range(64)))}}};
    #pragma omp end declare target
    {ADD.replace("in[2]", "in[2] + known[1]")}
    int main(int argc, char **argv) {{
        int *a = filled(1), *b = filled(2), local[64] = {{0}};
    #pragma omp target data map(a[0:64], b[0:64], local)
        {{ {";".join(cases)}; }}
    #pragma omp target update from(known)
        show(a), show(b), show(local), show(known);
    }}"""
    assert [len(launch.noalias) for launch in like_stock(toolchain, source).launches] == list(cases.values())


@needs_openmp
def test_two_mappings_that_are_made_the_same_memory(toolchain):
    source = f"""{ADD}
    int main(void) {{
        int *a = filled(1), *b = filled(2), *memory = omp_target_alloc(256, 0);
        omp_target_associate_ptr(a, memory, 256, 0, 0), omp_target_associate_ptr(b, memory, 256, 0, 0);
    #pragma omp target update to(a[0:64])
        add(a, b, 8);
    #pragma omp target update from(a[0:64])
        show(a);
    }}"""
    (launch,) = like_stock(toolchain, source).launches
    assert (launch.noalias, "omp_target_associate_ptr" in launch.obstacles[0]) == ([], True)


@needs_openmp
def test_the_rest_of_openmp_is_left_working(toolchain):
    source = """
    #include <cmath>
    #include <vector>
    struct Grid {
        int *cells, n;
        void bump(int by) {
    #pragma omp target teams distribute parallel for map(cells[0:n])
            for (int i = 0; i < n; i++) cells[i] += by;
        }
    };
    template <class F> void each(int n, F f) {
    #pragma omp target parallel for
        for (int i = 0; i < n; i++) f(i);
    }
    int main(int argc, char **) {
        std::vector<int> vector(64, 3);
        int *a = filled(1), *v = vector.data(), n = 40, sum = 0, turns = 0, *d = (int *)omp_target_alloc(256, 0);
        Grid{a, n}.bump(4);
    #pragma omp target teams distribute parallel for reduction(+: sum) map(a[0:n]) is_device_ptr(d)
        for (int i = 0; i < n; i++) sum += d[i] = std::sqrt(a[i]);
    #pragma omp target map(v[0:n], turns) is_device_ptr(d)
    #pragma omp parallel num_threads(2)
        {
    #pragma omp for
            for (int i = 0; i < n; i++) v[i] += d[i];
    #pragma omp for
            for (int i = 0; i < n / 2; i++) v[i] += v[n - 1 - i];
    #pragma omp single
            turns = n++;
        }
    #pragma omp target map(a[0:n]) nowait depend(out: a[0])
        a[0] = n;
    #pragma omp taskwait
    #pragma omp target if(argc > 1) map(a[0:n])
        a[1] = n;
    #pragma omp target data map(a[0:n])
        each(8, [=](int i) { a[i + 8] = i * n; });
        show(a), show(v), printf("%d %d\\n", sum, turns);
    }
    """
    report = like_stock(toolchain, source, suffix="cpp")
    assert len(report.launches) == 6
    assert any(launch.noalias == ["d"] and "threads synchronize" in str(launch.obstacles) for launch in report.launches)


@needs_openmp
def test_what_an_object_or_a_library_calls_stays_general():
    source = write(
        "a.c", OPENMP_HEADER + ADD + "void other(void); int main(void) { int a[9], b[9]; add(a, b, 3); other(); }"
    )
    other = OPENMP_HEADER + "void add(int *, int *, int); void other(void) { int *a = filled(1);\n"
    other += "#pragma omp target data map(a[0:64])\nadd(a, a, 8);\nshow(a); }"
    llvm(
        "clang",
        "-c",
        "-fPIC",
        "-fopenmp",
        f"-fopenmp-targets={HOST_TRIPLE}",
        "--offload-host-only",
        write("o.c", other),
    )
    llvm("llvm-ar", "rc", "libother.a", "o.o")
    for extra in (["o.o"], ["-L.", "-lother"]):
        done = cli("offload", "build", source, *extra, "-o", "a", "--offload-arch", HOST_TRIPLE, "--stats", "s.json")
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        assert behaviour("a")[1].startswith(b"16 23 30 52 ")
        assert "add" in [launch["caller"] for launch in json.loads(Path("s.json").read_text())["launches"]]


@needs_openmp
def test_an_optimized_merged_module_builds():
    main = "int main(void) { int *a = filled(1), *b = filled(2);\n"
    main += "#pragma omp target data map(a[0:64], b[0:64])\nadd(a, b, 2);\nshow(a); }"
    merge(*emit("a.c", OPENMP_HEADER + ADD + main, "-O2", "-fPIC")).optimize().save("m.bc")
    build("m.bc", "a", offload_arch=HOST_TRIPLE)
    assert behaviour("a")[1].startswith(b"17 24 15 ")
    with pytest.raises(rabbet.RabbetError, match=f"only for {HOST_TRIPLE}"):
        build("m.bc", "a", offload_arch="gfx90a")


CUDA = """
#include <cstdio>
template <class T> __global__ void scale(T *out, const T *in, int n) {
    if (threadIdx.x < n) out[threadIdx.x] = sinf(in[threadIdx.x]);
}
template __global__ void scale<double>(double *, const double *, int);
static __global__ void own() { printf("%d\\n", threadIdx.x); }
void run(float *out, float *in, int n) { scale<<<1, n>>>(out, in, n); own<<<1, 1>>>(); }
"""
CUDA_MAIN = """
#include <cstdio>
#include <cuda_runtime.h>
void run(float *, float *, int);
int main() {
    float *a, *b;
    if (cudaMalloc(&a, 999) || cudaMalloc(&b, 999)) return puts("no device"), 0;
    run(a, b, 32), run(a, b, 64);
    return cudaDeviceSynchronize() || puts("launched") < 0;
}
"""


@pytest.mark.parametrize("flags", [[], ["-g", "--offload-arch", "sm_75" if ARCHITECTURE != "sm_75" else "sm_80"]])
def test_cuda_goes_through_ptxas_and_links_with_cudart(flags):
    sources = write("a b,c.cu", CUDA), write("main.cpp", CUDA_MAIN), write("empty.cu", "int nothing;")
    done = cli("offload", "build", *sources, "-o", "a", f"--offload-arch={ARCHITECTURE}", "--report", *flags)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"removed the kernel void scale<double>" in done.stdout
    clones = re.findall(rb"clone: (\w+)\n  constants: n = (?:32|64)\n.*\n  noalias: out, in\n", done.stdout)
    binary = llvm("llvm-objcopy", "-O", "binary", "--only-section=.nv_fatbin", "a", "-")
    assert [b".text._Z5scaleIfEvPT_PKS0_i_rabbet_" + clone in binary for clone in clones] == [True, True]
    assert (b"scaleId" in binary, binary.count(b"\x7fELF")) == (False, 1 + bool(flags))
    assert behaviour("a") == (0, b"0\n0\nlaunched\n" if gpu_architecture() else b"no device\n")


@pytest.mark.parametrize("whole_program", [False, True])
def test_hip_goes_as_far_as_the_code_object(whole_program):
    source = f'#include "{HERE}/gpu.h"\nstatic __global__ void k(int *a, int n) {{ a[INDEX] = n; }}\n'
    write("a.hip", source + "int main() { k<<<2, 64>>>(filled(1), 5); }")
    build("a.hip", "a.co", offload_arch="gfx90a", whole_program=whole_program, save_merged="m.ll")
    assert b"gfx90a" in llvm("llvm-readelf", "-h", "a.co")
    kernels = kernels_in(text_of(MergedModule.load("m.ll").split().devices[0]))
    assert {name.removesuffix(".kd") for name in symbols("a.co") if name.endswith(".kd")} == kernels.keys()
    assert sorted(map(len, kernels.values())) == ([1] if whole_program else [1, 2])


def test_what_is_missing_is_named(monkeypatch, toolchain):
    write("a.cu", CUDA), write("a.c", "int main() {}"), write("a.hip", "#include <hip/hip_runtime.h>")
    failures = {
        ("a.cu", "sm_80", "--cuda-path=."): "pip install 'rabbet[cuda]'",
        ("a.hip", "gfx90a"): "install ROCm",
        ("a.c", "sm_80"): "no CUDA source",
        ("a.c", "nvptx64-nvidia-cuda"): "cannot build for",
        ("a.cu", "sm_80,gfx90a"): "only OpenMP takes",
    }
    for (source, architecture, *flags), message in failures.items():
        done = cli("offload", "build", source, "-o", "out", "--offload-arch", architecture, *flags)
        assert message in error_of(done, done.returncode)
    for name in ("CUDA_PATH", "CUDA_HOME"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(rabbet.RabbetError, match="cannot find a CUDA toolkit; install"):
        find_cuda(candidates=["."])
    for tool in TOOLS:
        link = Path("bare/bin", tool)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(toolchain.tool(tool))
    monkeypatch.setenv("RABBET_LLVM", "bare")
    with pytest.raises(rabbet.RabbetError, match=f"install .*liboffload-{toolchain.major}-dev"):
        build("a.c", "out", offload_arch=HOST_TRIPLE, no_cache=True)
    assert not Path("out").exists()


@needs_openmp
def test_a_large_frame_is_not_inlined_into_a_recursion(toolchain):
    source = """
    static int leaf(void) {
        double values[100000];
    #pragma omp target map(values)
        values[5] = 1;
        return values[5];
    }
    int walk(int depth) { return depth ? walk(depth - 1) + printf("%d", depth) : leaf(); }
    int main(int argc, char **argv) { printf("%d", walk(20 * argc)); }"""
    assert like_stock(toolchain, source).launches[0].noalias == ["values"]


@needs_openmp
def test_device_code_that_would_be_left_out_is_refused():
    library = write("lib.c", ADD)
    llvm("clang", "-c", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", library)
    main, host = write("main.c", "int main(void) {}"), emit("lib.c", ADD)[0]
    for extra, message in (("lib.o", "not linked yet"), (host, "which no device defines")):
        with pytest.raises(rabbet.RabbetError, match=message):
            build([main, extra], "a", offload_arch=HOST_TRIPLE, source_flags=["-fopenmp-version=52"])


def test_static_kernels_of_one_name_stay_apart():
    source = (
        '#include "{}/gpu.h"\nstatic __global__ void k(int *a, int n) {{ *a = n * {}; }} __global__ void own{}() {{}}\n'
    )
    sources = [source.format(HERE, 1000 * n, n) + f"void run{n}(int *a) {{ k<<<1, 1>>>(a, {n}); }}" for n in (1, 2)]
    with pytest.raises(rabbet.RabbetError, match=r"static kernel k\(int\*, int\)"):
        build([write(f"{n}.hip", text) for n, text in enumerate(sources)], "a.co", offload_arch="gfx90a")
    sides = [emit(f"{n}.cu", text.partition("\n")[2], "-O0", "-g", "-fPIC") for n, text in enumerate(sources)]
    merged = merge(rabbet.link([host for host, _ in sides]), [device for _, device in reversed(sides)])
    build(merged, "a.so", offload_arch=ARCHITECTURE, shared=True)
    binaries = llvm("llvm-objcopy", "-O", "binary", "--only-section=.nv_fatbin", "a.so", "-").split(b"\x7fELF")[1:]
    assert sorted((b"own1" in binary, b"own2" in binary) for binary in binaries) == [(False, True), (True, False)]


def test_a_device_whose_kernels_another_has_too_goes_to_the_source_that_is_left():
    own = "static __global__ void k(int *a) {{ *a = {0}; }} void run{0}(int *a) {{ k<<<1, 1>>>(a); }}"
    sources = [own.format(1), own.format(2) + "__global__ void more() {}"]
    sides = [emit(f"{n}.cu", text, "-O0", "-fPIC", number=n) for n, text in enumerate(sources)]
    merged = merge(rabbet.link([host for host, _ in sides]), [device for _, device in sides])
    build(merged, "a.so", offload_arch=ARCHITECTURE, shared=True)
    binaries = llvm("llvm-objcopy", "-O", "binary", "--only-section=.nv_fatbin", "a.so", "-").split(b"\x7fELF")[1:]
    assert sorted(b"more" in binary for binary in binaries) == [False, True]
