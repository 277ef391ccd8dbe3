"""The machine that a build is for."""

import os
import re
from typing import NamedTuple, Self

from rabbet import arch
from rabbet.arch.interface import Architecture
from rabbet.arch.triples import are_for_one_machine
from rabbet.system.arguments import as_text
from rabbet.system.errors import RabbetError, UsageError


class BuildTarget(NamedTuple):
    """`--target` and `--sysroot`. Without either, it is this machine."""

    chosen: str = ""
    sysroot: str = ""

    @classmethod
    def from_keywords(cls, *, target: object = None, sysroot: object = None, **_: object) -> Self:
        triple = "" if target is None else as_text("target", target)
        root = "" if sysroot is None else as_text("sysroot", sysroot)
        if triple and not re.fullmatch(r"\w[\w.]*(-[\w.]+)+", triple, re.ASCII):
            raise UsageError(f"the target must be a triple, such as {arch.HOST_TRIPLE}, not {triple!r}")
        if root and not os.path.isdir(root):
            raise UsageError(f"the sysroot '{root}' is not a directory")
        return cls(triple, "" if not root or _belongs_to_cross_compiler(root) else os.path.abspath(root))

    @property
    def triple(self) -> str:
        return self.chosen or arch.HOST_TRIPLE

    @property
    def is_this_machine(self) -> bool:
        return are_for_one_machine(self.triple, arch.HOST_TRIPLE)

    @property
    def clang_flags(self) -> list[str]:
        # The empty value undoes the one that we give conda's clang, so that the sysroot's own GCC is found.
        rooted = [f"--sysroot={self.sysroot}", "--gcc-toolchain="] if self.sysroot else []
        return [f"--target={self.chosen}", *rooted] if self.chosen else rooted

    def flag_for_processor(self, name: str) -> str:
        """clang's for our `-march`."""
        known = arch.of(self.triple)
        return f"-mcpu={name}" if known and not name.startswith(known.march_prefix) else f"-march={name}"

    def architecture_for(self, what: str) -> Architecture:
        """`what` is the subject of the refusal."""
        if found := arch.of_linux(self.triple):
            return found
        raise RabbetError(f"{what} only for Linux on {arch.titles()}, not for {self.triple}")


def _belongs_to_cross_compiler(root: str) -> bool:
    """Debian's `/usr/TRIPLE` is qemu's root, but its linker scripts are no sysroot's. clang finds it unaided."""
    prefix, triple = os.path.split(os.path.realpath(root))
    return prefix == "/usr" and os.path.isdir(os.path.join(prefix, "lib", "gcc-cross", triple))
