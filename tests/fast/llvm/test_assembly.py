import pytest

from rabbet.llvm.assembly import read_assembly


@pytest.mark.parametrize(
    ("text", "defined", "mentioned"),
    [
        ("a: b: call c@PLT", {"a", "b"}, {"c", "PLT"}),
        ("1: movl x+4(%rip), %eax; jmp 1b", set(), {"x"}),
        ('.set "odd name", y', {"odd name"}, {"y"}),
        ("size = . - start", {"size"}, {".", "start"}),
        (".lcomm buffer, 16 /* not_this */", {"buffer"}, set()),
        ("adrp x0, :got:été", set(), {"x0", "got", "été"}),
    ],
)
def test_words_are_sorted_out(text, defined, mentioned):
    found = read_assembly(text)
    assert (found.defined, found.mentioned) == (defined, mentioned | defined)


def test_inline_assembly_has_escapes_and_unique_labels():
    found = read_assembly(inline=["loop${:uid}: movq $$table, $0", "jmp loop${:uid}"])
    assert (found.defined, found.mentioned) == (set(), {"table"})


@pytest.mark.parametrize(
    "text",
    [
        "mov %fs:0, $0; lock; cmpxchg${1:z} $2, ($3) # note: x = y",
        "mov$(l $1, $0$| $0, $1$)\n1: rep movsb\n\tjnz 1b",
        "vaddps $1, $2, $0 {%k1}{z}; {vex} vpdpbusd $2, $1, $0",
        "mov eax, dword ptr fs:[$0]",
        "${:uid}: lock add${0:z} $$1, $0; set${1:c} %al; jnz ${:uid}b",
        "ld1 {$0.16b}, [$1], #16 // load: all of it",
        '.pushsection .note.x,"?","note"\n.balign 4\n.asciz "a\\n"\n.8byte ${0:c}\n.popsection',
        ".rept 3\nnop\n.endr\n.Lown${:uid}: .cfi_adjust_cfa_offset 8",
        "{ .reg .pred p; setp.eq.u32 p, $0, 0; @p bra.uni done; }",
    ],
)
def test_ordinary_text_is_understood(text):
    assert read_assembly(inline=[text]).unread == ""


@pytest.mark.parametrize(
    "text",
    [
        ".macro m\n.endm",
        ".IRP x, a\n.endr",
        ".unheard_of",
        "call thunk_${0:V}",
        "lea ${0:c}_end(%rip),%rax",
        "mov %eax,slot${0:c}(%rip)",
        "${0:c}: nop",
        ".globl ${0:c}",
        "a@b: nop",
        "a?b = c",
        "jmp 2f",
        "nop # /*\n.weak a\n# */",
        '"a\\"b": nop',
    ],
)
def test_any_other_text_is_not_guessed_at(text):
    assert read_assembly(inline=[text]).unread
