"""The steps that read or change one kernel."""

import pytest
from filecheck import check, parse

from rabbet.llvm.values import Function
from rabbet.offload.abi.call_tree import CallTree
from rabbet.offload.abi.kernels import ArgumentKind, arguments_of
from rabbet.offload.analysis.memory_accesses import Accesses
from rabbet.offload.analysis.plan import Fact, FactKind
from rabbet.offload.transform.specialization import specialize
from rabbet.offload.transform.templates import make_templates

BY_VALUE = """
    ; CHECK: define {{.*}}@k.copy{{.*}}(i32 [[N:%[^,]+]], i32 %{{[^,]+}}, ptr [[P:%[^)]+]])
    ; CHECK: store i32 [[N]], ptr [[P]]
    define ptx_kernel void @k(ptr byval({i32, ptr}) align 8 %s) {
      %n = load i32, ptr %s
      %field = getelementptr i8, ptr %s, i64 8
      %p = load ptr, ptr %field
      store i32 %n, ptr %p
      ret void
    }
"""


BARRIER = "call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)"


def assembly(text, clobbers=""):
    return f'call i64 asm sideeffect "{text}", "=l,l{clobbers}"(i64 1)'


def kernel_in(context, text):
    device = parse(context, f'target triple = "nvptx64-nvidia-cuda"\n{text}')
    return device, Function(device.find_all(["k"])[0])


def test_a_small_structure_counts_as_its_fields_and_its_padding(context):
    found = [(each.label, each.sort, each.is_padding) for each in arguments_of(*kernel_in(context, BY_VALUE))]
    assert found == [
        ("s+0", ArgumentKind.INTEGER, False),
        ("s+4", ArgumentKind.INTEGER, True),
        ("s+8", ArgumentKind.POINTER, False),
    ]


def test_a_template_takes_the_fields_one_by_one(context):
    device, kernel = kernel_in(context, BY_VALUE)
    (template,) = make_templates(device, [kernel])
    template.name = "k.copy"
    check(device, BY_VALUE)


@pytest.mark.parametrize(
    "code, obstacles",
    [
        ("", ["", ""]),
        (BARRIER, ["", ""]),
        (f"store i8 0, ptr %out\n{BARRIER}", ["its threads synchronize", ""]),
        (assembly("{ .reg .u32 t; mad.lo.cc.u32 t, 1, 2, 3; // ld\\0A @!p addc.u64 $0, $1, 0; }"), ["", ""]),
        (f"store i8 0, ptr %out\n{assembly('shfl.sync.up.b32 $0|p, $1, 1, 0, -1;')}", ["its threads synchronize", ""]),
        (assembly("mov.u64 $0, $1; st.u32 [$1], 0;"), ["inline assembly"] * 2),
        (assembly("mov.u64 $0, $1; membar.gl;"), ["inline assembly"] * 2),
        (assembly("mov.u64 $0, $1; again: call f;"), ["inline assembly"] * 2),
        (assembly("mov.u64 $0, $1;", ",~{memory}"), ["inline assembly"] * 2),
        ("fence seq_cst", ["has a fence"] * 2),
        ("%q = load ptr, ptr %in\nstore i8 0, ptr %q", ["loads from memory"] * 2),
    ],
)
def test_what_in_a_kernel_rules_noalias_out(context, code, obstacles):
    body = f"%v = load i32, ptr %in\n{code}\nstore i32 %v, ptr %out\nret void"
    _, kernel = kernel_in(context, f"define ptx_kernel void @k(ptr %out, ptr %in) {{ {body} }}")
    accesses = Accesses(CallTree(kernel))
    assert (accesses.touched, accesses.written) == ({0, 1}, {0})
    for number, expected in enumerate(obstacles):
        assert expected in accesses.obstacle_for(number) if expected else not accesses.obstacle_for(number)


def test_a_version_assumes_its_facts(context):
    text = """
        ; CHECK: @k(ptr noalias %out, i32 %n)
        ; CHECK-NEXT: store i32 160, ptr %out
        ; CHECK: "nvvm.maxntid"="64"
        define ptx_kernel void @k(ptr %out, i32 %n) {
          %size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
          %product = mul i32 %size, %n
          store i32 %product, ptr %out
          ret void
        }
    """
    device, kernel = kernel_in(context, text)
    block = [Fact(FactKind.BLOCK, axis, size) for axis, size in enumerate([32, 2, 1])]
    specialize(device, kernel, 0, frozenset([Fact(FactKind.NOALIAS, 0), Fact(FactKind.CONSTANT, 1, 5), *block]))
    check(device, text)
