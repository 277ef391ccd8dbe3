"""Reading a module: what is done to its IR, and how it is divided into parts."""

import pytest
from filecheck import check, parse

from rabbet import RabbetError
from rabbet.codegen.levels import LEVELS
from rabbet.jit.program.executable import table_of
from rabbet.jit.program.fallbacks import obstacle_in_module
from rabbet.jit.protocol.summary import EAGER, Binding
from rabbet.jit.worker.call_probability import call_probabilities

PROGRAM = """
    @count = global i32 0
    @other_name = alias void (), ptr @leaf
    declare void @outside()
    declare extern_weak void @optional()
    define linkonce_odr void @leaf() { call void @optional() ret void }
    define void @root() {
      store i32 1, ptr @count
      call void @leaf()
      call void @outside()
      ret void
    }
"""


def test_each_function_is_a_lazy_part_and_variables_are_eager(read):
    summary = read(PROGRAM).summary
    count, leaf, alias, root = (summary.definitions[name] for name in ("count", "leaf", "other_name", "root"))
    assert (count.part, count.stub, count.size) == (EAGER, None, 4)
    assert len({EAGER, leaf.part, root.part}) == len(summary.parts) == 3
    assert (summary.stubs[alias.stub], summary.stubs[root.stub]) == ("leaf", "root")
    assert (leaf.binding, root.binding) == (Binding.EQUIVALENT, Binding.STRONG)
    assert sorted(summary.parts[root.part].uses) == ["count", "leaf", "outside"]
    assert {name: found.is_weak for name, found in summary.imports.items()} == {"outside": False, "optional": True}
    assert not summary.needs_loader


@pytest.mark.parametrize(
    "text",
    [
        'define void @f() section "mine" { ret void }',
        "define void @f() align 64 { ret void }",
        "define void @f() prefix i32 1 { ret void }",
        'define void @f() "patchable-function-entry"="2" { ret void }',
        'define void @f() { call void asm "call elsewhere", ""() ret void }',
        "@t = thread_local global i8 0\ndefine void @f() { store i8 1, ptr @t ret void }",
        "$f = comdat any\ndefine void @f() comdat { ret void }",
    ],
)
def test_a_function_that_cannot_wait_is_eager_and_needs_the_loader(read, text):
    summary = read(text + "\ndefine void @plain() { ret void }").summary
    assert (summary.definitions["f"].part, summary.stubs, summary.needs_loader) == (EAGER, ["plain"], True)


def test_only_a_program_can_leave_a_linkers_own_symbol_to_a_first_call(read):
    text = "declare i32 @atexit(ptr)\ndefine void @f() { call i32 @atexit(ptr null) ret void }"
    assert (read(text, is_unit=False).summary.stubs, read(text).summary.stubs) == (["f"], [])


def test_exposing_makes_an_internal_external(read):
    text = """
        ; CHECK: define {{(dso_local )?}}void @shown
        ; CHECK: define internal void @kept
        define internal void @shown() { ret void }
        define internal void @kept() { ret void }
    """
    check(read(text, expose=["shown"]).bitcode, text)
    with pytest.raises(RabbetError, match="cannot expose 'absent'"):
        read(text, expose=["absent"])


def test_the_optimizer_inlines_only_what_cannot_be_replaced(read):
    text = """
        ; CHECK-NOT: weak
        ; CHECK-LABEL: @caller
        ; CHECK-NEXT: call {{.*}}@replaceable
        ; CHECK-NEXT: add {{.*}}, 2
        define i32 @replaceable() { ret i32 1 }
        define internal i32 @own() { ret i32 2 }
        define i32 @caller() {
          %a = call i32 @replaceable()
          %b = call i32 @own()
          %sum = add i32 %a, %b
          ret i32 %sum
        }
    """
    optimized = read(text, optimize=LEVELS["2"])
    check(optimized.bitcode, text)
    assert "own" in optimized.summary.internals


def test_a_call_is_as_likely_as_its_block(context):
    module = parse(context, """
        declare void @always()
        declare void @sometimes()
        declare void @never()
        define void @f(i1 %c) {
          call void @always()
          br i1 %c, label %then, label %end
        then:
          call void @sometimes()
          br label %end
        end:
          ret void
        }
    """)  # fmt: skip
    assert call_probabilities(module) == {"always": 1, "sometimes": 0.5}


def test_a_programs_table_has_all_that_its_lazy_parts_use(read):
    text = PROGRAM + "@only_for_data = external global i8\n@pointer = global ptr @only_for_data"
    assert sorted(table_of(read(text, is_unit=False).summary)) == ["count", "leaf", "optional", "outside"]


def test_a_weak_reference_to_libm_keeps_a_program_from_running_lazily(read):
    def obstacle(name):
        text = f"declare extern_weak void @{name}()\n@p = global ptr @{name}"
        return obstacle_in_module("m", read(text, is_unit=False).summary)

    assert "refers weakly to 'cbrt'" in obstacle("cbrt").reason
    assert obstacle("puts") is None
