"""conda-forge's newest Python, with this checkout in it, and with every warning an error.

python -m programs.newest_python ARGUMENT...
"""

import os
import sys
from pathlib import Path

from programs import HOME, once, run
from rabbet.toolchain.downloading import download_packages

_FOR_TESTS = ("pytest", "pytest-timeout", "hypothesis", "pyelftools")


def _install(out: Path) -> None:
    download_packages(str(out), f"{out}-downloads", ["python", "pip"])
    run(out / "bin/python", "-m", "pip", "install", "--editable", HOME.parent.parent, *_FOR_TESTS)


if __name__ == "__main__":
    python = once("newest-python", _install) / "bin/python"
    print(run(python, "--version"), end="", flush=True)
    os.execve(python, [python, *sys.argv[1:]], os.environ | {"PYTHONWARNINGS": "error"})
