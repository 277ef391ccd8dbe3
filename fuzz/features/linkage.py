"""Which of several definitions a name binds to."""

from fuzz.draft import Draft
from fuzz.jobs import JOBS


def static_namesakes(draft: Draft) -> None:
    owner = draft.any_unit()
    for unit in draft.units:
        storage = draft.pick("", "static ") if unit is owner else "static "
        draft.define(unit, "${storage}int own_tally$n = $k;", storage=storage)
        draft.define(unit, "static const short steps$n[] = {$k, 3, 5, $k};")
        draft.define(
            unit,
            "$storage${inlining}int own_bump$n(int by) { return own_tally$n += steps$n[by & 3]; }",
            storage=storage,
            inlining=draft.inlining(),
        )
        draft.show([unit], "own_bump$n(OPAQUE($k))", "own_bump$n(1)", "own_tally$n")


def weak_definitions(draft: Draft) -> None:
    draft.declare("API int api_choice$n(void); API extern int api_setting$n;")
    strong = draft.pick(None, draft.any_unit())
    for unit in draft.some(draft.units):
        weak = "" if unit is strong else "__attribute__((weak)) "
        # clang assumes that nothing interposes a library's strong function, unless it cannot see the result.
        draft.define(unit, "${weak}NOINLINE int api_choice$n(void) { return OPAQUE($k); }", weak=weak)
        draft.define(unit, "${weak}int api_setting$n = $k;", weak=weak)
    draft.show(draft.units, "api_choice$n()", "api_setting$n++")


def weak_references(draft: Draft) -> None:
    """A weak reference brings no member out of an archive, and a strong one brings all of the member."""
    user = draft.any_unit()
    others = [unit for unit in draft.case.units_of(user.image) if unit is not user]
    spare = [unit for unit in others if not unit.is_called]
    provider = spare[0] if spare else draft.pick(None, *others)
    if provider:
        draft.define(provider, "API int api_optional$n(void) { return $k; }")
        draft.define(provider, '__attribute__((constructor)) static void arrive$n(void) { printf("provided\\n"); }')
    weak = "__attribute__((weak)) " if provider is None or draft.chance(0.7) else ""
    draft.declare("API ${weak}int api_optional$n(void);", [user], weak=weak)
    draft.show([user], "OPAQUE(&api_optional$n) ? api_optional$n() : -1")


def common_variables(draft: Draft) -> None:
    # lld's LTO may take the alignment of the largest definition, and not the largest alignment.
    is_lto = any(flag.startswith("-flto") for unit in draft.units for flag in unit.flags)
    for unit in draft.image_of(draft.any_unit()):
        alignment = max(draft.pick(8, 16, 64), 64 if is_lto else 0)
        draft.define(unit, "__attribute__((common, aligned($to))) long own_pool$n[$k];", to=alignment)
        draft.show([unit], "own_pool$n[1] += $k", "OPAQUE((unsigned long)own_pool$n) % $to", to=alignment)


def inline_definition(draft: Draft) -> None:
    """C's `inline`: each unit has the body, and one has the symbol."""
    draft.declare("API inline int api_scale$n(int x) { return x * $k + 1; }")
    draft.define(draft.any_unit(), "extern int api_scale$n(int);")
    draft.show(draft.units, "api_scale$n(OPAQUE($k))", "OPAQUE(&api_scale$n)(2)")


def visibility(draft: Draft) -> None:
    """The strictest visibility that any unit gives a symbol is the symbol's."""
    owner = draft.any_unit()
    users = draft.image_of(owner)
    for unit in users:
        attribute = draft.pick(*(f'__attribute__((visibility("{v}"))) ' for v in ("default", "hidden", "protected")))
        text = "${attribute}int own_next$n(void); ${attribute}extern int own_level$n;"
        draft.declare(text, [unit], attribute=draft.pick("", attribute))
    draft.define(owner, "int own_level$n = $k;")
    draft.define(owner, "${inlining}int own_next$n(void) { return own_level$n += $k; }", inlining=draft.inlining())
    draft.show(users, "own_next$n()", "own_level$n")


def wrapped_function(draft: Draft) -> None:
    if not JOBS[draft.case.job].takes_link_flags:
        return
    users = [unit for unit in draft.units if unit.image is draft.case.subject]
    draft.link_with("-Wl,--wrap=own_fetch$n")
    draft.declare("int own_fetch$n(void), __real_own_fetch$n(void);", users)
    draft.define(draft.pick(*users), "NOINLINE int own_fetch$n(void) { return OPAQUE($k); }")
    draft.define(draft.pick(*users), "int __wrap_own_fetch$n(void) { return 100 + $k; }")
    draft.show(users, "own_fetch$n()")


def own_helper(draft: Draft) -> None:
    """No IR names this function: code generation adds the call."""
    owner = draft.any_unit()
    draft.declare("extern volatile int own_remainders$n;")
    draft.define(owner, "volatile int own_remainders$n;")
    draft.define(
        owner,
        """
        __int128 __modti3(__int128 a, __int128 b) {
          for (own_remainders$n += 1; OPAQUE(a) >= b;) a -= b;
          return a;
        }""",
    )
    for unit in draft.some(draft.image_of(owner)):
        draft.define(unit, "static NOINLINE long rest$n(void) { return OPAQUE((__int128)500) % OPAQUE((__int128)$k); }")
        draft.show([unit], "rest$n()", "own_remainders$n")
