"""Objects that carry their source's IR, in a format that `docs/offload.md` describes.

Such an object is whole without it, and any linker drops the section. Rabbet's own link takes the IR instead.
"""

import hashlib
import itertools
import json
import mmap
import os
import zlib
from collections.abc import Iterator, Sequence

from rabbet.offload.units import Unit
from rabbet.system import archives, elf
from rabbet.system.errors import RabbetError
from rabbet.system.files import read_file, write_in
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import Toolchain

VERSION = 1

_SECTION = ".rabbet.offload"
# Where clang keeps relocatable device code: with its new driver, and with the old one for HIP and for CUDA.
_UNLINKED_DEVICE_CODE = (".llvm.offloading", "__CLANG_OFFLOAD_BUNDLE__", "__nv_relfatbin")


def with_unit(code: bytes, unit: Unit, scratch: str, toolchain: Toolchain) -> bytes:
    sides = [unit.host, *unit.devices.values()]
    head = {
        "version": VERSION,
        "object": _fingerprint(code),
        "platform": unit.platform,
        "relocatable": unit.is_relocatable,
        "level": unit.level,
        "toolkit": unit.toolkit,
        "with_ptx": list(unit.with_ptx),
        "may_fuse": unit.may_fuse,
        "targets": list(unit.devices),
        "sizes": list(map(len, sides)),
    }
    section = write_in(scratch, "unit", json.dumps(head).encode() + b"\n" + zlib.compress(b"".join(sides), 1))
    flags = [f"--add-section={_SECTION}={section}", f"--set-section-flags={_SECTION}=readonly,exclude"]
    run = toolchain.run("llvm-objcopy", [*flags, "-", "-"], code)
    if run.status:
        raise RabbetError(f"cannot add the IR to the object of {unit.name}: {run.messages}")
    return run.output


def unit_in(name: str, code: bytes) -> Unit | None:
    """None also if the object is no longer what the IR would give, as after `ld -r` or `objcopy --redefine-sym`."""
    if not (place := elf.find_section(code, _SECTION)):
        return None
    line, _, packed = code[place].partition(b"\n")
    try:
        if (head := json.loads(line))["version"] != VERSION:
            raise RabbetError(
                f"{name} has IR in version {head['version']}, and this Rabbet reads {VERSION}; upgrade it"
            )
        if head["object"] != _fingerprint(code):
            return None
        content, starts = zlib.decompress(packed), itertools.accumulate(head["sizes"], initial=0)
        host, *devices = (content[start:end] for start, end in itertools.pairwise(starts))
        by_target = dict(zip(head["targets"], devices, strict=True))
        return Unit(
            name,
            host,
            by_target,
            *(head[key] for key in ("platform", "relocatable", "level", "toolkit", "with_ptx", "may_fuse")),
        )
    except (ValueError, LookupError, TypeError, zlib.error):
        raise RabbetError(f"{name}: the IR in it is damaged; compile it again") from None


def units_in_file(path: str) -> Iterator[Unit]:
    """Of an object or an archive. Any other file has none."""
    for name, code in _objects_naming([_SECTION], path):
        if unit := unit_in(name, code):
            yield unit


def has_unlinked_device_code(code: bytes) -> bool:
    return any(section.name.startswith(_UNLINKED_DEVICE_CODE) for section in elf.section_table(code))


def unlinked_objects_in(path: str, *, with_ir: bool = False) -> Iterator[str]:
    """The names of those whose device code a plain link would leave out. Those that carry IR count only `with_ir`."""
    for name, code in _objects_naming(_UNLINKED_DEVICE_CODE, path):
        if has_unlinked_device_code(code) and (with_ir or not unit_in(name, code)):
            yield name


def _objects_naming(sections: Sequence[str], path: str) -> list[tuple[str, bytes]]:
    """Most libraries are large and have no such section, so a search for its name comes first."""
    if not os.path.getsize(path):
        return []
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        head = image[: elf.HEADER_BYTES]
        if elf.is_shared_library(head) or (
            not archives.is_thin(path) and all(image.find(each.encode()) < 0 for each in sections)
        ):
            return []
    if not archives.is_archive(path):
        return [(path, read_file(path))]
    try:
        return [(f"{path}({name})", code) for name, code in archives.read_members(path)]
    except (ValueError, OSError) as error:
        raise RabbetError(f"cannot read the archive {path}: {error}") from None


def _fingerprint(code: bytes) -> str:
    """It survives `strip --strip-debug`."""
    symbols = sorted((s.name, s.is_defined, s.is_weak) for s in Relocatable(code).symbols(globals_only=True))
    return hashlib.sha256(repr((symbols, elf.loaded_sizes(code))).encode()).hexdigest()[:32]
