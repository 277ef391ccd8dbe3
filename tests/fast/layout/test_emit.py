"""Reading and repairing llc's text. These also fail if a new llc prints it differently."""

from functools import cache

import pytest
from filecheck import check, parse
from support import llvm

from rabbet import arch
from rabbet.arch.machine_blocks import RETURNS, MappedBlock
from rabbet.codegen.backend import LibraryBackend
from rabbet.codegen.levels import LEVELS
from rabbet.layout.address_map import MappedFunction, read_address_map
from rabbet.layout.emit.block_sections import directives_for, follows, with_planned_padding
from rabbet.layout.emit.counters import add_counters
from rabbet.layout.emit.line_tables import mark_units
from rabbet.layout.emit.listings import read_listings, with_exact_ties
from rabbet.layout.emit.tasks import DeferringBackend
from rabbet.layout.order.plan import FunctionPlan
from rabbet.system.errors import ModuleError

IR = b"""
    declare void @g()
    define void @f(i1 %c) {
      br i1 %c, label %call, label %end
    call:
      call void @g()
      call void asm sideeffect "inside: nop", ""()
      br label %end
    end:
      ret void
    }
"""


@cache
def llc(architecture, *flags):
    mapped = "-function-sections", "-basic-block-address-map", "-pgo-analysis-map=br-prob"
    return llvm("llc", f"-mtriple={architecture}-linux-gnu", *mapped, *flags, stdin=IR)


def test_the_address_map_has_blocks_calls_and_successors():
    (function,) = read_address_map(llc("x86_64", "-filetype=obj"))
    entry, call, end = function.blocks
    assert (function.name, function.section, end.flags & RETURNS) == ("f", ".text.f", RETURNS)
    assert (entry.successors, call.address) == ({call.id: 0.5, end.id: 0.5}, entry.size)
    assert len(call.call_ends) == 1
    assert call.address < call.call_ends[0] < end.address


@pytest.mark.parametrize("architecture", ["x86_64", "aarch64", "riscv64"])
def test_the_text_of_any_target_has_the_blocks_of_its_object(architecture):
    text = with_exact_ties(llc(architecture).decode())
    (listing,) = read_listings(lines := text.split("\n"))
    assert [block.id for block in listing.blocks] == [0, 1, 2]
    assert all(lines[block.line].startswith(f"{block.label}:") for block in listing.blocks)
    assert listing.map_section == '"o",@llvm_bb_addr_map,.Lfunc_begin0'


def test_a_part_gets_counters_and_a_schema_but_a_fixed_function_gets_none():
    text, functions = llc("x86_64").decode(), read_address_map(llc("x86_64", "-filetype=obj"))
    profiling = arch.of("x86_64").load_profiling()
    checks = """
        COUNTED: .cfi_startproc
        COUNTED: incq .Lrabbet_counters+0(%rip)
        COUNTED: .section rabbet_counters
        COUNTED: .Lrabbet_counters: .zero {{[1-9]}}
        COUNTED: .section rabbet_schemas
        FIXED-NOT: incq
        FIXED: .Lrabbet_counters: .zero 0
        FIXED: .section rabbet_schemas
    """
    check(add_counters(text, functions, (), profiling), checks, "COUNTED")
    check(add_counters(text, functions, {"f"}, profiling), checks, "FIXED")


def test_a_plan_becomes_directives():
    plan = FunctionPlan(clusters=[[0, 2, 4], [3, 1]], clones=[(3, 4), (1, 4)], aligned=[])
    assert directives_for([("f", plan)]) == "v1\nf f\np 3 4\np 1 4\nc 0 2 4\nc 3 4.1 1 4.2\n"


@pytest.mark.parametrize(
    ("clusters", "is_followed"),
    [([[0, 2, 3], [1]], True), ([[0, 2], [1]], True), ([[0, 1, 2]], False), ([[0, 2, 1]], False), ([], False)],
)
def test_llc_may_omit_a_clone_but_nothing_else(clusters, is_followed):
    function = MappedFunction("f", "", [[MappedBlock(n, 0, 1, 0, (), {}) for n in each] for each in clusters])
    assert follows(function, FunctionPlan([[0, 2]], [(2, 3)], []), arch.of("x86_64").load_profiling()) == is_followed


def test_only_planned_loop_heads_are_aligned():
    checks = """
        CHECK: .LBB_END0_0:
        CHECK-NOT: .p2align
        CHECK: .LBB_END0_1:
        CHECK-NEXT: .p2align 4
    """
    check(with_planned_padding(llc("x86_64").decode(), {"f": FunctionPlan([[0, 1, 2]], [], [2])}), checks)


def test_a_landing_pad_does_not_start_its_cluster():
    pad = ".Ltmp1:  # EH_LABEL\n"
    text = f"f.eh:\n\t#DEBUG_VALUE\n{pad}g.eh:\n\tret\n{pad}"
    assert with_planned_padding(text, {}) == text.replace(pad, f"\tnop\n{pad}", 1)


def test_each_units_rows_are_labelled():
    def function(number):
        return f"\t.section\t.text.f{number}\n.Lfunc_begin{number}:\n\t.loc\t1 1\n\t.loc\t1 2\n"

    def unit(number):
        return f".Lcu_begin{number}:\n\t.long\t.Lline_table_start0 # DW_AT_stmt_list\n"

    aranges = "\t.long\t.Lcu_begin0\n\t.quad\t.Lfunc_begin1\n\t.long\t.Lcu_begin1\n\t.quad\t.Lfunc_begin0\n"
    text = f"{function(0)}{function(1)}{unit(0)}{unit(1)}\t.section\t.debug_aranges,\n{aranges}"
    checks = """
        CHECK: .Lfunc_begin0:
        CHECK-NEXT: .loc_label .Lrabbet_lines0
        CHECK-NEXT: .loc 1 1
        CHECK-NEXT: .loc 1 2
        CHECK-COUNT-2: .long .Lline_table_start0+
        CHECK-NOT: .debug_aranges
        CHECK: .quad .Lrabbet_lines0-.Lline_table_start0, 1
        CHECK-NEXT: .quad .Lrabbet_lines1-.Lline_table_start0, 0
    """
    check(mark_units(text), checks)


def test_what_assembly_names_is_kept_from_folding(context, toolchain):
    text = """
        ; CHECK: ".addrsig_sym \\22f\\22"
        target triple = "x86_64-pc-linux-gnu"
        module asm ".quad f"
        define void @f() { ret void }
    """
    check(DeferringBackend(LibraryBackend(LEVELS["2"])).generate(parse(context, text), toolchain), text)


@pytest.mark.parametrize("triple", ["mips-unknown-linux-gnu", "x86_64-unknown-freebsd"])
def test_another_target_is_refused_by_name(context, toolchain, triple):
    module = parse(context, f'target triple = "{triple}"')
    with pytest.raises(ModuleError, match=f"it is for {triple}, and profiles are only for Linux on AArch64 and x86-64"):
        DeferringBackend(LibraryBackend(LEVELS["2"])).generate(module, toolchain)
