"""`-gsplit-dwarf`. Debuggers expect one object's units in a `.dwo` file, so each part has a file of its own.

A part is compiled with a stand-in for that file's name, which keeps its number out of its cache key.
"""

import itertools
import os
from collections.abc import Callable, Sequence

from rabbet.system import elf
from rabbet.system.errors import cannot
from rabbet.system.files import Outputs

_STAND_IN = ".rabbet00000.dwo"
_SIZE_BYTES = 8


def stand_in_name(dwo_file: str) -> str:
    return dwo_file.removesuffix(".dwo") + _STAND_IN


def with_dwo(generate: Callable[[str], bytes]) -> bytes:
    """The object that a call returns, followed by the split debug info that it writes to the given path."""
    import tempfile

    with tempfile.NamedTemporaryFile(prefix="rabbet-") as file:
        code = generate(file.name)
        return code + file.read() + len(code).to_bytes(_SIZE_BYTES)


def _without_dwo(both: bytes | bytearray) -> tuple[bytes | bytearray, bytes | bytearray]:
    size = int.from_bytes(both[-_SIZE_BYTES:])
    return both[:size], both[size:-_SIZE_BYTES]


def write_dwo_files(codes: Sequence[bytes | bytearray], stand_in: str) -> list[bytearray]:
    """Write `a.dwo`, `a.rabbet1.dwo` and so on. Returns the objects, which now name them."""
    stem = stand_in.removesuffix(_STAND_IN)
    try:
        os.makedirs(os.path.dirname(stem) or os.curdir, exist_ok=True)
    except OSError as error:
        raise cannot(f"make the directory '{os.path.dirname(stem)}'", error) from None
    objects = []
    with Outputs() as outputs:
        for number, (code, dwo) in enumerate(map(_without_dwo, codes)):
            outputs.write(stem + _ending(number), bytes(_named(dwo, ".debug_str.dwo", number)))
            objects.append(_named(code, ".debug_str", number))
        outputs.supersede(itertools.takewhile(os.path.exists, (stem + _ending(n) for n in itertools.count(len(codes)))))
    return objects


def _ending(number: int) -> str:
    return f".rabbet{number}.dwo" if number else ".dwo"


def _named(file: bytes | bytearray, strings: str, number: int) -> bytearray:
    image = bytearray(file)
    if place := elf.find_section(image, strings):
        image[place] = image[place].replace(_STAND_IN.encode(), _ending(number).encode().ljust(len(_STAND_IN), b"\0"))
    return image
