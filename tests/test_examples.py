import re
import subprocess
import sys
from pathlib import Path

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


def test_the_python_page_runs():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})
