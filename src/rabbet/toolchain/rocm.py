"""Finding ROCm."""

import os
from collections.abc import Sequence

from rabbet.arch import HOST_TRIPLE


def find_rocm(clang_arguments: Sequence[str] = ()) -> str:
    """The prefix that has HIP's headers. Empty if there is none."""
    named = [word.partition("=")[2] for word in clang_arguments if word.startswith(("--rocm-path=", "--hip-path="))]
    prefixes = filter(None, (*named[-1:], os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"))
    return next((each for each in prefixes if os.path.exists(os.path.join(each, "include/hip/hip_runtime.h"))), "")


def hip_runtime_in(prefix: str) -> str:
    """The path of its library. Empty if there is none."""
    directories = ("lib", "lib64", f"lib/{HOST_TRIPLE.partition('-')[0]}-linux-gnu") if prefix else ()
    return next(filter(os.path.exists, (os.path.join(prefix, each, "libamdhip64.so") for each in directories)), "")
