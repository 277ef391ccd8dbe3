"""What the linker gathers by section: registries, constructors, thread-locals and large data."""

from fuzz.case import Image
from fuzz.draft import Draft


def registry(draft: Draft) -> None:
    """Under `--gc-sections`, only the members that are retained stay."""
    reader = draft.any_unit()
    for index in range(draft.random.randint(2, 6)):
        unit = draft.pick(reader, *draft.image_of(reader))
        kinds = [("used, retain", "static "), ("used", "static "), ("used", "")]
        keeping, storage = draft.pick(*kinds) if index else kinds[0]
        draft.define(
            unit,
            '__attribute__(($keeping, section("registry$n"))) ${storage}int own_entry$index$n = $k;',
            keeping=keeping,
            storage=storage,
            index=index,
        )
    draft.declare('__attribute__((visibility("hidden"))) extern int __start_registry$n[], __stop_registry$n[];')
    draft.run(reader, "for (int *entry = OPAQUE(__start_registry$n); entry != __stop_registry$n;) SHOW(*entry++);")
    draft.define(reader, '__attribute__((section("code$n"))) NOINLINE int own_placed$n(int x) { return x + $k; }')
    draft.declare('__attribute__((visibility("hidden"))) extern char __start_code$n[];')
    draft.show([reader], "own_placed$n(OPAQUE(1))", "OPAQUE(__start_code$n) == (char *)OPAQUE(&own_placed$n)")


def dead_code(draft: Draft) -> None:
    """A function that the linker collects may name a symbol that nothing defines."""
    if "-Wl,--gc-sections" not in draft.case.link_flags:
        return
    for unit in draft.units:
        has_a_section_each = not {"-ffunction-sections", "-flto", "-flto=thin"}.isdisjoint(unit.flags)
        if unit.image is draft.case.subject and has_a_section_each:
            draft.declare("int own_missing$n(void);", [unit])
            draft.define(unit, "__attribute__((used)) static int dead$n(void) { return own_missing$n(); }")


def constructors(draft: Draft) -> None:
    for index in range(draft.random.randint(2, 6)):
        unit = draft.any_unit()
        when = draft.pick("constructor", "constructor", "destructor") + draft.pick("", "", "(101)", "(300)")
        body = f'static void hook$index$n(void) {{ printf("{when} $index\\n"); }}'
        if draft.chance(0.9):
            draft.define(unit, f"__attribute__(({when})) {body}", index=index)
        else:
            entry = '__attribute__((used, section(".init_array"))) static void (*slot$index$n)(void) = hook$index$n;'
            draft.define(unit, f"{body}\n{entry}", index=index)


def thread_locals(draft: Draft) -> None:
    owner, starter = draft.any_unit(), draft.any_unit()
    models = ["global-dynamic", "local-dynamic", "initial-exec", *["local-exec"] * (owner.image is Image.PROGRAM)]
    draft.declare(
        """
        API extern __thread int api_depth$n; API int api_descend$n(void);
        int pthread_create(unsigned long *, const void *, void *(*)(void *), void *);
        int pthread_join(unsigned long, void **);"""
    )
    draft.define(owner, "__thread int api_depth$n = $value;", value=draft.pick(0, 9))
    draft.define(
        owner, 'static __thread long log$n[4] __attribute__((tls_model("$model")));', model=draft.pick(*models)
    )
    draft.define(owner, "int api_descend$n(void) { return log$n[++api_depth$n & 1] += $k; }")
    draft.define(starter, "static void *thread$n(void *_) { SHOW(api_descend$n()); SHOW(api_depth$n); return 0; }")
    draft.show(draft.units, "api_descend$n()", "api_depth$n += $k")
    draft.run(starter, "{ unsigned long id; pthread_create(&id, 0, thread$n, 0); pthread_join(id, 0); }")


def large_variables(draft: Draft) -> None:
    """The medium code model sorts variables into sections by their size."""
    owner = draft.any_unit()
    for index in range(3):
        values = {"index": index, "size": draft.pick(8, 4000, 70000), "value": draft.pick("", " = {1, 2}")}
        draft.define(owner, "API char api_buffer$index$n[$size]$value;", **values)
        draft.show([owner], "OPAQUE(api_buffer$index$n)[1] += $k", index=index)
