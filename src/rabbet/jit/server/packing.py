"""Packing a program's optimized functions into one object, in which they lie side by side and call each other directly.

Linked one by one, each has pages of its own and is reached through its stub, which can cost a fifth of the run time.
Only `rabbet run` can pack: in a `rabbet.JIT`, any function may yet be replaced.
"""

import tempfile
from collections.abc import Collection, Sequence

from rabbet import arch
from rabbet.jit.protocol.summary import ITSELF
from rabbet.system import elf
from rabbet.system.errors import ModuleError
from rabbet.system.files import write_in
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import Toolchain


def pack(codes: Sequence[bytes], names: Collection[str], toolchain: Toolchain) -> bytes:
    """`names` are what the objects define."""
    with tempfile.TemporaryDirectory(prefix="rabbet-") as scratch:
        paths = [write_in(scratch, f"{at}.o", _with_stubs_for_addresses(code, names)) for at, code in enumerate(codes)]
        run = toolchain.run("ld.lld", ["-r", "-o", "-", *paths])
    if run.status:
        raise ModuleError(run.messages)
    return run.output


def _with_stubs_for_addresses(code: bytes, names: Collection[str]) -> bytes:
    """A function's address stays its stub's."""
    file = Relocatable(code)
    taken = file.symbols_used_beyond(arch.host().relocations.calls)
    undefined = (each for each in file.symbols(globals_only=True) if each.number in taken and not each.is_defined)
    addressed = {each.name.decode("utf-8", "surrogateescape") for each in undefined}
    return elf.with_renamed_symbols(code, lambda name: name + ITSELF if name in addressed and name in names else name)
