"""Which names share an address, and which must not."""

from fuzz.draft import Draft


def function_aliases(draft: Draft) -> None:
    owner = draft.any_unit()
    users = draft.image_of(owner)
    # C++ mangles the name of a static.
    storage = draft.pick("", "static ") if draft.is_c else ""
    draft.declare("API int api_strong$n(int); API int api_weak$n(int);", users)
    draft.define(owner, "${storage}int own_aliasee$n(int x) { return x * $k - 1; }", storage=storage)
    draft.define(owner, 'int api_strong$n(int) __attribute__((alias("own_aliasee$n")));')
    draft.define(owner, 'int api_weak$n(int) __attribute__((weak, alias("own_aliasee$n")));')
    if (rival := draft.pick(*users)) is not owner:
        draft.define(rival, "int api_weak$n(int x) { return x + $k; }")
    draft.show(draft.some(users), "api_strong$n(3) + api_weak$n(4)", "OPAQUE(&api_strong$n) == OPAQUE(&api_weak$n)")


def variable_aliases(draft: Draft) -> None:
    owner = draft.any_unit()
    users = draft.image_of(owner)
    draft.declare("extern volatile int own_cell$n, own_same_cell$n;", users)
    draft.define(owner, "volatile int own_cell$n = $value;", value=draft.pick(0, 5))
    draft.define(owner, 'extern volatile int own_same_cell$n __attribute__((alias("own_cell$n")));')
    draft.show(users, "own_same_cell$n += $k", "own_cell$n", "OPAQUE(&own_cell$n) == OPAQUE(&own_same_cell$n)")


def identical_functions(draft: Draft) -> None:
    """Nothing may fold two functions or constants whose addresses are compared, under whichever names."""
    if "-Wl,--icf=all" in draft.case.link_flags:
        return
    owner, factor = draft.any_unit(), draft.random.randint(2, 99)
    for side in ("left", "right"):
        name = f"api_{side}"
        draft.declare("API int $name$n(int); API extern const int ${name}_table$n[3];", name=name)
        defined = draft.pick(name, f"own_{side}")
        draft.define(owner, "int $name$n(int x) { return (x ^ 5) * $factor; }", name=defined, factor=factor)
        if defined != name:
            draft.define(owner, 'int $name$n(int) __attribute__((alias("$defined$n")));', name=name, defined=defined)
        draft.define(owner, "const int ${name}_table$n[3] = {1, 2, $factor};", name=name, factor=factor)
    compared = ["OPAQUE(&api_left$n) == OPAQUE(&api_right$n)"]
    # lld's own ThinLTO lets `--icf=safe` fold constants whose addresses only another module compares.
    if not ("-flto=thin" in owner.flags and "-Wl,--icf=safe" in draft.case.link_flags):
        compared.append("OPAQUE(&api_left_table$n) == OPAQUE(&api_right_table$n)")
    draft.show([draft.any_unit()], *compared)


def function_table(draft: Draft) -> None:
    """A function has one address, whether data or code takes it, and in whichever image."""
    owner = draft.any_unit()
    draft.declare("API int api_listed$n(int); API extern int (*volatile api_table$n[2])(int);")
    draft.define(owner, "int api_listed$n(int x) { return x - $k; }")
    draft.define(owner, "static int unlisted$n(int x) { return x << 2; }")
    draft.define(owner, "int (*volatile api_table$n[2])(int) = {api_listed$n, unlisted$n};")
    draft.show(draft.units, "api_table$n[0] == OPAQUE(&api_listed$n)", "api_table$n[1]($k)")


def indirect_function(draft: Draft) -> None:
    owner = draft.any_unit()
    users = draft.image_of(owner)
    draft.declare("int own_dispatch$n(int);", users)
    draft.define(owner, "static volatile int is_fast$n = $flag;", flag=draft.pick(0, 1))
    draft.define(owner, "static int fast$n(int x) { return x + $k; }")
    draft.define(owner, "static int slow$n(int x) { return x - $k; }")
    draft.define(
        owner,
        """
        __attribute__((visibility("hidden"), no_stack_protector)) int (*own_resolve$n(void))(int) {
          return is_fast$n ? fast$n : slow$n;
        }""",
    )
    draft.define(owner, 'int own_dispatch$n(int) __attribute__((ifunc("own_resolve$n")));')
    draft.show(draft.some(users), "own_dispatch$n($k)")
