import pytest
from filecheck import assemble, check, parse

from rabbet.cutter.extract import optimizer_hints
from rabbet.cutter.extract.binding import bind
from rabbet.cutter.extract.hollow_module import Content, HollowModule, Renaming
from rabbet.cutter.extract.trimming import Trimming, needs_of, plan_trimmings, trim
from rabbet.cutter.model import Bindings, CutStyle, PartFixups

UNBOUND = Bindings([], [])


@pytest.mark.parametrize(("defined", "prefix"), [(["user"], "USER"), (["local.x", "inline"], "OWNER")])
def test_a_part_defines_its_own_and_declares_what_it_uses(libllvm, defined, prefix):
    text = """
        ; USER: @text = private unnamed_addr constant
        ; USER: declare hidden void @local.x(
        ; USER-NOT: @inline
        ; USER: define void @user
        ; OWNER-NOT: @text
        ; OWNER: define hidden void @local.x(
        ; OWNER: define weak_odr void @inline
        ; OWNER-NOT: @user
        @text = private unnamed_addr constant [2 x i8] c"a\\00"
        define internal void @local(ptr %p) {
          ret void
        }
        define linkonce_odr void @inline() {
          ret void
        }
        define void @user() {
          call void @local(ptr @text)
          ret void
        }
    """
    renaming, fixups = Renaming(False, {"local": "local.x"}), PartFixups("", [], [], UNBOUND)
    hollow = HollowModule(assemble(text), ["local", "inline", "user"], renaming, fixups, CutStyle(".x"))
    check(hollow.carve(Content(defined, []), is_last_cut=True), text, prefix)


def test_code_reaches_a_locally_bound_function_of_another_part_directly(context):
    text = """
        ; CHECK: @table = global ptr @theirs
        ; CHECK: @ours.direct.x = hidden alias {{.*}} @ours
        ; CHECK: call void @theirs.direct.x()
        @table = global ptr @theirs
        declare void @theirs()
        define void @ours() {
          call void @theirs()
          ret void
        }
    """
    bind(module := parse(context, text), Bindings(["ours", "theirs"], []), ".x")
    check(module, text)


def test_the_optimizer_does_not_fold_the_programs_own_library_function(context):
    text = """
        ; CHECK: call i64 @strlen(
        @text = constant [2 x i8] c"a\\00"
        declare i64 @strlen(ptr)
        define i64 @f() {
          %length = call i64 @strlen(ptr @text)
          ret i64 %length
        }
    """
    optimizer_hints.mark_as_programs_own(module := parse(context, text), ["strlen"])
    module.run_passes("function(instcombine<no-verify-fixpoint>)")
    check(module, text)


def test_trimming_drops_what_only_the_cut_kept_alive(context):
    text = """
        ; CHECK-NOT: @missing
        ; CHECK-NOT: @unwanted
        ; CHECK: define internal void @used_here
        declare void @missing()
        define hidden void @unwanted() {
          call void @missing()
          ret void
        }
        define hidden void @used_here() {
          ret void
        }
        define void @root() {
          call void @used_here()
          ret void
        }
    """
    module, optional = parse(context, text), ["unwanted", "used_here"]
    assert needs_of(module, optional) == {"": ["root"], "unwanted": ["missing"], "root": ["used_here"]}
    trim(module, Trimming(optional, UNBOUND, ".x"))
    check(module, text)


def test_only_living_code_keeps_another_parts_definition():
    needs = [{"": ["main"], "main": ["b"], "dead": ["c"]}, {"b": ["a"]}]
    trimmings = plan_trimmings([["a", "dead"], ["b", "c"]], needs, UNBOUND, ".x")
    assert [trimming.unwanted for trimming in trimmings] == [["dead"], ["c"]]
