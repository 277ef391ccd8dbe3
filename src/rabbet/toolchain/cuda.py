"""Finding the CUDA toolkit, and running its tools."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rabbet.system.errors import RabbetError
from rabbet.toolchain.tools import run_command

_VARIABLES = ("CUDA_PATH", "CUDA_HOME")
_SYSTEM_PREFIXES = ("/usr/local/cuda", "/opt/cuda", "/usr/lib/cuda")
_FROM_PYPI, _CCCL = "nvidia/cu13", "include/cccl"
_MISSING_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "cuda_include")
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

    @property
    def flags_for_host(self) -> list[str]:
        """Clang's, for a C or C++ source that calls the runtime."""
        return ["-isystem", os.path.join(self.prefix, "include"), "-isystem", os.path.join(self.prefix, _CCCL)]

    @property
    def flags_for_clang(self) -> list[str]:
        """For a CUDA source. Left alone, clang misses pip's toolkit, and CUDA 13's Thrust and CUB."""
        headers = ["-isystem", os.path.join(self.prefix, _CCCL), "-idirafter", _MISSING_HEADERS]
        return [f"--cuda-path={self.prefix}", *headers, "-Wno-unknown-cuda-version"]

    def oldest_target(self) -> int:
        """The number in its `sm_75`."""
        listed = re.findall(rb"'sm_(\d+)'", run_command([self.tool("ptxas"), "--help"]).output)
        return min(map(int, listed), default=0)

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
    if named := named or named_in_environment():
        if missing := _missing_from(named):
            raise RabbetError(f"'{named}' is no CUDA toolkit: it has no {missing}; {_CURE}")
        return Toolkit(os.path.abspath(named))
    for prefix in _usual_prefixes() if candidates is None else candidates:
        if not _missing_from(prefix):
            return Toolkit(prefix)
    raise RabbetError(f"cannot find a CUDA toolkit; {_CURE}")


def named_in_environment() -> str | None:
    return next(filter(None, map(os.environ.get, _VARIABLES)), None)


def is_toolkit(prefix: str) -> bool:
    return bool(prefix) and not _missing_from(prefix)


def _usual_prefixes() -> Iterator[str]:
    if ptxas := shutil.which("ptxas"):
        yield os.path.dirname(os.path.dirname(os.path.realpath(ptxas)))
    yield from _SYSTEM_PREFIXES
    yield from (os.path.abspath(os.path.join(directory, _FROM_PYPI)) for directory in sys.path)


def _missing_from(prefix: str) -> str:
    return next((path for path in _NEEDED if not os.path.exists(os.path.join(prefix, path))), "")
