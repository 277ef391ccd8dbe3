"""What the division of a module has come to, as it is cached."""

import json
from typing import NamedTuple, Self


class Divided(NamedTuple):
    """Functions go by their names."""

    has_giants: bool
    """False if the large bodies alone show that there is nothing to do."""
    pieces: dict[str, int]
    kept_whole: dict[str, str]
    """The reason, for each giant function that could not be divided."""
    bitcode: bytes
    """Empty if nothing has changed."""

    def pack(self) -> bytes:
        return json.dumps(self[:-1]).encode() + b"\n" + self.bitcode

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        head, _, bitcode = packed.partition(b"\n")
        has_giants, pieces, kept_whole = json.loads(head)
        return cls(has_giants, pieces, kept_whole, bitcode)
