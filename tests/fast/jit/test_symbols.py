"""Symbol resolution among a JIT's modules, and the walk that finds what a look-up must load."""

import pytest

from rabbet import RabbetError
from rabbet.jit.client.namespace import Namespace, UndefinedSymbol
from rabbet.jit.client.reachability import Reachability
from rabbet.jit.client.symbols import FixedAddress, JitModule

F = "define {} void @f() {{ ret void }}"


@pytest.fixture
def namespace():
    return Namespace()


@pytest.fixture
def add(namespace, read):
    def add(name, text, *, replace=False):
        module = JitModule(name, len(namespace.modules), read(text).summary, is_optimized=False)
        namespace.admit(module, replace=replace)
        return module

    return add


def reach_of(namespace, name, outside=()):
    reach = Reachability(namespace, lambda name, _: dict(outside).get(name, 0), lambda parts: [[] for _ in parts])
    reach.from_symbol(namespace.symbols[name])
    return reach


def test_a_strong_definition_overrides_a_weak_one_until_it_is_withdrawn(namespace, add):
    first, _, strong = add("a", F.format("weak")), add("b", F.format("linkonce_odr")), add("c", F.format(""))
    assert namespace.symbols["f"].winner is strong
    namespace.withdraw(strong)
    assert namespace.symbols["f"].winner is first


def test_a_second_strong_definition_is_a_duplicate_unless_it_replaces(namespace, add):
    add("a", F.format(""))
    with pytest.raises(RabbetError, match="duplicate symbol 'f': it is defined in a and in b"):
        add("b", F.format(""))
    replacement = add("c", F.format(""), replace=True)
    assert namespace.symbols["f"].definers == [replacement]


def test_the_largest_common_wins(namespace, add):
    modules = [add(str(size), f"@c = common global [{size} x i8] zeroinitializer") for size in (2, 8, 4)]
    assert namespace.symbols["c"].winner is modules[1]


def test_a_variable_in_use_can_be_neither_overridden_nor_removed(namespace, add):
    owner, user = add("owner", "@v = weak global i8 0"), add("user", "@v = external global i8")
    symbol = namespace.symbols["v"]
    symbol.fixed = FixedAddress(4096, symbol.definition, owner, None)
    symbol.users.add(user)
    with pytest.raises(RabbetError, match="in use already and is not a function"):
        add("late", "@v = global i8 1")
    with pytest.raises(RabbetError, match="cannot remove owner: user uses its 'v'"):
        namespace.check_removal(owner)


def test_the_walk_crosses_modules_and_passes_over_what_is_not_called(namespace, add):
    add("a", """
        declare void @g()
        declare void @absent()
        define void @f() { call void @g() ret void }
        define void @broken() { call void @absent() ret void }
    """)  # fmt: skip
    callee = add("b", "declare void @puts()\ndefine void @g() { call void @puts() ret void }")
    reach = reach_of(namespace, "f", {"puts": 4096})
    assert ([symbol.name for symbol in reach.symbols], reach.links[callee]) == (["f", "g"], {"puts": 4096})
    with pytest.raises(UndefinedSymbol, match="undefined symbol 'absent', which 'broken' in a uses"):
        reach_of(namespace, "broken")


def test_a_function_is_presumed_to_make_each_libcall_that_the_jit_defines(namespace, add):
    caller = add("a", F.format(""))
    add("b", "define void @memcpy() { ret void }\n@log = global i8 0")
    assert [symbol.name for symbol in reach_of(namespace, "f").presumed[caller]] == ["memcpy"]
