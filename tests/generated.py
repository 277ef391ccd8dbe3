"""Random modules that print all that a cut could get wrong: values, addresses, and the order of events."""

from typing import NamedTuple

from hypothesis import strategies as st

LINKAGES = ("", "internal", "private", "hidden", "dso_local", "weak", "weak_odr", "linkonce", "linkonce_odr")
SECTIONS = ("oak", "ash")
PRELUDE = """
@format = private unnamed_addr constant [7 x i8] c"%s %d\\0A\\00"
declare i32 @printf(ptr, ...)
define void @say(ptr %what, i32 %value) noinline {
  call i32 (ptr, ...) @printf(ptr @format, ptr %what, i32 %value)
  ret void
}
define i32 @order(ptr %a, ptr %b) noinline optnone {
  %x = ptrtoint ptr %a to i64
  %y = ptrtoint ptr %b to i64
  %result = call i32 @llvm.ucmp.i32.i64(i64 %x, i64 %y)
  ret i32 %result
}
"""


class Global(NamedTuple):
    name: str
    linkage: str
    placement: str
    """Its section or comdat, as IR spells it."""
    is_thread_local: bool = False


def _placement(draw, linkage, sections):
    if linkage.startswith(("weak", "linkonce")) and draw(st.booleans()):
        return f"comdat($group{draw(st.integers(0, 1))})"
    return draw(st.sampled_from(["", "", *(f'section "{section}"' for section in sections)]))


@st.composite
def modules(draw):
    lines = ["$group0 = comdat any", "$group1 = comdat any", PRELUDE]
    variables, functions, main = [], [], []

    def label(name):
        lines.append(f'@label.{len(lines)} = private unnamed_addr constant [{len(name) + 1} x i8] c"{name}\\00"')
        return f"@label.{len(lines) - 1}"

    def add_aliases(targets, prefix, value_type):
        for number in range(draw(st.integers(0, 2))):
            target = draw(st.sampled_from(targets))
            if target.linkage.startswith(("weak", "linkonce")) and target.placement == "alias":
                continue  # An alias may not point to an interposable one.
            alias = Global(f"{prefix}{number}", draw(st.sampled_from(LINKAGES[:7])), "alias", target.is_thread_local)
            mode = "thread_local" * alias.is_thread_local
            lines.append(f"@{alias.name} = {alias.linkage} {mode} alias {value_type}, ptr @{target.name}")
            main.append((f"{alias.name} == {target.name}", f"@order(ptr @{alias.name}, ptr @{target.name})"))
            targets.append(alias)

    for number in range(draw(st.integers(1, 6))):
        linkage = draw(st.sampled_from(LINKAGES))
        placement = _placement(draw, linkage, SECTIONS)
        variable = Global(f"v.{number}", linkage, placement, "section" not in placement and draw(st.booleans()))
        mode = "thread_local" * variable.is_thread_local
        lines.append(f"@{variable.name} = {linkage} {mode} global i32 {number + 1}{', ' * bool(placement)}{placement}")
        variables.append(variable)
    add_aliases(variables, "va", "i32")

    for number in range(draw(st.integers(2, 8))):
        linkage = draw(st.sampled_from(LINKAGES))
        function = Global(f"f{number}", linkage, _placement(draw, linkage, ["elm"]))
        written, read = (draw(st.sampled_from(variables)).name for _ in range(2))
        callee = f"call i32 @{draw(st.sampled_from(functions)).name}()" if functions else "add i32 0, 1"
        inlining = draw(st.sampled_from(["noinline", "", "", "alwaysinline"]))
        lines.append(f"""define {linkage} i32 @{function.name}() {inlining} {function.placement} {{
  %called = {callee}
  %old = load i32, ptr @{read}
  %mixed = mul i32 %old, 31
  %new = add i32 %mixed, %called
  store i32 %new, ptr @{written}
  %again = load i32, ptr @{read}
  call void @say(ptr {label(function.name)}, i32 %again)
  ret i32 %again
}}""")
        functions.append(function)
    add_aliases(functions, "fa", "i32 ()")

    keys = ["null", *(f"@{variable.name}" for variable in variables if "comdat" in variable.placement)]
    for table in ("ctors", "dtors"):
        entry = st.tuples(st.sampled_from([200, 65535]), st.sampled_from(functions), st.sampled_from(keys))
        rows = [
            f"{{ i32, ptr, ptr }} {{ i32 {p}, ptr @{f.name}, ptr {k} }}"
            for p, f, k in draw(st.lists(entry, max_size=4))
        ]
        lines.append(f"@llvm.global_{table} = appending global [{len(rows)} x {{ i32, ptr, ptr }}] [{', '.join(rows)}]")
    if used := draw(st.lists(st.sampled_from([*functions, *variables]), max_size=3, unique=True)):
        members = ", ".join(f"ptr @{member.name}" for member in used)
        lines.append(f'@llvm.compiler.used = appending global [{len(used)} x ptr] [{members}], section "llvm.metadata"')

    for first, second in zip([*variables, *functions], [*variables, *functions][1:], strict=False):
        if first.placement == second.placement and "section" in first.placement:
            main.append((f"{first.name} < {second.name}", f"@order(ptr @{first.name}, ptr @{second.name})"))
    main += [(function.name, f"@{function.name}()") for function in functions]
    body = [
        f"  %r{n} = call i32 {call}\n  call void @say(ptr {label(what)}, i32 %r{n})"
        for n, (what, call) in enumerate(main)
    ]
    lines.append("define i32 @main() {\n" + "\n".join(body) + "\n  ret i32 0\n}")
    return "\n".join(lines)
