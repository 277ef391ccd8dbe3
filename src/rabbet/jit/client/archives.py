"""Archives in a JIT. As in a link, a member is added when it defines a name that is needed and still undefined."""

from typing import NamedTuple

from rabbet.jit.client.symbols import JitModule
from rabbet.jit.protocol.summary import ReadOptions
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.hacks.linker_symbols import read_linker_symbols
from rabbet.system import archives, elf
from rabbet.system.errors import RabbetError, cannot
from rabbet.system.relocatable import Relocatable


class Member(NamedTuple):
    """An object, or bitcode."""

    name: str
    content: bytes


class Archive:
    """The members that are still to be had, and the modules that the others have become."""

    def __init__(self, name: str, path: str, options: ReadOptions) -> None:
        self.name, self.options = name, options
        self.modules: list[JitModule] = []
        try:
            members = [Member(f"{name}({each.name})", each.content) for each in archives.read_members(path)]
        except OSError as error:
            raise cannot(f"read '{name}'", error) from None
        except ValueError:
            raise RabbetError(f"{name}: the archive is damaged") from None
        self.index: dict[str, Member] = {}
        for member in members:
            for symbol in _defined_by(member):
                self.index.setdefault(symbol, member)

    def strike(self, member: Member) -> None:
        self.index = {name: other for name, other in self.index.items() if other is not member}


class NeedsMember(Exception):
    """Add this, and try again."""

    def __init__(self, archive: Archive, member: Member) -> None:
        self.archive, self.member = archive, member


def _defined_by(member: Member) -> list[str]:
    if member.content.startswith(elf.MAGIC):
        names = Relocatable(member.content).global_names()
        return [name.decode("utf-8", "surrogateescape") for name, is_defined in names if is_defined]
    if not bitstream.is_bitcode(member.content):
        return []
    if (table := read_linker_symbols(member.content)) is None:
        raise RabbetError(f"{member.name}: this bitcode has no table of symbols; add it to the JIT by itself")
    return table.definitions()
