"""Finding the CUDA toolkit, and running its tools."""

import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rabbet.system.errors import RabbetError
from rabbet.toolchain.tools import run_command

_VARIABLES = ("CUDA_PATH", "CUDA_HOME")
_SYSTEM_PREFIXES = ("/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda")
_FROM_PYPI = "nvidia/cu13"
_NEEDED = ("bin/ptxas", "bin/fatbinary", "include/cuda_runtime.h", "nvvm/libdevice/libdevice.10.bc")
_CURE = "install NVIDIA's CUDA toolkit or run `pip install 'rabbet[cuda]'`, or name a toolkit with --cuda-path"


class Toolkit(NamedTuple):
    """An installed CUDA toolkit."""

    prefix: str

    def tool(self, name: str) -> str:
        return os.path.join(self.prefix, "bin", name)

    @property
    def libraries(self) -> str:
        wide = os.path.join(self.prefix, "lib64")
        return wide if os.path.isdir(wide) else os.path.join(self.prefix, "lib")

    def run(self, tool: str, arguments: Sequence[str]) -> str:
        """Returns the tool's messages."""
        run = run_command([self.tool(tool), *arguments])
        if run.status:
            raise RabbetError(run.messages or os.fsdecode(run.output) or f"{tool} ended with status {run.status}")
        return run.messages


def find_cuda(named: str | None = None, candidates: Iterable[str] | None = None) -> Toolkit:
    """The toolkit that the user has named, here or in the environment, or else the first whole one of the candidates.

    They are prefixes, by default the usual ones.
    """
    if named := named or next(filter(None, map(os.environ.get, _VARIABLES)), None):
        if missing := _missing_from(named):
            raise RabbetError(f"'{named}' is no CUDA toolkit: it has no {missing}; {_CURE}")
        return Toolkit(os.path.abspath(named))
    for prefix in _usual_prefixes() if candidates is None else candidates:
        if not _missing_from(prefix):
            return Toolkit(prefix)
    raise RabbetError(f"cannot find a CUDA toolkit; {_CURE}")


def _usual_prefixes() -> Iterator[str]:
    if ptxas := shutil.which("ptxas"):
        yield os.path.dirname(os.path.dirname(os.path.realpath(ptxas)))
    yield from _SYSTEM_PREFIXES
    yield from (os.path.abspath(os.path.join(directory, _FROM_PYPI)) for directory in sys.path)


def _missing_from(prefix: str) -> str:
    return next((path for path in _NEEDED if not os.path.exists(os.path.join(prefix, path))), "")
