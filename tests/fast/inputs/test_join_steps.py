import pytest
from filecheck import assemble, check

from rabbet import RabbetError
from rabbet.inputs import thin_modules
from rabbet.inputs.joining import link_members
from rabbet.inputs.sources import NamedModule
from rabbet.system.errors import HandOver

pytestmark = pytest.mark.usefixtures("libllvm")
NAMES = ["a", "b", "c"]


def joined(*texts):
    return link_members([NamedModule(name, assemble(text)) for name, text in zip(NAMES, texts, strict=False)], False)


def returning(value, name="f", before="", after=""):
    return f"define {before} i32 @{name}() {after} {{\n  ret i32 {value}\n}}\n"


def flag(name, value):
    return f'!llvm.module.flags = !{{!0}}\n!0 = !{{i32 2, !"{name}", i32 {value}}}\n'


def test_the_first_weak_definition_wins_even_if_it_is_linkonce():
    check(joined(returning(1, before="linkonce"), returning(2, before="weak")), "CHECK: @f\nCHECK-NEXT: ret i32 1")


def test_an_alias_keeps_its_overridden_aliasee():
    checks = "CHECK: @g = alias i32 (), ptr @[[LOSER:.+]]\nCHECK: define internal i32 @[[LOSER]]\nCHECK-NEXT: ret i32 1"
    check(joined("@g = alias i32 (), ptr @f\n" + returning(1, before="weak"), returning(2)), checks)


def test_each_modules_members_of_a_section_get_a_group():
    checks = "CHECK: @a = {{.*}} comdat($rabbet.s.variable.0)\nCHECK: @b = {{.*}} comdat($rabbet.s.variable.1)"
    check(joined('@a = global i8 0, section "s"', '@b = global i8 0, section "s"'), checks)


def test_a_local_does_not_capture_a_library_call():
    check(joined(returning(1, "puts", "internal"), returning(2)), "CHECK: define internal i32 @puts.0")


def test_constructors_keep_their_modules_order():
    def constructor(name, key):
        row = f"{{ i32, ptr, ptr }} {{ i32 65535, ptr @{name}, ptr {key} }}"
        return f"@llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}] [{row}]\n" + returning(0, name)

    modules = constructor("a", "null"), constructor("b", "@b"), constructor("c", "null")
    check(joined(*modules), "CHECK: ptr @a, ptr null {{.*}} ptr @b, ptr @b {{.*}} ptr @c, ptr @rabbet.key_")


def test_a_library_keeps_letting_the_loader_choose():
    caller = "declare i32 @f()\ndefine i32 @g() {\n  %r = call i32 @f()\n  ret i32 %r\n}\n"
    modules = (text + flag("PIC Level", 2) for text in (returning(1, before="dso_local"), caller))
    check(joined(*modules), 'CHECK: call i32 @"\\01f"()')


@pytest.mark.parametrize(
    ("first", "second", "complaint"),
    [
        (returning(1), returning(2), "duplicate symbol 'f'"),
        ("@v = thread_local global i8 0", "@v = external global i8", "thread-local in only one"),
        (returning(1) + flag("override-stack-alignment", 8), returning(2, "g"), "would govern b"),
        ('module asm "f: ret"', "declare void @f()", "names its own 'f'"),
    ],
)
def test_what_one_module_cannot_express_is_refused(first, second, complaint):
    with pytest.raises(RabbetError, match=complaint):
        joined(first, second)


def test_thin_modules_are_joined_only_if_none_governs_another():
    def prepared(text):
        return thin_modules.Prepared.unpack(thin_modules.as_full(assemble(text)))

    link, plain = thin_modules.Link(False, False, False), prepared(returning(1))
    thin_modules.check_joinable(NAMES[:2], [plain, prepared(returning(2, "g"))], link)
    with pytest.raises(HandOver, match="b must stay an object of its own"):
        thin_modules.check_joinable(NAMES[:2], [plain, prepared('module asm "label: ret"')], link)
