"""Sources are preprocessed in batches. Each must still be compiled again exactly when what it reads has changed."""

import json
from pathlib import Path

import pytest
from support import behaviour, write

import rabbet

OTHER = "#include <other.h>\nint other(void) { return OTHER; }\n"


def build(*sources, **options):
    """The program's status, and the sources that clang has compiled."""
    rabbet.build(sources, "program", jobs=1, include_dirs=["first", "second"], time_trace="trace", **options)
    events = json.loads(Path("trace").read_text())["traceEvents"]
    parsed = {source for source in sources for event in events if event.get("cat") == "parse" and source in str(event)}
    return behaviour("program")[0], parsed


@pytest.fixture(autouse=True)
def other_source(scratch):
    write("other.c", OTHER)
    write("second/other.h", "#pragma once\n#define OTHER 1\n")


def test_headers_of_a_later_source_are_in_its_key_alone():
    write("main.c", "int other(void);\nint main(void) { return other(); }")
    assert build("main.c", "other.c") == (1, {"main.c", "other.c"})
    write("second/other.h", "#define OTHER 2")
    assert build("main.c", "other.c") == (2, {"other.c"})
    write("first/other.h", "#define OTHER 3")
    assert build("main.c", "other.c") == (3, {"other.c"})


def test_a_source_sees_nothing_of_the_one_before_it():
    write("main.c", "#include <other.h>\n#define LEAK\nint main(void) { return OTHER; }")
    write("other.c", "#ifdef LEAK\n#error leaked\n#endif\n" + OTHER)
    assert build("main.c", "other.c") == (1, {"main.c", "other.c"})
    assert build("other.c", "main.c") == build("main.c") == (1, set())


def test_a_header_that_is_only_asked_for_counts(monkeypatch):
    write("main.c", "int main(void) {\n#if __has_include(<extra.h>)\n  return 2;\n#endif\n}")
    monkeypatch.setenv("CPATH", "third")
    assert build("other.c", "main.c")[0] == 0
    write("third/extra.h", "")
    assert build("other.c", "main.c") == (2, {"main.c"})
    monkeypatch.delenv("CPATH")
    assert build("other.c", "main.c")[0] == 0


def test_the_time_counts(monkeypatch):
    write("main.c", "int main(void) { return __TIME__[7] - '0'; }")
    for second in (3, 4):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(second))
        assert build("other.c", "main.c")[0] == second


def test_a_source_may_hold_what_looks_like_the_start_of_another():
    write("first.cpp", 'auto text = R"(\n# 1 "main.cpp"\n# 1 "<built-in>" 1\n)";')
    write("main.cpp", "#include <other.h>\nint main() { return OTHER; }")
    assert build("first.cpp", "other.c", "main.cpp")[0] == 1
    write("second/other.h", "#define OTHER 2")
    assert build("first.cpp", "other.c", "main.cpp") == (2, {"other.c", "main.cpp"})


def test_an_error_is_blamed_on_its_own_source():
    write("main.c", "#include <missing.h>\n")
    with pytest.raises(rabbet.RabbetError, match=r"(?s)cannot compile main\.c.*'missing\.h' file not found"):
        build("main.c", "other.c")
