"""Separate compilation: objects that carry their IR, archives of them, and -fgpu-rdc."""

import json
import os
import re
from pathlib import Path

import pytest
from offloading import HERE, OPENMP_HEADER, launched, needs_openmp, retarget, stand_in
from support import behaviour, cli, error_of, llvm, write

import rabbet
from programs import run
from programs.gpu import clang_for_cuda, cuobjdump, openmp_device_runtimes
from rabbet.arch import HOST_TRIPLE
from rabbet.offload import build

pytestmark = pytest.mark.usefixtures("mandatory_offloading")

CUDA_HEADER = """
#include <cstdio>
extern "C" void fill(int *, int, int), show(const int *, int);
void run(int *out, int *in, int n);
"""
KERNELS = """
extern __device__ int bias;
__device__ int scaled(int);
static __global__ void add(int *out, const int *in, int n) {
    for (int i = 0; i < n; i++) out[i] += scaled(in[2]) + bias;
}
void run(int *out, int *in, int n) { add<<<1, 1>>>(out, in, n); }
"""
MAIN = """
__device__ int bias;
int main() {
    int *a, *b, three = 3;
    cudaMalloc(&a, 64), cudaMalloc(&b, 64), fill(a, 16, 1), fill(b, 16, 2), cudaMemcpyToSymbol(bias, &three, 4);
    run(a, b, 2), show(a, 3), run(a, a, 4), show(a, 4);
}"""
HIP_TEMPLATE = f'''#include "{HERE}/gpu.h"
template <class T> __global__ void k(T *a, int n) {{ a[INDEX] = n; }}
static __global__ void own(int *a) {{ *a = 1; }}
'''


def compiled(name, source, targets="sm_80", **options):
    output = f"{Path(name).stem}.o"
    build(write(name, source), output, offload_arch=targets, compile_only=True, **options)
    return output


def hip_stand_in():
    llvm("clang", "-c", "-fPIC", HERE / "hip_runtime.c")
    return "hip_runtime.o"


def on_stand_in(inputs, stems, **options):
    """The report of the real program, and what it does when its saved IR takes the place of its machine code."""
    *files, rpath, export = stand_in()
    report = build([*inputs, *files], "app", linker_flags=[rpath], save_temps="temps", **options).report
    retarget([Path(f"temps/{stem}.optimized.ll").read_text() for stem in stems])
    build([*inputs, *files], "app", linker_flags=[rpath, export], whole_program=True, **options)
    return report, behaviour("app")


def test_relocatable_device_code_is_optimized_across_files_and_archives():
    sources = {"kernels": KERNELS, "scaled": "__device__ int scaled(int x) { return 2 * x; }", "main": MAIN}
    sources["unused"] = '__device__ int scaled(int x) { return 0; } int unused = puts("not to be linked");'
    for name, source in sources.items():
        compiled(f"{name}.cu", CUDA_HEADER + source, "sm_80,sm_90", gpu_rdc=True)
    llvm("llvm-ar", "rc", "libkernels.a", "scaled.o", "kernels.o", "unused.o")

    report, outcome = on_stand_in(["main.o"], ["device.sm_90"], libraries=["kernels"], library_dirs=["."])
    assert outcome == (0, b"36 43 15\n69 76 48 121\n")
    assert [(each.constants, each.noalias) for each in report.launches] == [({"n": 2}, ["out", "in"]), ({"n": 4}, [])]
    assert launched() == [each.version for each in report.launches]
    assert "call" not in Path("temps/device.sm_80.ptx").read_text()
    assert re.findall(r"sm_\d+", cuobjdump("-lelf", "app")) == ["sm_80", "sm_90"]
    stages = [f"{stage}.ll" for stage in ("original", "specialized", "optimized")]
    names = [f"device.sm_{number}.{end}" for number in (80, 90) for end in (*stages, "ptx", "cubin")]
    assert {path.name for path in Path("temps").iterdir()} == {*names, *(f"host.{end}" for end in (*stages, "o"))}

    # They are also objects as clang makes them.
    run(
        *clang_for_cuda("sm_80", Path.cwd(), "--offload-link", "main.o", "kernels.o", "scaled.o", "runtime.o"),
        "libcuda.so.1",
    )
    assert "_Z6scaledi" in cuobjdump("--dump-elf-symbols", "a.out")


def test_what_device_code_lacks_is_named():
    write("a.cu", "__device__ int far(int); __global__ void k(int *a) { *a = far(*a); } int main() { k<<<1, 1>>>(0); }")
    command = "offload", "build", "a.cu", "-o", "a", "--offload-arch=sm_80"
    assert re.search(r"far\(int\).* -fgpu-rdc", error_of(cli(*command)))
    assert "far(int), which no source" in error_of(cli(*command, "-fgpu-rdc"))
    write("far.cu", "__device__ int far(int x) { return x + 1; }")
    assert cli(*command, "far.cu", "-fgpu-rdc").returncode == 0
    compiled("far.cu", Path("far.cu").read_text(), "sm_90", gpu_rdc=True)
    assert "far.o has device code only for sm_90" in error_of(cli(*command, "far.o", "-fgpu-rdc"))


def announcing(name):
    return f"""#include <cstdio>
    struct Says_{name} {{ Says_{name}(const char *what) {{ puts(what); }} ~Says_{name}() {{ puts("~{name}"); }} }};
    inline Says_{name} inline_{name}("inline {name}");
    static Says_{name} plain("{name}");
    __attribute__((destructor)) static void leave() {{ puts("leaving {name}"); }}
    extern "C" __attribute__((weak)) const char *later_than_{name}() {{ return "{name}"; }}
    """


def test_constructors_weak_symbols_and_members_are_as_in_a_plain_link():
    weak = 'extern "C" __attribute__((weak)) const char *chosen() {{ return "{}"; }}'
    first = announcing("first") + 'void last(), member(); extern "C" const char *chosen(); int never();'
    compiled("first.cu", first + "int main() { last(); if (never()) member(); puts(chosen()); }")
    compiled(
        "last.cu",
        announcing("last")
        + weak.format("last")
        + "__global__ void k() {} void last() { k<<<1, 1>>>(); }"
        + "int never() { return 0; }",
    )
    llvm("clang++", "-c", "-fPIC", write("between.cpp", announcing("between") + weak.format("between")))
    llvm("clang++", "-c", "-fPIC", write("member.cpp", announcing("member") + "void member() {}"))
    llvm("llvm-ar", "rc", "lib.a", "last.o", "member.o")
    inputs = ["first.o", "between.o", "lib.a"]
    run(*clang_for_cuda("sm_80", Path.cwd(), "-fuse-ld=lld", *inputs), "-o", "plain")
    assert build(inputs, "ours").report.launches[0].version == "_Z1kv"
    assert (
        b"first\ninline between\nbetween\ninline last\nlast\ninline member\nmember\nbetween\n" in behaviour("plain")[1]
    )
    assert behaviour("ours") == behaviour("plain")


def test_each_object_is_optimized_for_any_linker_too():
    source = "__global__ void k(int *a, int n) { *a = n; } void run(int *a) { k<<<1, 1>>>(a, 5); }"
    (launch,) = build(write("a.cu", source), "a.o", offload_arch="sm_80", compile_only=True).report.launches
    run(*clang_for_cuda("sm_80", Path.cwd(), "-shared", "a.o"), "-o", "liba.so")
    kernels = re.findall(r"Function (\w+)", cuobjdump("--dump-resource-usage", "liba.so"))
    assert (sorted(kernels), launch.constants) == ([launch.kernel, launch.version], {"n": 5})
    assert b".rabbet.offload" not in Path("liba.so").read_bytes()


def test_an_object_that_a_tool_has_changed_counts_as_native():
    compiled("a.cu", "__global__ void k() {} int run() { return k<<<1, 1>>>(), 1; }")
    llvm("clang", "-c", write("b.c", "int other(void) { return 2; }"))
    llvm("ld.lld", "-r", "a.o", "b.o", "-o", "both.o")
    main = write("main.cu", 'int run(); extern "C" int other(); int main() { return run() + other(); }')
    assert (build([main, "both.o"], "app", offload_arch="sm_80").report.launches, behaviour("app")[0]) == ([], 3)


@pytest.mark.parametrize("gpu_rdc", [False, True])
def test_hip_sources_share_a_template_in_a_program_for_two_gpus(gpu_rdc):
    first = HIP_TEMPLATE + "void run(int *a) { k<<<1, 2>>>(a, 5), own<<<1, 3>>>(a); }"
    main = (
        HIP_TEMPLATE
        + "void run(int *); int main() { int *a = filled(1); run(a), k<<<1, 4>>>(a, 6), own<<<1, 5>>>(a); }"
    )
    inputs = [write("main.hip", main), compiled("first.hip", first, "gfx90a,gfx1030", gpu_rdc=gpu_rdc), hip_stand_in()]
    report = build(inputs, "app", gpu_rdc=gpu_rdc).report
    assert sorted(each.constants.get("n", 0) for each in report.launches) == [0, 0, 5, 6]
    assert behaviour("app") == (0, b"".join(b"%d threads: gfx90a gfx1030\n" % count for count in range(2, 6)))


@pytest.mark.parametrize("whole_program", [False, True])
def test_hip_sources_share_a_template_in_one_code_object(whole_program):
    header = HIP_TEMPLATE.partition("static")[0]
    first = write("first.hip", header + "void run(int *a) { k<<<1, 2>>>(a, 5); }")
    main = write("main.hip", header + "void run(int *); int main() { run(filled(1)), k<<<1, 2>>>(filled(1), 6); }")
    report = build([first, main], "a.co", offload_arch="gfx90a", whole_program=whole_program).report
    kernels = re.findall(r"(\w+)\.kd", llvm("llvm-nm", "a.co").decode())
    assert sorted(kernels) == sorted(
        [each.version for each in report.launches] + ["_Z1kIiEvPT_i"] * (not whole_program)
    )
    with pytest.warns(rabbet.RabbetWarning, match="a bundle of code objects"):
        build([first, main], "a.bundle", offload_arch="gfx90a,gfx908")
    assert llvm("clang-offload-bundler", "-list", "-type=o", "-input=a.bundle").count(b"gfx") == 2


def test_objects_of_version_1_still_link():
    build([HERE / "samples/object-1.o", hip_stand_in()], "app", stats="stats.json")
    assert json.loads(Path("stats.json").read_text())["launches"][0]["constants"] == {"n": 5}
    assert behaviour("app") == (0, b"2 threads: gfx90a\n")
    newer = (HERE / "samples/object-1.o").read_bytes().replace(b'"version": 1', b'"version": 9')
    with pytest.raises(rabbet.RabbetError, match=r"version 9.*upgrade"):
        build(write("newer.o", newer), "app")


OPENMP = {
    "shifted.c": "#pragma omp declare target\nint shifted(int x) { return x + 2; }\n#pragma omp end declare target",
    "scale.c": """
    #pragma omp declare target
    int shifted(int);
    #pragma omp end declare target
    void scale(int *out, const int *in, int n, double by) {
        LOOP for (int i = 0; i < n; i++) out[i] += shifted(in[i]) * by;
    }""",
    "main.c": "void scale(int *, int *, int, double);"
    "int main() { int *a = filled(1); scale(a, filled(2), 3, 2); show(a); }",
}


def openmp_objects(targets):
    objects = [
        compiled(name, OPENMP_HEADER + text, targets, source_flags=["-fopenmp"]) for name, text in OPENMP.items()
    ]
    llvm("llvm-ar", "rc", "lib.a", *objects[:2])
    return [objects[2], "lib.a"]


@needs_openmp
def test_openmp_in_objects_and_an_archive():
    (launch,) = build(openmp_objects(HOST_TRIPLE), "app", linker_flags=["--gc-sections"]).report.launches
    assert (launch.constants, sorted(launch.noalias)) == ({"n": 3, "by": 2.0}, ["in", "out"])
    assert behaviour("app")[1].startswith(b"9 30 51 22 ")


@needs_openmp
def test_openmp_for_a_gpu_names_the_runtime_that_it_needs():
    with pytest.raises(rabbet.RabbetError, match=r"libomptarget-nvptx\.bc"):
        build(openmp_objects("sm_80"), "app")


@needs_openmp
@pytest.mark.slow
def test_openmp_for_several_gpus_and_the_host_in_one_program():
    inputs = openmp_objects(f"sm_80,gfx90a,{HOST_TRIPLE}")
    (launch,) = build(inputs, "app", library_dirs=[openmp_device_runtimes()], save_temps="temps").report.launches
    assert launch.constants == {"n": 3, "by": 2.0}
    for image in ("sm_80.cubin", "gfx90a.hsaco"):
        assert Path(f"temps/device.{image}").read_bytes() in Path("app").read_bytes()
        symbols = llvm("llvm-nm", f"temps/device.{image}").decode()
        assert (f"{launch.version}_kernel_environment" in symbols, " U " in symbols) == (True, False)
    assert behaviour("app")[1].startswith(b"9 30 51 22 ")


def test_a_source_without_contraction_is_not_fused_for_anothers_sake():
    kernel = '__global__ void {0}(float *a) {{ *a = a[1] * a[2] + a[3]; printf("a fast path"); }}'
    kernel += "void run_{0}(float *a) {{ {0}<<<1, 1>>>(a); }}"
    exact = "#include <cstdio>\n" + kernel.format("exact")
    for rdc in (False, True):
        objects = [compiled("exact.cu", exact, gpu_rdc=rdc, source_flags=["-ffp-contract=off"])]
        objects.append(compiled("loose.cu", exact.replace("exact", "loose"), gpu_rdc=rdc))
        build(objects, "a.so", shared=True)
        kernels = cuobjdump("-sass", "a.so").split("Function : _Z5")[1:]
        assert {(kernel[:5], "FFMA" in kernel) for kernel in kernels} == {("exact", False), ("loose", True)}


@pytest.mark.parametrize("from_objects", [False, True])
def test_a_program_can_replace_a_function_that_a_librarys_other_file_calls(from_objects):
    sources = {
        "a.cu": "int hook(); __global__ void k() {} int call() { return hook(); }",
        "b.cu": "int hook() { return 1; }",
    }
    inputs = [compiled(*each) if from_objects else write(*each) for each in sources.items()]
    build(inputs, "liba.so", shared=True, offload_arch="sm_80")
    llvm("clang++", write("m.cpp", "int call(); int hook() { return 2; } int main() { return call(); }"), "./liba.so")
    assert behaviour("a.out")[0] == 2


def test_a_table_that_joining_would_reorder_is_linked_as_it_is():
    entry = '__attribute__((used, section("table"))) static int entry = {};'.format
    main = 'extern "C" int __start_table[]; int main() { return __start_table[1]; } __global__ void k() {}'
    llvm("clang", "-c", write("second.c", entry(2)))
    objects = [compiled("first.cu", entry(1) + main), "second.o", compiled("third.cu", entry(3))]
    with pytest.warns(rabbet.RabbetWarning, match="section table would change its place"):
        build(objects, "app")
    assert behaviour("app")[0] == 2


@needs_openmp
def test_a_makefiles_flags_and_openmp_on_the_host():
    write("a.h", "#define COUNT 7")
    loop = '#include <a.h>\nint count() { int n = 0; _Pragma("omp parallel for reduction(+: n)")'
    loop += "for (int i = 0; i < COUNT; i++) n++; return n; }"
    flags = "--offload-arch=sm_80", "-fopenmp"
    assert (
        cli("offload", "build", "-c", write("u.cpp", loop), "-o", "u.o", *flags, "-isystem", ".", "-MD").returncode == 0
    )
    assert (Path("u.d").read_text().startswith("u.o: u.cpp"), "a.h" in Path("u.d").read_text()) == (True, True)
    main = write("k.cu", "__global__ void k() {} int count(); int main() { return count(); }")
    assert cli("offload", "build", main, "u.o", "-o", "app", *flags, "-Wl,--dependency-file=app.d").returncode == 0
    rule = Path("app.d").read_text().partition("\n\n")[0].replace("\\\n", "").split()
    assert (behaviour("app")[0], rule[0], {"k.cu", "u.o"} <= set(rule), all(map(os.path.exists, rule[1:]))) == (
        7,
        "app:",
        True,
        True,
    )


def test_one_source_may_be_compiled_twice():
    source = write("twice.hip", HIP_TEMPLATE + "[[gnu::destructor]] static void last() { own<<<1, 3>>>(0); }")
    for output in ("first.o", "second.o"):
        build(source, output, offload_arch="gfx90a", compile_only=True)
    build([write("main.c", "int main(void) {}"), "first.o", "second.o", hip_stand_in()], "app")
    assert behaviour("app") == (0, b"3 threads: gfx90a\n" * 2)
