"""Finding ROCm."""

import os

from rabbet.arch import HOST_TRIPLE


def find_rocm() -> str:
    """The prefix that has HIP's headers. Empty if there is none."""
    prefixes = filter(None, (os.environ.get("ROCM_PATH"), "/opt/rocm", "/usr"))
    return next((each for each in prefixes if os.path.exists(os.path.join(each, "include/hip/hip_runtime.h"))), "")


def hip_runtime_in(prefix: str) -> str:
    """The path of its library. Empty if there is none."""
    directories = ("lib", "lib64", f"lib/{HOST_TRIPLE.partition('-')[0]}-linux-gnu") if prefix else ()
    return next(filter(os.path.exists, (os.path.join(prefix, each, "libamdhip64.so") for each in directories)), "")
