import re
from pathlib import Path

import pytest
from offloading import HERE, UNOPTIMIZED, emit, needs_openmp
from support import MAIN, cli, error_of, llvm, text_of, write

import rabbet
from rabbet.offload import MergedModule, merge

GPU = """
struct Pair { char tag; __int128 wide; };
template <class T> __host__ __device__ T twice(T x) {
#if defined __CUDA_ARCH__ || defined __HIP_DEVICE_COMPILE__
    return x + x;
#else
    return 2 * x;
#endif
}
__device__ int counter = 3;
__global__ void scale(int *out, Pair pair, const Pair *other) {
    struct Local { int a[4]; } local = {{1, 2, 3, counter}};
    out[INDEX] = twice(local.a[THREAD]) + pair.wide + other->wide + "@text %1 !2 #3 $4 ;"[THREAD];
}
int main() { scale<<<1, 4>>>(filled(1), Pair{1, twice(2)}, 0); }
"""
OPENMP = """
#pragma omp declare target
int counter = 3;
static int twice(int x) { return 2 * x; }
#pragma omp end declare target
int main(void) {
    int values[8];
#pragma omp target teams distribute parallel for
    for (int i = 0; i < 8; i++) values[i] = twice(i) + counter;
    return values[1];
}
"""
ODD_DEVICE = r"""
source_filename = "odd \22name\22.cu"
target triple = "nvptx64-nvidia-cuda"
module asm "// one"
module asm "// two"
%entry = type { i8, i128 }
%"a b" = type opaque
$"c\FF" = comdat largest
@0 = private constant %entry zeroinitializer
@"0" = global ptr @0, comdat($"c\FF")
@main = external global %"a b"
@"\01x$y" = alias ptr, ptr @"0"
declare void @llvm.trap()
define ptx_kernel void @k(ptr %p) {
entry:
  %x = getelementptr %entry, ptr %p, i32 1, !odd !0
  br label %"}"
"}":
  %y = phi ptr [ blockaddress(@k, %"}"), %entry ]
  store ptr %y, ptr %x
  ret void
}
!with\20space = !{!0, !1}
!empty = !{}
!0 = !{ptr @0, !"!1 @k", !1}
!1 = distinct !{!1}
"""
SAMPLE = HERE / "samples/merged-1.ll"


def printed(module):
    """Only the order of a block's predecessors, in a comment, may differ."""
    return re.sub(r"(?m)^; ModuleID.*| *; preds = .*", "", text_of(module))


@pytest.mark.parametrize("flags", [UNOPTIMIZED, ("-O0", "-g"), ("-O3", "-g")], ids=" ".join)
@pytest.mark.parametrize("name", ["a.cu", "a.hip", pytest.param("a.c", marks=needs_openmp)])
def test_split_returns_what_was_merged_also_after_stock_opt(name, flags):
    host, device = emit(name, OPENMP if name == "a.c" else GPU, *flags)
    verified = llvm("opt", "-passes=verify", "-S", stdin=merge(host, [device]).bitcode)
    assert (b"DICompileUnit" in verified) == ("-g" in flags)
    back = MergedModule.load(verified).split()
    assert list(map(printed, (back.host, *back.devices))) == [printed(host), printed(device)]


def test_odd_names_survive():
    host = llvm("llvm-as", stdin=f'target triple = "x86_64-pc-linux-gnu"\n{MAIN}!empty = !{{}}'.encode())
    device = llvm("opt", stdin=ODD_DEVICE.encode())
    back = merge(rabbet.link(host), [device, device]).split()
    assert list(map(printed, back.devices)) == [printed(device)] * 2


def test_each_symbol_has_its_own_target():
    host, first = emit("a.cu", GPU)
    _, second = emit("a.hip", GPU)
    merged = merge(host, [first, second])
    twice = "_Z5twiceIiET_S0_"
    triples = [merged.target_of(twice, device=device).triple for device in (None, 1, 2)]
    assert triples == ["x86_64-pc-linux-gnu", "nvptx64-nvidia-cuda", "amdgcn-amd-amdhsa"]
    assert "A5" in merged.target_of(f"rabbet.device.2.{twice}").data_layout
    assert merged.target_of("llvm.nvvm.read.ptx.sreg.tid.x").triple == triples[1]
    assert {"main", twice, f"rabbet.device.1.{twice}"} <= set(merged.symbols)
    assert not hasattr(merged, "triple")
    with pytest.raises(rabbet.RabbetError, match="several targets"):
        merged.target_of("_Z5scalePi4PairPKS0_")
    with pytest.raises(rabbet.RabbetError, match="no symbol 'main' on device 1"):
        merged.target_of("main", device=1)


def test_the_commands():
    for name, bitcode in zip(("host.bc", "device.bc"), emit("a.cu", GPU), strict=True):
        write(name, bitcode)
    write("sides/device-2.bc", "of an earlier program")
    assert cli("offload", "merge", "host.bc", "device.bc", "-o", "m.ll").stdout == b""
    done = cli("offload", "optimize", "m.ll", "-o", "fast.bc", "--whole-program", "--stats", "report.json")
    assert b"main launches scale(int*, Pair, Pair const*)\n  constants: other = null\n" in done.stdout
    assert '"block": [\n        4,' in Path("report.json").read_text()
    assert cli("offload", "split", "fast.bc", "-o", "sides").returncode == 0
    assert sorted(path.name for path in Path("sides").iterdir()) == ["device-1.bc", "host.bc"]
    for command in (["build", "m.ll", "-o", "out"], ["run", "fast.bc"], ["link", "fast.bc", "-o", "out.bc"]):
        assert "is a merged module" in error_of(cli(*command))
    assert "is not a merged module" in error_of(cli("offload", "split", "host.bc", "-o", "sides"))
    assert "is also an input" in error_of(cli("offload", "optimize", "m.ll", "-o", "m.ll"))
    assert "merged already" in error_of(cli("offload", "merge", "m.ll", "device.bc", "-o", "out"))
    assert "is a source" in error_of(cli("offload", "merge", "a.cu", "device.bc", "-o", "out"))


@pytest.mark.parametrize("registered", [True, False])
def test_modules_that_do_not_belong_together(registered):
    host, device = emit("a.cu", GPU, registered=registered)
    other_host, other = emit("b.cu", "__global__ void other() {}", registered=registered)
    plain = llvm("clang", "-c", "-emit-llvm", write("plain.c", "int main() {}"), "-o", "-")
    refusals = [
        (host, [other_host], "both host modules"),
        (device, [host], "name the host first"),
        (host, [device, other], r"<input 3> does not belong to <input 1>: .* its kernel other\(\)"),
        (plain, [device], "does not belong"),
        (rabbet.link([host, other_host]), [device], r"has the kernel other\(\), which no device defines"),
    ]
    for first, rest, message in refusals:
        with pytest.raises(rabbet.RabbetError, match=message):
            merge(first, rest)


@needs_openmp
def test_an_openmp_device_of_another_file_is_refused():
    with pytest.raises(rabbet.RabbetError, match=r"does not belong.*target region of main at line 8"):
        merge(emit("a.c", OPENMP)[0], emit("b.c", OPENMP)[1])


DIFFERING = """
struct Odd { char tag;
#ifdef __CUDA_ARCH__
    int value;
#else
    long value;
#endif
};
struct Outer { Odd *inner; };
__device__ int read(const Odd &odd) { return odd.value; }
__global__ void k(int *out, PARAMETER) { Odd own = {1, (int)THREAD}; *out = read(own) + USE; }
int main(int argc, char **) { Odd *odd = (Odd *)hidden(0); odd->value = argc; k<<<1, 1>>>(0, ARGUMENT); }
"""


@pytest.mark.parametrize("flags", [UNOPTIMIZED, ("-O0",), ("-O3",)], ids=" ".join)
@pytest.mark.parametrize(
    "parameter, use, argument",
    [("Odd odd", "odd.value", "*odd"), ("Odd *odd", "read(odd[1])", "odd"), ("Outer o", "o.inner->value", "{odd}")],
)
def test_a_type_that_crosses_a_launch_must_be_laid_out_alike(flags, parameter, use, argument):
    host, device = emit("a.cu", DIFFERING, *flags, f"-DPARAMETER={parameter}", f"-DUSE={use}", f"-DARGUMENT={argument}")
    if (flags, argument) == (("-O0",), "{odd}"):
        with pytest.warns(rabbet.RabbetWarning, match="Odd.* at 8.* at 4.*if it is one type"):
            merge(host, device)
        return
    with pytest.raises(rabbet.RabbetError, match=r"(?s)Odd.*laid out differently.*host .* at 8\b.*device .* at 4\b"):
        merge(host, device)


def test_a_type_that_stays_on_its_side_may_differ():
    source = DIFFERING.replace("read(own)", "own.value")
    merged = merge(*emit("a.cu", source, *UNOPTIMIZED, "-DPARAMETER=int *p", "-DUSE=*p", "-DARGUMENT=0"))
    assert "rabbet.device.1._Z1kPiS_" in merged.symbols


def test_types_that_only_share_a_name_and_kernels_that_only_a_header_has():
    first = """template <class T> struct Two { T a, b; };
    __global__ void k(void *p) { struct Pair { float v; int i; }; ((Pair *)p)->i = ((Two<float> *)p)->b; }
    int main(int n, char **) { struct Pair { double a, b; } r = {0, 1.0 * n};
        Two<double> t = {r.a, r.b}; return t.b; }"""
    second = "template <class T> __global__ void zero(T *p) { *p = 0; }"
    second += "inline void clear(int *p) { zero<<<1, 1>>>(p); }"
    hosts, devices = zip(emit("a.cu", first), emit("b.cu", second), strict=True)
    assert len(merge(rabbet.link(hosts), devices).split().devices) == 2


def test_the_same_type_can_differ_by_the_data_layout():
    def side(triple, header):
        body = "%next = getelementptr %struct.S, ptr %p, i32 1\nstore i8 0, ptr %next\nret void"
        return rabbet.IR(
            f'target triple = "{triple}"\n%struct.S = type {{ i8, i128 }}\ndefine {header}(ptr %p) {{ {body} }}'
        )

    host, device = (
        side("x86_64-pc-linux-gnu", "void @__device_stub__k"),
        side("amdgcn-amd-amdhsa", "amdgpu_kernel void @k"),
    )
    with pytest.raises(
        rabbet.RabbetError, match=r"32 bytes \(i8 at 0, i128 at 16\)\n.*24 bytes \(i8 at 0, i128 at 8\)"
    ):
        merge(host, device)


@pytest.mark.parametrize("name", ["a.cu", "a.hip"])
def test_clangs_own_ways_to_spell_a_layout_are_no_difference(name):
    source = """
    struct Empty {};
    struct Bits { int a : 3, b : 18; char c; long d : 40; };
    struct Mixed : Empty { union { double d; char c[9]; } u; alignas(32) float f; bool flag; Bits bits[2]; };
    template <class T> struct Box { T a, b; };
    __global__ void k(Empty, Bits b, Mixed m, Mixed *p, Box<float> one, Box<double> *other, bool flag) {
        other->b = b.b + m.f + p->bits[1].d + one.b + flag;
    }
    int main() { k<<<1, 1>>>({}, {}, {}, 0, {}, 0, true); }
    """
    assert merge(*emit(name, source)).optimize(whole_program=True).report.launches[0].block == [1, 1, 1]


def test_the_sample_of_version_1_opens():
    host, (device,) = MergedModule.load(SAMPLE).split(emit_text=True)
    assert re.search(rb"define linkonce_odr i32 @twice\(.*\) comdat \{\n.* = mul ", host)
    assert re.search(rb"define linkonce_odr i32 @twice\(.*\) comdat \{\n.* = add ", device)
    assert re.search(rb'module asm\s+"// device"', device)
    assert b"\n!nvvmir.version = " in device


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("constant i32 1", "constant i32 2", "version 2.*upgrade"),
        ("constant i32 1", "constant ptr null", "damaged"),
        ("!rabbet.offload.sides", "!other", "damaged"),
        ("call i32 @rabbet.device.1.twice", "call i32 @twice", "damaged"),
    ],
)
def test_a_damaged_or_newer_module_is_refused(old, new, message):
    assert old in SAMPLE.read_text()
    with pytest.raises(rabbet.RabbetError, match=message):
        MergedModule.load(rabbet.IR(SAMPLE.read_text().replace(old, new))).split()
