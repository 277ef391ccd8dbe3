"""Which modules may be merged, and the format that holds them."""

import pytest
from filecheck import check, parse

from rabbet import RabbetError
from rabbet.offload.merged.compatibility import check_match
from rabbet.offload.merged.format import decode, encode
from rabbet.offload.merged.type_layouts import Layout, Scalar

HOST = """
    target triple = "x86_64-pc-linux-gnu"
    define void @__device_stub__k() { ret void }
    define i32 @both() { ret i32 1 }
"""
DEVICE = """
    target triple = "nvptx64-nvidia-cuda"
    define ptx_kernel void @k() { ret void }
    define i32 @both() { ret i32 2 }
"""


def test_a_devices_names_get_a_prefix_and_lose_it_again(context):
    checks = """
        ; CHECK: @both()
        ; CHECK-NEXT: ret i32 1
        ; CHECK: @rabbet.device.1.both()
        ; CHECK-NEXT: ret i32 2
        ; DEVICE: target triple = "nvptx64-nvidia-cuda"
        ; DEVICE-NOT: stub
        ; DEVICE: @both()
        ; DEVICE-NEXT: ret i32 2
    """
    merged = encode([parse(context, HOST), parse(context, DEVICE)])
    check(merged, checks)
    check(decode(context.read_bitcode(merged))[1], checks, "DEVICE")


def test_each_kernel_of_the_host_needs_a_definition(context):
    check_match(["h", "d"], [parse(context, HOST), parse(context, DEVICE)])
    with pytest.raises(RabbetError, match="h has the kernel k, which no device defines"):
        check_match(["h", "d"], [parse(context, HOST), parse(context, DEVICE.replace("ptx_kernel", ""))])


def test_layouts_may_differ_only_in_padding():
    layout = Layout(16, [Scalar(0, "float"), Scalar(8, "double")])
    assert layout.agrees_with(Layout(16, [Scalar(0, "float"), Scalar(4, "[4 x i8]"), Scalar(8, "double")]))
    assert not layout.agrees_with(Layout(16, [Scalar(0, "float"), Scalar(4, "double")]))
