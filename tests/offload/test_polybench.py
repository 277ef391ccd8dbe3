"""PolyBench's problems keep their results, bit for bit, with `noalias` on every pointer."""

import re
import subprocess
from pathlib import Path

import pytest
from offloading import like_stock, needs_openmp, retarget, stand_in
from support import llvm, slow

from rabbet.arch import HOST_TRIPLE
from rabbet.offload import build

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels"
PROBLEMS = re.findall(r"(?m)^namespace (\w+)", (KERNELS / "polybench.cu").read_text())

pytestmark = pytest.mark.usefixtures("mandatory_offloading")


def results_of(*command):
    """Without the times."""
    output = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    return [line.split()[-1] for line in output.splitlines()]


def is_all_proved(report):
    return len(report.launches) >= 29 and "noalias" not in str([each.obstacles for each in report.launches])


@pytest.mark.parametrize("defines", [["FIXED=64"], slow([])], ids=["fixed", "read"])
def test_cuda_on_the_cpu(defines):
    *files, rpath, export = stand_in()
    results = []
    for level, stage in ((0, "original"), (3, "optimized")):
        options = {"opt_level": level, "defines": defines, "std": "c++17", "source_flags": ["-ffp-contract=off"]}
        options |= {"linker_flags": [rpath, export], "whole_program": True, "save_temps": "temps"}
        report = build([KERNELS / "polybench.cu", *files], "app", offload_arch="sm_80", **options).report
        retarget([Path(f"temps/polybench.cu.sm_80.{stage}.ll").read_text()])
        results.append(results_of("./app", "64"))
    assert (len(set(results[0])), results[1], is_all_proved(report)) == (len(PROBLEMS), results[0], True)


@needs_openmp
@pytest.mark.parametrize("defines", [["FIXED=7"], []], ids=["fixed", "read"])
def test_openmp(toolchain, defines):
    flags = ["-O3", "-fopenmp", f"-fopenmp-targets={HOST_TRIPLE}", f"-Wl,-rpath,{toolchain.prefix}/lib", "-lm"]
    llvm("clang", KERNELS / "polybench.c", *flags, *(f"-D{each}" for each in defines), "-o", "stock")
    report = build(KERNELS / "polybench.c", "ours", offload_arch=HOST_TRIPLE, defines=defines, libraries=["m"]).report
    ours, stock = ([results_of(program, name, "7") for name in PROBLEMS] for program in ("./ours", "./stock"))
    assert (len(set(map(tuple, stock))), ours, is_all_proved(report)) == (len(PROBLEMS), stock, True)


# Whether rounds may run side by side.
SUMS = {
    "for (int k = 0; k < m; k++) out[j] += in[k + j];": True,
    "for (int k = 0; k < m; k++) out[j * zero] += in[k + j];": False,
    "for (int k = 0; k < m; k++) out[j / 2] += in[k + j];": False,
    "float sum = out[j]; for (int k = 0; k < m; k++) sum += in[k] / 3; out[j + 1] = sum;": False,
    "float sum = 0; for (int k = 0; k < m; k++) sum += out[k] / 9; out[j] = sum + *in;": False,
    "for (int k = 0; k < j; k++) out[j] += in[k];": False,
    'float s = 0; _Pragma("omp simd reduction(+: s)") for (int k = 0; k < n; k++) s += in[k + j]; out[j] = s;': False,
}


@needs_openmp
def test_sums_are_made_side_by_side_only_where_they_are_independent(toolchain):
    source = "".join(
        f"""static void sum{at}(float *out, const float *in, int n, int m, int zero) {{
        #pragma omp target map(out[0:99]) map(to: in[0:99])
            for (int j = 0; j < n; j++) {{ {body} }}
        }}\n"""
        for at, body in enumerate(SUMS)
    )
    calls = "".join(f"sum{at}(a, b, n, n * 5 % 13, argc - 1);" for at in range(len(SUMS)))
    source += f"""int main(int argc, char **argv) {{
        float a[99], b[99];
        for (int n = 0; n < 27 * argc; n++) {{
            for (int i = 0; i < 99; i++) a[i] = i / 7.f, b[i] = 1.f / (i + 1);
            {calls}
            for (int i = 0; i < 30; i++) printf("%a ", a[i]);
        }}
    }}"""
    assert all("out" in launch.noalias for launch in like_stock(toolchain, source, save_temps="temps").launches)
    text = Path(f"temps/device.{HOST_TRIPLE}.specialized.ll").read_text()
    bodies = dict(re.findall(r"(?ms)^define [^\n]*_sum(\d)_(.*?)^}", text))
    assert [bodies[str(at)].count("fadd") > 8 for at in range(len(SUMS))] == list(SUMS.values())
