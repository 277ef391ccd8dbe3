"""What `llvm/` does to IR on behalf of the floors above."""

import pytest
from filecheck import assemble, check, parse

from rabbet.llvm.assembler import MODULE, study_assembly
from rabbet.llvm.body_transfer import BodyMover
from rabbet.llvm.code_uses import is_used_by_code, is_used_by_data, replace_in_code
from rabbet.llvm.copying import copy_symbols, reshape
from rabbet.llvm.instructions import assembly_of, calls_in
from rabbet.llvm.ir_builder import Builder
from rabbet.llvm.memory import place_of
from rabbet.llvm.reading import read_module
from rabbet.llvm.shapes import Describer, Form
from rabbet.llvm.values import Function
from rabbet.system.errors import ModuleError


def test_a_body_moves_to_a_temporary_module_and_back(context):
    text = """
        ; CHECK: @v = external global i32
        ; CHECK: define i32 @moved(i32 %0)
        ; CHECK-NEXT: load i32, ptr @v
        ; CHECK-NEXT: call i32 @moved(i32 %0)
        ; CHECK-NOT: @unrelated
        @v = global i32 1
        define i32 @f(i32 %n) {
          %x = load i32, ptr @v
          %y = call i32 @f(i32 %n)
          ret i32 %y
        }
        define void @unrelated() { ret void }
    """
    module = parse(context, text)
    before, (f, v) = module.to_text(), module.find_all(["f", "v"])
    with BodyMover(module).moved_out(Function(f), [v, f], lambda into, s: into.add_declaration(s.name, s)) as (
        alone,
        copy,
    ):
        copy.name = "moved"
        check(alone, text)
    assert module.to_text() == before


@pytest.mark.parametrize(("use_each_other", "callee"), [(True, "g2"), (False, "g")])
def test_copies_call_each_other_or_the_originals(context, use_each_other, callee):
    module = parse(context, "define internal void @f() { call void @g() ret void } define void @g() { ret void }")
    copy_symbols(module, {each: f"{each.name}2" for each in module.functions()}, use_each_other=use_each_other)
    check(module, f"CHECK: define internal void @f2()\nCHECK-NEXT: call void @{callee}()")


def test_reshaping_keeps_the_attributes_of_the_kept_parameters(context):
    text = """
        ; CHECK: define noundef i32 @f(i32 signext %kept, ptr %0)
        ; CHECK-NEXT: ret i32 %kept
        define noundef i32 @f(i8 zeroext %dropped, i32 signext %kept) { ret i32 %kept }
    """
    module = parse(context, text)
    (old,) = module.functions()
    reshape(module, old, [old.parameters()[1], old.type])
    old.delete()
    check(module, text)


def test_uses_are_replaced_in_code_but_not_in_data(context):
    text = """
        ; CHECK: @table = global ptr getelementptr (i8, ptr @old, i64 4)
        ; CHECK: store i64 ptrtoint (ptr @new to i64), ptr getelementptr (i8, ptr @new, i64 4)
        @old = global i64 0
        @new = global i64 0
        @table = global ptr getelementptr (i8, ptr @old, i64 4)
        define void @f() {
          store i64 ptrtoint (ptr @old to i64), ptr getelementptr (i8, ptr @old, i64 4)
          ret void
        }
    """
    module = parse(context, text)
    old, new = module.find_all(["old", "new"])
    replace_in_code(old, new)
    check(module, text)
    assert [(is_used_by_code(each), is_used_by_data(each)) for each in (old, new)] == [(False, True), (True, False)]


def test_an_alias_keeps_the_definition_whose_other_uses_are_redirected(context):
    text = """
        ; CHECK: @pointer = global ptr @f{{$}}
        ; CHECK: @alias = alias void (), ptr @f.overridden
        ; CHECK: declare void @f()
        @pointer = global ptr @f
        @alias = alias void (), ptr @f
        define dso_local void @f() { ret void }
    """
    module = parse(context, text)
    module.redirect_uses(module.functions()[0], "f")
    check(module, text)


def test_code_behind_an_invoke_gets_a_block_of_its_own(context):
    text = """
        ; CHECK: to label %[[NEW:[0-9]+]] unwind
        ; CHECK: phi i32 [ 1, %[[NEW]] ]
        ; CHECK: {{^}}[[NEW]]:
        ; CHECK-NEXT: call void asm sideeffect "here"
        define i32 @f() personality ptr @f {
        entry:
          invoke i32 @f() to label %next unwind label %pad
        next:
          %x = phi i32 [1, %entry]
          ret i32 %x
        pad:
          landingpad i32 cleanup
          ret i32 0
        }
    """
    module = parse(context, text)
    with Builder(module) as builder:
        builder.after(calls_in(module.functions()[0])[0]).assembly("here")
    check(module, text)
    assert assembly_of(calls_in(module.functions()[0])[1]) == "here"


def test_a_place_adds_up_constant_offsets(context):
    text = "@v = global {i8, [4 x i32]} zeroinitializer\n"
    module = parse(context, text + "@p = global ptr getelementptr ({i8, [4 x i32]}, ptr @v, i32 0, i32 1, i32 2)")
    v, p = module.variables()
    assert place_of(module, p.initializer) == (v, 12)


def test_signatures_and_layouts_become_plain_data(context):
    module = parse(
        context, "declare zeroext i8 @f(ptr byval(i64), x86_fp80, ...)\n@v = external global {i8, [2 x i32]}"
    )
    signature, shape = map(Describer(module).describe, module.globals())
    assert str(signature) == "i8 zeroext (ptr byval, x86_fp80, ...)"
    assert signature.parameters[1].shape.form is Form.X86_FP80
    assert [(offset, member.form, member.length) for offset, member in shape.members] == [
        (0, Form.INTEGER, 8),
        (4, Form.ARRAY, 2),
    ]


def test_string_attributes_are_read_and_written(context):
    (function,) = parse(context, 'declare void @f() nounwind "flag" "key"="value"').functions()
    function.set_string_attribute("key", "other")
    assert function.string_attribute_names() == {"flag", "key"}
    assert [function.string_attribute(key) for key in ("key", "flag", "none")] == ["other", "", ""]


def test_the_assembler_is_asked_what_a_macro_defines(context):
    bitcode = assemble(r"""
        module asm ".macro make name"
        module asm "made_\\name: nop"
        module asm ".endm"
        module asm "make it"
    """)
    assembly = study_assembly(context.read_bitcode(bitcode), bitcode)
    assert (assembly.entangled, assembly.opaque) == ([MODULE], "")
    assert "made_it" in assembly.whole.defined


def test_a_bad_pipeline_and_invalid_ir_are_errors(context):
    with pytest.raises(ModuleError, match="unknown pass name 'nonsense'"):
        context.empty_module().run_passes("nonsense")
    with pytest.raises(ModuleError, match="invalid IR") as raised:
        read_module(context, b"define i32 @f() {\n  %x = add i32 %x, 1\n  ret i32 %x\n}")
    assert "2:3" in str(raised.value.in_file("f.ll"))
