import pytest
from filecheck import assemble

from rabbet.cutter.model import CutStyle, SurveyResources, is_users
from rabbet.cutter.plan.call_trees import call_plan
from rabbet.cutter.plan.runs import tied_groups
from rabbet.cutter.plan.sizes import PartSizes
from rabbet.cutter.survey.surveying import survey_module

pytestmark = pytest.mark.usefixtures("libllvm")
LOOSE = "define void @loose() {\n ret void\n}\n"


def survey_of(text, **style):
    return survey_module(assemble(text), CutStyle(".x", **style), SurveyResources())[0]


def function(name, body="", before="", after=""):
    return f"define {before} void @{name}() {after} {{\n{body}\n ret void\n}}\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("$a = comdat any\n@b = global i8 0, comdat($a)\n" + function("a", after="comdat"), "comdat"),
        ("@b = alias void (), ptr @a\n" + function("a"), "alias"),
        ("@b = ifunc void (), ptr @a\ndefine ptr @a() {\n ret ptr null\n}\n", "ifunc"),
        ('@a = global i8 0, section "s"\n@b = global i8 0, section "s"\n', "section 's'"),
        ("@b = global ptr blockaddress(@a, %end)\n" + function("a", "br label %end\nend:"), "block's address"),
        ("@b = internal global i8 0\n" + function("a", 'call void asm "incb b(%rip)", ""()'), "assembly text"),
        ("@b = global i8 0, !associated !0\n@a = global i8 0\n!0 = !{ptr @a}\n", "!associated"),
    ],
)
def test_what_must_stay_together(text, reason):
    survey = survey_of(text + LOOSE)
    groups = [sorted(symbol.name for symbol in group if is_users(symbol.name)) for group in tied_groups(survey)]
    assert sorted(filter(None, groups)) == [["a", "b"], ["loose"]]
    assert any(reason in tie.reason for tie in survey.ties)


def test_a_promoted_name_loses_the_number_that_llvm_gave_it():
    survey = survey_of(function("helper.12", before="internal") + function("user", "call void @helper.12()"))
    assert [symbol.name_in_parts(".x") for symbol in survey.symbols[:2]] == ["helper.x", "user"]


def test_an_edit_changes_only_its_functions_cost():
    before, after = (survey_of(function("a", "call void @loose()\n" * calls) + LOOSE).symbols for calls in (1, 50))
    assert after[0].cost > before[0].cost
    assert after[1] == before[1]


def test_parts_import_what_is_small_and_keep_what_has_one_caller():
    busy = "call void @outside()\n" * 20
    text = "declare void @outside()\n" + function("small", before="internal") + function("dead", before="internal")
    text += function("once", busy, "internal") + function("twice", busy, "internal")
    text += function("a", "call void @small()\ncall void @twice()\ncall void @once()", after="noinline")
    text += function("b", "call void @small()\ncall void @twice()", after="noinline")
    plan = call_plan(survey_of(text, for_optimizer=True), PartSizes(largest=1))
    placed = {share.names: [symbol.name for symbol in share.imports] for share in plan if share.names}
    assert placed == {("twice",): [], ("small", "once", "a"): [], ("b",): ["small"]}
