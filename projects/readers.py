"""The result of each test, read from what a suite prints."""

import re
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

from projects.outcomes import Outcome, Result

Reader = Callable[[str], Iterator[Result]]

_WORDS = {
    **dict.fromkeys(["pass", "passed", "xfail", "ok"], Outcome.PASSED),
    **dict.fromkeys(["skip", "skipped"], Outcome.SKIPPED),
}


def _one_test_a_match(pattern: str) -> Reader:
    def read(output: str) -> Iterator[Result]:
        for match in re.finditer(pattern, output, re.MULTILINE):
            yield match["name"].strip(), _WORDS.get(match["word"].lower(), Outcome.FAILED)

    return read


automake = _one_test_a_match(r"^(?P<word>X?PASS|X?FAIL|SKIP|ERROR): (?P<name>\S+)")
ctest = _one_test_a_match(r"Test +#\d+: (?P<name>\S+) \.*[ *]+(?P<word>\w+)")
jsoncpp = _one_test_a_match(r"^(?:Testing |TESTING: .*/)(?P<name>\S+?):? (?P<word>OK|FAILED)$")
pcre2 = _one_test_a_match(r"^(?P<name>Test \w+):.*\n(?:(?!Test ).*\n)*? +(?P<word>OK|Skipped)")
tinyxml2 = _one_test_a_match(r"\[(?P<word>pass|fail)\](?P<name>[^\[\n]*)")


def ninja(output: str) -> Iterator[Result]:
    for name, said in re.findall(r"(?ms)^\[\d+/\d+\] (\S+)(.*?)(?=^\[\d+/\d+\] |\Z)", output):
        yield name, Outcome.FAILED if "*** Failure" in said else Outcome.PASSED


def pugixml(output: str) -> Iterator[Result]:
    """It names the tests that fail, and only counts the others."""
    failed = re.findall(r"(?m)^Test (.+?) failed", output)
    total = re.search(r"(?m)^(?:Success:|FAILURE: \d+ out of) (\d+) tests", output)
    yield from ((name, Outcome.FAILED) for name in failed)
    if total:
        yield from (("unnamed", Outcome.PASSED) for _ in range(int(total[1]) - len(failed)))


def junit(output: str) -> Iterator[Result]:
    for report in re.findall(r"(?s)<testsuites\b.*?</testsuites>", output):
        for case in ElementTree.fromstring(report).iter("testcase"):
            tags = {child.tag for child in case}
            name = case.get("name", "unnamed")
            if tags & {"failure", "error"}:
                yield name, Outcome.FAILED
            else:
                yield name, Outcome.SKIPPED if "skipped" in tags else Outcome.PASSED
