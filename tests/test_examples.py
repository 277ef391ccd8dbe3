import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_the_demo_recompiles_only_what_was_edited():
    output = subprocess.run(
        [sys.executable, ROOT / "examples/demo.py"], capture_output=True, text=True, check=True
    ).stdout
    cold, edited = output.split("After an edit")
    assert re.search(r"compiled (\d+) of \1 parts", cold)
    assert re.search(r"compiled 1 of [3-9] parts.*\n  compiled .*plot", edited)
    assert "d/dx x^2 * sin(3*x) = 2*x*sin(3*x) + x^2*3*cos(3*x)" in cold
    assert ("###" in cold, "###" in edited) == (False, True)


@pytest.mark.parametrize("page", ["python.md", "jit.md", "twins.md", "tracing-jit.md", "offload.md"])
def test_the_python_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


def test_the_repl():
    session = {
        "def fib(n) = if n < 2 then n else fib(n - 1) + fib(n - 2)": None,
        "let scale = 2": None,
        "def scaled(n) = scale * later(n)  # not defined yet": None,
        "scaled(30)": "error: undefined symbol 'later\\(\\)'.*",
        "def later(n) = fib(n)": None,
        "scaled(30) + 0": "1664080",
        "def later(n) = print(sqrt(n))": None,
        "let scale = -scale": None,
        "scaled(9) % 4": "3\n-2",
        "def sqrt(x) = 42": None,
        "sqrt(4) + pow(2, 3)": "50",
        "abs(-3)": "error: undefined symbol .*",
        "fib(1, 2)": "error: fib takes 1 arguments, not 2",
        "(1 +": "error: expected a name or a value, but found the end of the line",
    }
    repl = [sys.executable, ROOT / "examples/kerf/kerf.py"]
    output = subprocess.run(repl, input="\n".join(session), capture_output=True, text=True, check=True).stdout
    assert re.fullmatch("".join(f"{answer}\n" for answer in session.values() if answer), output), output
