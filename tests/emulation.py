"""Running AArch64 programs under qemu-user, with Debian's cross libraries."""

import os
import subprocess
from pathlib import Path

from support import llvm, needs

TRIPLE = "aarch64-linux-gnu"
TARGET = f"--target={TRIPLE}"
QEMU = ("qemu-aarch64", "-L", f"/usr/{TRIPLE}")
NEEDS_QEMU = [needs("qemu-aarch64"), needs(f"{TRIPLE}-g++")]


def emulated(program, *arguments, flags=(), **settings):
    """Like `behaviour`. `flags` are qemu's."""
    command = [*QEMU, *flags, Path(program).absolute(), *arguments]
    done = subprocess.run(command, env=os.environ | settings, stdout=subprocess.PIPE, timeout=600)
    return done.returncode, done.stdout


def by_clang(*arguments, running=()):
    """The behaviour of clang's own build."""
    is_cxx = any(str(argument).endswith((".cpp", ".cc")) for argument in arguments)
    language = ["clang++", "-std=c++20"] if is_cxx else ["clang"]
    llvm(*language, TARGET, "-w", "-O2", "-fuse-ld=lld", *arguments, "-lm", "-o", "by-clang")
    return emulated("by-clang", *running)
