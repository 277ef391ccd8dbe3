"""Outside `arch/`, code asks an `Architecture` for what it needs, and never which one it is."""

import re
from pathlib import Path

from rabbet import arch
from rabbet.system import PACKAGE_DIRECTORY


def test_nothing_else_asks_which_architecture_it_is():
    names = "|".join(each.name for each in arch.supported())
    asking = re.compile(rf"""__({names})__|["']({names})["']|uname\(\)\.machine|platform\.machine|arch\.({names})\b""")
    package = Path(PACKAGE_DIRECTORY)
    sources = [path for path in package.rglob("*") if path.suffix in (".py", ".c", ".h")]
    assert {path.relative_to(package).parts[0] for path in sources if asking.search(path.read_text())} == {"arch"}
