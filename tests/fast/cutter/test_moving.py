from rabbet.cutter.plan.moving import choose_moved, sole_callers

OWNERS = {"main": 0, "open": 1, "parse": 1, "huge": 1, "helper": 1, "private": 1, "leaf": 2}
USES = [
    ((0, "main"), {"open": 1, "helper": 1}),
    ((1, "open"), {"parse": 1, "huge": 1}),
    ((1, "parse"), {"helper": 1}),
    ((1, "huge"), {"private": 1, "leaf": 1}),
]


def test_a_function_follows_its_only_caller_into_another_input():
    sizes = dict.fromkeys(OWNERS, 10) | {"huge": 1000}
    callers = sole_callers(USES, sizes)
    assert callers.keys() == OWNERS.keys() - {"main", "helper"}
    assert choose_moved(callers, sizes, OWNERS) == {"open", "parse", "leaf"}
