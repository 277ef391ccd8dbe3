"""From a module to one part: its IR, its object, and the cache."""

from filecheck import check, parse

from rabbet.codegen.levels import LEVELS
from rabbet.jit.protocol.summary import Adaptation, ReadOptions
from rabbet.jit.worker import part_codegen
from rabbet.system import elf
from rabbet.tasks.cache.results import ResultCache
from rabbet.tasks.cache.store import Store

CALLS = """
    declare void @outside()
    define void @strong() { ret void }
    define weak void @overridable() { ret void }
    define ptr @f() {
      call void @outside()
      call void @strong()
      call void @overridable()
      ret ptr @f
    }
"""


def check_adapted(context, text, content, adaptation):
    module = parse(context, text)
    part_codegen.adapt(module, content, adaptation)
    check(module, text)


def test_a_lazy_function_takes_its_stubs_address_but_calls_itself_directly(context):
    text = """
        ; CHECK: call ptr @f()
        ; CHECK-NEXT: ret ptr @f.rabbet.itself
        ; CHECK: declare ptr @f.rabbet.itself()
        define ptr @f() {
          call ptr @f()
          ret ptr @f
        }
    """
    check_adapted(context, text, ["f"], Adaptation([], is_lazy=True))


def test_far_symbols_lose_dso_local_and_their_definitions(context):
    text = """
        ; CHECK-DAG: @near = external dso_local global
        ; CHECK-DAG: @far = external global
        ; CHECK-DAG: @lost = external global
        ; CHECK-DAG: @lost.{{.*}} = internal global i8 1
        ; CHECK-DAG: @uses = global [3 x ptr] [ptr @near, ptr @far, ptr @lost]
        @near = external dso_local global i8
        @far = external dso_local global i8
        @lost = weak dso_local global i8 1
        @uses = global [3 x ptr] [ptr @near, ptr @far, ptr @lost]
    """
    check_adapted(context, text, [], Adaptation(["far", "lost"]))


def test_a_library_gets_general_thread_locals_and_room_for_jumps(context):
    text = """
        ; CHECK: @t = {{(dso_local )?}}thread_local global
        ; CHECK: define void @exported() #0
        ; CHECK: define internal void @own() {
        ; CHECK: #0 = { "patchable-function-entry"="5" }
        @t = hidden thread_local(localexec) global i8 0
        define void @exported() { ret void }
        define internal void @own() { ret void }
    """
    check_adapted(context, text, [], Adaptation([], is_for_library=True))


def test_only_a_units_weak_definitions_may_turn_out_to_be_far(read):
    def far(*, is_unit):
        summary = read(CALLS, is_unit=is_unit).summary
        return sorted(
            part_codegen.usual_adaptation(summary, ReadOptions(is_unit=is_unit), summary.definitions["f"].part).far
        )

    assert (far(is_unit=True), far(is_unit=False)) == (["outside", "overridable"], ["outside"])


def test_a_part_is_compiled_alone_and_found_again_after_an_edit_elsewhere(read, toolchain):
    cache = ResultCache(toolchain, Store("cache"))

    def compile_f(text):
        summary, recipe, bitcode, _ = read(text)
        number = summary.definitions["f"].part
        part, adaptation = (
            summary.parts[number],
            part_codegen.usual_adaptation(summary, ReadOptions(is_unit=True), number),
        )
        job = part_codegen.PartJob(part.content, part.operands, adaptation, LEVELS["0"], cache, shortcut=b"short")
        return part_codegen.compile_from_own(recipe.hollow_maker(bitcode), job, toolchain)

    first, second = compile_f(CALLS), compile_f(CALLS.replace("@strong() { ret void }", "@strong() { unreachable }"))
    assert {"f.rabbet.itself", "outside", "overridable", "strong"} <= set(elf.undefined_names(first.code))
    assert (first.was_cached, second.was_cached) == (False, True)
    assert part_codegen.find_object(cache, b"short") == first.code == second.code
