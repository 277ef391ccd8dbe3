"""The steps that read or change a host's launches, in the optimizer's order."""

import re

import pytest
from filecheck import check, parse

from rabbet.llvm.instructions import blocks_of
from rabbet.llvm.values import Function
from rabbet.offload.abi.registration import kernels_of
from rabbet.offload.analysis.allocations import Allocations, OriginFinder
from rabbet.offload.analysis.external_uses import ExternalUses
from rabbet.offload.analysis.kernel_uses import assign_launches, find_kernels
from rabbet.offload.analysis.launch_facts import KernelSummary
from rabbet.offload.analysis.plan import Fact, FactKind
from rabbet.offload.platforms.embedded_binaries import discard_binaries, embed_binaries, placeholder
from rabbet.offload.transform.dead_symbols import internalize_functions, remove_unreached
from rabbet.offload.transform.host_simplification import expose_launches, internalize
from rabbet.offload.transform.pipeline import optimize_launches
from rabbet.offload.transform.wrapper_inlining import mark_wrappers

WHOLE = ExternalUses(whole_program=True)
# As clang emits `cudaMalloc(&p, 4); k<<<1, 32>>>(p, 5)`, less the stack of configurations.
HOST = r"""
    target triple = "x86_64-pc-linux-gnu"
    @name = private constant [2 x i8] c"k\00"
    @binary = private constant [3 x i8] c"old"
    @wrapper = internal constant {i32, i32, ptr, ptr} {i32 0, i32 1, ptr @binary, ptr null}
    declare ptr @__cudaRegisterFatBinary(ptr)
    declare i32 @__cudaRegisterFunction(ptr, ptr, ptr, ptr)
    declare i32 @cudaMalloc(ptr, i64)
    declare i32 @cudaLaunchKernel(ptr, i64, i32, i64, i32, ptr, i64, ptr)

    define void @register() {
      %module = call ptr @__cudaRegisterFatBinary(ptr @wrapper)
      call i32 @__cudaRegisterFunction(ptr %module, ptr @__device_stub__k, ptr @name, ptr @name)
      ret void
    }
    define void @__device_stub__k(ptr %p, i32 %n) noinline {
      %p.slot = alloca ptr
      %n.slot = alloca i32
      %list = alloca [2 x ptr]
      store ptr %p, ptr %p.slot
      store i32 %n, ptr %n.slot
      store ptr %p.slot, ptr %list
      %second = getelementptr ptr, ptr %list, i32 1
      store ptr %n.slot, ptr %second
      call i32 @cudaLaunchKernel(
        ptr @__device_stub__k, i64 u0x100000001, i32 1, i64 u0x100000020, i32 1, ptr %list, i64 0, ptr null)
      ret void
    }
    define void @main() {
      %slot = alloca ptr
      call i32 @cudaMalloc(ptr %slot, i64 4)
      %p = load ptr, ptr %slot
      call void @__device_stub__k(ptr %p, i32 5)
      ret void
    }
"""
DEVICE = """
    target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k(ptr %p, i32 %n) {
      store i32 %n, ptr %p
      ret void
    }
    define void @unused() { ret void }
"""


@pytest.fixture
def host(context):
    return parse(context, HOST)


@pytest.fixture
def device(context):
    return parse(context, DEVICE)


def test_a_kernel_is_known_by_its_registration(host):
    (kernel,) = kernels_of(host)
    assert (kernel.name, kernel.stub.name, len(kernel.records)) == ("k", "__device_stub__k", 1)


def test_in_a_whole_program_the_stub_becomes_internal(host):
    internalize(host, WHOLE.may_use)
    check(host, "CHECK: define void @register\nCHECK: define internal void @__device_stub__k\nCHECK: define void @main")


def test_a_stub_is_marked_for_inlining_once(host):
    assert [mark_wrappers(host), mark_wrappers(host)] == [True, False]
    check(host, "CHECK: i32 5) [[MARK:#[0-9]+]]\nCHECK: attributes [[MARK]] = { alwaysinline }")


def test_a_launch_comes_into_the_function_that_allocates(host):
    expose_launches(host)
    checks = """
        ; CHECK-LABEL: @main
        ; CHECK: [[P:%[0-9a-z.]+]] = call ptr @rabbet.allocated.on.device
        ; CHECK: store ptr [[P]]
        ; CHECK: @cudaLaunchKernel
    """
    check(host, checks)


def test_an_exported_kernel_keeps_its_general_version(host, device):
    (kernel,) = find_kernels(host, [device], ExternalUses(whole_program=False), has_handles=True)
    assert kernel.why_general == "it is exported to code that may launch it"


def test_the_facts_of_a_launch(host, device):
    expose_launches(host)
    (kernel,) = find_kernels(host, [device], WHOLE, has_handles=True)
    assign_launches(host, [kernel], WHOLE)
    (launch,) = kernel.launches
    finding = KernelSummary(kernel.definitions, kernel.arguments, 0).facts_at(launch, Allocations(host, WHOLE))
    block = {Fact(FactKind.BLOCK, axis, size) for axis, size in enumerate([32, 1, 1])}
    assert finding == ({Fact(FactKind.NOALIAS, 0), Fact(FactKind.CONSTANT, 1, 5), *block}, [], None)


@pytest.mark.parametrize("next_out, are_distinct", [("%in", True), ("%out", False)])
def test_buffers_that_swap_stay_distinct(context, next_out, are_distinct):
    text = f"""
        define void @f(ptr %a, ptr %b) {{
        entry:
          br label %loop
        loop:
          %in = phi ptr [%a, %entry], [%out, %loop]
          %out = phi ptr [%b, %entry], [{next_out}, %loop]
          br label %loop
        }}
    """
    module = parse(context, text)
    function = Function(module.find_all(["f"])[0])
    first, second, _ = blocks_of(function)[1].instructions()
    assert OriginFinder(module, function.parameters().__contains__).are_distinct(first, second) is are_distinct


def test_a_version_takes_the_kernels_place_on_both_sides(host, device):
    report = optimize_launches(host, [device], WHOLE, 0)
    checks = """
        ; CHECK: @__device_stub__k = internal global i8 0
        ; CHECK: call i32 @__cudaRegisterFunction(ptr %module, ptr {{.*}}@__device_stub__k,
        ; CHECK-NOT: rabbet.allocated
        ; CHECK: call i32 @cudaLaunchKernel(ptr {{.*}}@__device_stub__k,
        ; DEVICE: ptx_kernel void @k(ptr noalias %{{[0-9a-z]+}})
        ; DEVICE-NEXT: store i32 5
        ; REPORT: main launches k
        ; REPORT-NEXT: constants: n = 5
        ; REPORT-NEXT: block: 32 x 1 x 1
        ; REPORT-NEXT: noalias: p
        ; REPORT-NEXT: removed: n
    """
    check(host, checks)
    check(device, checks, "DEVICE")
    check(str(report), checks, "REPORT")


@pytest.mark.parametrize("used_outside, left", [([], ["k"]), (["unused"], ["k", "unused"])])
def test_a_device_function_that_nothing_reaches_is_removed(host, device, used_outside, left):
    internalize_functions([device], used_outside)
    remove_unreached(host, [device], WHOLE)
    assert [function.name for function in device.functions()] == left


def test_a_new_binary_takes_the_old_ones_place(host):
    discard_binaries(host)
    check(embed_binaries(host.to_bitcode(), {placeholder(0): b"new"}), 'CHECK-NOT: c"old"\nCHECK: c"new"')


def test_a_grid_is_read_as_aarch64_passes_it(context, device):
    pairs = HOST.replace("x86_64-pc", "aarch64-unknown").replace("i64, i32, i64, i32,", "[2 x i64], [2 x i64],")
    pairs = re.sub(r"i64 (u0x\w+), i32 1", r"[2 x i64] [i64 \1, i64 1]", pairs)
    (launch,) = optimize_launches(parse(context, pairs), [device], WHOLE, 0).launches
    assert (launch.constants, launch.block) == ({"n": 5}, [32, 1, 1])
