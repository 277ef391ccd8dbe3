"""What the server keeps of one module."""

from rabbet import arch
from rabbet.cutter.model import is_users
from rabbet.cutter.promoted_names import SUFFIX
from rabbet.jit.protocol.summary import EAGER, ReadOptions
from rabbet.jit.server.bundles import Bundle
from rabbet.jit.worker.input_module import SummarizedInput
from rabbet.tasks.flows import Promise
from rabbet.tasks.task import Resident

_WORTH_A_RESIDENT = 16 << 10


class LazyModule:
    """A module in the server, with the objects of those parts that are compiled or being compiled."""

    def __init__(self, number: int, name: str, key: bytes, read: SummarizedInput, options: ReadOptions) -> None:
        self.number, self.name, self.key, self.options = number, name, key, options
        self.summary, self.recipe, bitcode, _ = read
        self.content = bitcode
        self.make_hollow = self.recipe.hollow_maker(bitcode)
        self.hollow = Resident(self.make_hollow) if len(bitcode) >= _WORTH_A_RESIDENT else None
        self.is_new = False
        """The cache has not seen it, and so has no shortcut to any of its parts."""
        self.bundle: Bundle | None = None
        self.shards: dict[int, Promise[bytes]] = {}
        self.objects: dict[int, Promise[bytes]] = {}
        """The first for each part, which may be quick."""
        self.upgrades: dict[tuple[int, int], Promise[bytes]] = {}
        """By part and version, for the quick ones."""

    def part_behind(self, stub_offset: int) -> int:
        return self.summary.definitions[self.summary.stubs[arch.host_stubs().number_at(stub_offset)]].part

    def names_in(self, part: int) -> list[str]:
        return [name.removesuffix(SUFFIX) for name in self.summary.parts[part].content if is_users(name)]

    def subject(self, part: int) -> str:
        """What an error calls the part."""
        return self.name if part == EAGER else f"{self.name} (function '{self.names_in(part)[0]}')"
