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
