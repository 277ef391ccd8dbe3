"""CUDA and HIP in a project's own build, with `rabbet-clang++` as its compiler."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from offloading import HERE
from support import behaviour, llvm, write

from programs import run
from programs.gpu import cuobjdump, gpu_architecture
from rabbet.toolchain.cuda import find_cuda

COMPILER = Path(sys.executable).with_name("rabbet-clang++")
PROJECT = """
    cmake_minimum_required(VERSION 3.21)
    project(example LANGUAGES CXX {language})
    add_library(kernels STATIC kernels.{suffix})
    add_executable(app main.{suffix})
    target_link_libraries(app kernels)
"""
KERNELS = """
    #include "size.h"
    __global__ void add(int *out, const int *in, int n) { for (int i = 0; i < n; i++) out[0] += in[i]; }
    void run(int *out, int *in) { add<<<1, 2>>>(out, in, SIZE); }
"""
MAIN = """
    extern "C" int puts(const char *);
    void run(int *, int *);
    int main() { int *a, *b; if (cudaMalloc(&a, 99) || cudaMalloc(&b, 99)) puts("no device"); else run(a, b); }
"""
RAN = (0, b"" if gpu_architecture() else b"no device\n")


@pytest.fixture(autouse=True)
def statistics(monkeypatch):
    monkeypatch.setenv("RABBET_STATS", str(Path("stats.json").absolute()))
    monkeypatch.setenv("CUDAToolkit_ROOT", find_cuda().prefix)
    write("size.h", "#define SIZE 7"), write("kernels.cu", KERNELS), write("main.cu", MAIN)


def last_statistics():
    return json.loads(Path("stats.json").read_text())


def clang(*arguments):
    return subprocess.run([COMPILER, *arguments], capture_output=True, text=True, timeout=120)


def cmake(language, *settings):
    run("cmake", "-GNinja", "-Bout", "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_{language}_COMPILER={COMPILER}", *settings)
    run("ninja", "-Cout")


def test_cmake_with_cuda():
    write("CMakeLists.txt", PROJECT.format(language="CUDA", suffix="cu"))
    cmake("CUDA", "-DCMAKE_CUDA_ARCHITECTURES=80;90")
    (launch,) = last_statistics()["launches"]
    assert (launch["caller"], launch["constants"], launch["noalias"]) == ("main", {"n": 7}, ["out", "in"])
    assert (cuobjdump("-lelf", "out/app").count(".cubin"), behaviour("out/app")) == (2, RAN)
    assert "no work to do" in run("ninja", "-Cout")
    write("size.h", "#define SIZE 9")
    run("ninja", "-Cout")
    assert last_statistics()["launches"][0]["constants"] == {"n": 9}


def test_cmake_with_hip(monkeypatch):
    Path("rocm/lib/cmake/hip-lang").mkdir(parents=True)
    llvm(
        "clang",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libamdhip64.so",
        HERE / "hip_runtime.c",
        "-o",
        runtime := Path("rocm/lib/libamdhip64.so").absolute(),
    )
    # As much as CMake needs of ROCm's own.
    package = f"""
        add_library(hip-lang::device INTERFACE IMPORTED)
        set_target_properties(hip-lang::device PROPERTIES
            INTERFACE_LINK_OPTIONS --hip-link INTERFACE_LINK_LIBRARIES {runtime})
        set(_CMAKE_HIP_DEVICE_RUNTIME_TARGET hip-lang::device)"""
    write("rocm/lib/cmake/hip-lang/hip-lang-config.cmake", f"if(NOT TARGET hip-lang::device){package}\nendif()")
    for name, source in (("kernels", KERNELS), ("main", MAIN)):
        write(f"{name}.hip", f'#include "{HERE}/gpu.h"\n{source}')
    write("CMakeLists.txt", PROJECT.format(language="HIP", suffix="hip"))
    monkeypatch.setenv("HIPFLAGS", "-nogpuinc -nogpulib -no-hip-rt -Wl,--unresolved-symbols=ignore-in-object-files")
    cmake("HIP", "-DCMAKE_HIP_ARCHITECTURES=gfx90a;gfx908", f"-DCMAKE_HIP_COMPILER_ROCM_ROOT={runtime.parents[1]}")
    (launch,) = last_statistics()["launches"]
    assert (launch["caller"], launch["constants"], launch["noalias"]) == ("main", {"n": 7}, ["out", "in"])
    assert behaviour("out/app") == (0, b"2 threads: gfx90a gfx908\n")


def test_one_command_compiles_and_links_relocatable_code_with_ptx_where_it_is_asked_for():
    runtime = [f"-L{find_cuda().libraries}", "-lcudart_static"]
    for flags, ptx in ((["-fgpu-rdc"], 0), (["--cuda-include-ptx=all", "--no-cuda-include-ptx=sm_80"], 1)):
        done = clang("-O2", "--offload-arch=sm_80,sm_90", *flags, "main.cu", "kernels.cu", *runtime, "-o", "app")
        assert (done.returncode, done.stderr, behaviour("app")) == (0, "", RAN)
        assert last_statistics()["launches"][0]["noalias"] == ["out", "in"]
        assert cuobjdump("-lptx", "app").count(".ptx") == ptx


def test_messages_are_clangs_and_an_unknown_flag_leaves_the_work_to_it():
    compile_ = "-O2", "--offload-arch=sm_80", "-c"
    done = clang(*compile_, "-Wall", "-MMD", write("unused.cu", "void f() { int unused; }"))
    assert (done.returncode, done.stderr.startswith("unused.cu:1:16: warning: unused variable")) == (0, True)
    assert Path("unused.d").read_text().startswith("unused.o: unused.cu")
    done = clang(*compile_, write("wrong.cu", "void f() { g(); }"))
    assert (done.returncode, "rabbet" in done.stderr, os.path.exists("wrong.o")) == (1, False, False)

    large = write("large.cu", "void use(char *); void f() { char bytes[999]; use(bytes); }")
    done = clang(*compile_, "-Werror", "-Wframe-larger-than=100", large, "-olarge.o")
    assert (done.returncode, "error: stack frame size" in done.stderr, os.path.exists("large.o")) == (1, True, False)

    done = clang(*compile_, "-fstack-usage", "kernels.cu")
    assert (done.returncode, "-fstack-usage is not known" in done.stderr, os.path.exists("kernels.su")) == (
        0,
        True,
        True,
    )
    assert "-fstack-usage" in last_statistics()["fallbacks"][0]["reason"]


def test_a_link_with_clangs_own_relocatable_object_is_clangs():
    compile_ = "--offload-arch=sm_80", "-c", "-fgpu-rdc"
    assert [clang(*compile_, *each).returncode for each in (["-O2", "kernels.cu"], ["-O0", "main.cu"])] == [0, 0]
    toolkit = [f"--cuda-path={find_cuda().prefix}", f"-L{find_cuda().libraries}", "-lcudart_static"]
    done = clang("--offload-link", "main.o", "kernels.o", *toolkit, "-o", "app")
    assert (done.returncode, "main.o has device code that is not linked yet" in done.stderr) == (0, True)
    assert ("_Z3addPiPKii" in cuobjdump("--dump-resource-usage", "app"), behaviour("app")) == (True, RAN)
