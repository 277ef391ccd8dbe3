"""Assembly that defines symbols, names them, or leaves something in the object."""

from fuzz.draft import Draft


def module_assembly(draft: Draft) -> None:
    owner = draft.any_unit()
    users = draft.image_of(owner)
    draft.declare('__attribute__((visibility("hidden"))) int own_written$n(int), own_equated$n(int);', users)
    draft.define(owner, '__attribute__((used, visibility("hidden"))) int own_callee$n(int x) { return x * $k; }')
    draft.define(
        owner,
        r"""
        __asm__(".pushsection .text\n.$binding own_written$n\n.hidden own_written$n\n.type own_written$n, @function\n"
                "own_written$n: addl $$$k, %edi\njmp own_callee$n\n.popsection\n"
                ".globl own_equated$n\n.hidden own_equated$n\n.set own_equated$n, own_written$n");""",
        binding=draft.pick("globl", "weak"),
    )
    draft.show(draft.some(users), "own_written$n(1)", "own_equated$n(2)")
    # GNU ld goes by this note, and lld rejects it.
    if "-fuse-ld=bfd" in draft.case.link_flags and owner.image is draft.case.subject:
        draft.define(owner, r'__asm__(".pushsection .note.GNU-stack, \"x\", @progbits\n.popsection");')


def inline_assembly(draft: Draft) -> None:
    owner = draft.any_unit()
    draft.define(owner, '__attribute__((used)) static int named$n __asm__("named$n") = $k;')
    text = r"addl named$n(%%rip), %0\n1: subl $$3, %0\njg 1b"
    if draft.chance(0.3):
        draft.define(owner, r'__asm__(".macro twice$n reg\naddl \\reg, \\reg\n.endm");')
        text += r"\ntwice$n %0"
    if leaves_record := draft.chance(0.3):
        text += r"\n.pushsection sites$n, \"aR\", @progbits\n.byte 1\n.popsection"
    # An exported function that is never inlined has exactly one copy of its assembly.
    body = f'__asm__ volatile("{text}" : "+r"(x) :: "cc", "memory"); return x;'
    draft.define(owner, f"API NOINLINE int api_inline_assembly$n(int x) {{ {body} }}")
    draft.show([owner], "named$n += $k", "api_inline_assembly$n(OPAQUE($k))")
    if leaves_record:
        draft.declare('__attribute__((visibility("hidden"))) extern char __start_sites$n[], __stop_sites$n[];')
        draft.show([owner], "OPAQUE((long)__stop_sites$n) - OPAQUE((long)__start_sites$n)")
