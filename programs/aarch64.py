"""An AArch64 machine, emulated: Debian's arm64 Python and LLVM under qemu-user, with this checkout in it.

    python -m programs.aarch64 COMMAND...

Programs there start one another, so the kernel must hand each to qemu. That is set up in a user namespace of its own,
which needs Linux 6.7 and `qemu-user-static`, and changes nothing outside.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from pathlib import Path

from programs import ARM64, HOME, once, private_apt, run
from rabbet.toolchain.version import OLDEST

CHECKOUT = HOME.parent.parent
_PACKAGES = (
    *("dash", "coreutils", "libc-bin", "python3", "libc6-dev", "libstdc++-12-dev"),
    *(name.format(OLDEST) for name in ("llvm-{}", "llvm-{}-tools", "clang-{}", "lld-{}", "libclang-rt-{}-dev")),
)
_FOR_TESTS = ("pytest", "pytest-timeout", "pytest-xdist", "hypothesis", "pyelftools", "psutil", "numpy", "llvmlite")
_COMMANDS = {"rabbet": "main:main", "rabbet-cc": "cc:cc", "rabbet-c++": "cc:cxx"}
# The first bytes of an AArch64 program or library, and which of their bits count.
_MAGIC = r"\x7fELF\x02\x01\x01" + r"\x00" * 9 + r"\x02\x00\xb7\x00"
_MASK = r"\xff" * 7 + r"\x00" + r"\xff" * 8 + r"\xfe\xff\xff\xff"
_ENTER = """
    root=$1 checkout=$2 format=$3; shift 3
    for shared in /proc /dev /tmp "$checkout"; do mkdir -p "$root$shared"; mount --rbind "$shared" "$root$shared"; done
    mount -t binfmt_misc none "$root/formats"
    printf %s "$format" >"$root/formats/register"
    exec chroot "$root" /usr/bin/env -C "$PWD" PATH=/usr/bin EMULATED=1 "$@"
"""


def root() -> Path:
    """Its files. They also serve as a `--sysroot`."""
    return once("aarch64-root", _unpack)


def command(arguments: Sequence[str]) -> list[str]:
    """To run these arguments there."""
    if not (qemu := shutil.which("qemu-aarch64-static")):
        raise SystemExit("qemu-aarch64-static is missing; on Debian, install qemu-user-static")
    registration = f":aarch64:M::{_MAGIC}:{_MASK}:{qemu}:OF"
    entering = ["sh", "-ec", _ENTER, "sh", str(root()), str(CHECKOUT), registration]
    return ["unshare", "--map-root-user", "--mount", *entering, *arguments]


def _unpack(out: Path) -> None:
    for name in ("bin", "lib", "sbin"):
        (out / "usr" / name).mkdir(parents=True)
        (out / name).symlink_to(f"usr/{name}")
    (out / "formats").mkdir()
    with private_apt(lambda listing: listing, ARM64) as (apt, scratch):
        run(*apt, "--yes", "--download-only", "--no-install-recommends", "install", *_PACKAGES)
        for package in scratch.glob("cache/archives/*.deb"):
            files = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True).stdout
            subprocess.run(["tar", "-x", "--keep-directory-symlink", "-C", out], input=files, check=True)
    _install_rabbet(out)


def _install_rabbet(out: Path) -> None:
    packages = out / "usr/lib/python3/dist-packages"
    release = (out / "usr/bin/python3").resolve().name.removeprefix("python")
    needed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    platforms = (f"--platform=manylinux{each}_aarch64" for each in ("2014", "_2_28"))
    pip = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", f"--python-version={release}", *platforms]
    run(*pip, "--target", packages, *needed, *_FOR_TESTS)
    (packages / "rabbet.pth").write_text(f"{CHECKOUT}/src\n")
    for name, entry in _COMMANDS.items():
        module, function = entry.split(":")
        (script := out / "usr/bin" / name).write_text(
            f"#!/usr/bin/python3\nfrom rabbet.cli.{module} import {function}\n{function}()\n"
        )
        script.chmod(0o755)
    # Debian does this as it installs, and it would take minutes there.
    subprocess.run([sys.executable, "-m", "compileall", "-qq", out / f"usr/lib/python{release}"], check=False)


if __name__ == "__main__":
    os.execvp("unshare", command(sys.argv[1:]))
