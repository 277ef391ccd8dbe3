"""Choosing the toolchain: `RABBET_LLVM`, or else the oldest at hand that can read the inputs.

So installing a newer one changes only builds whose inputs come from it. Of one version, the system's comes before
Rabbet's own. The tuned libLLVM goes with any of them, except that a prefix in `RABBET_LLVM` gets only its own.
"""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rabbet.arch import HOST_PROCESSOR
from rabbet.system.errors import RabbetError
from rabbet.toolchain import locations, tuned
from rabbet.toolchain.tools import TOOLS, Toolchain, run_command
from rabbet.toolchain.version import NEWEST, OLDEST, RELEASES, Release

_MULTIARCH = f"{HOST_PROCESSOR}-linux-gnu"
_SUPPORTED = " or ".join(map(str, RELEASES))
# It is enough that these are from some older LLVM: they are given only native code.
_NEEDED_OF_ANY = ("ld.lld", "llvm-objcopy")


class TooNew(RabbetError):
    """Bitcode that an older tool would have to read. That work cannot be handed to the stock tool either."""


class Origin(NamedTuple):
    """The LLVM that an input is from."""

    major: int = OLDEST
    name: str = ""
    is_sure: bool = True
    """IR text only hints at it, and an older parser says for itself what it cannot take."""

    def check(self, toolchain: Toolchain) -> None:
        """An older reader may misread bitcode without a word."""
        if self.is_sure and self.major > toolchain.major:
            raise TooNew(
                f"{self.name}: this bitcode is from LLVM {self.major}, which is newer than Rabbet's LLVM "
                f"{toolchain.major}; {how_to_get(self.major)}"
            )

    def check_for_tool(self, toolchain: Toolchain, tool: str, work: str, cure: str = "") -> None:
        """For bitcode that goes to a tool which may be borrowed."""
        if self.is_sure and not toolchain.has(tool) and self.major > (locations.major_of(toolchain.tool(tool)) or 0):
            raise TooNew(toolchain.lack_of(tool, f"{work} {self.name}") + cure)

    def check_for_linker(self, toolchain: Toolchain) -> None:
        cure = "; install that, or join the modules with `rabbet link` and build the result without -flto"
        self.check_for_tool(toolchain, "ld.lld", "link-time optimization of", cure)


UNKNOWN = Origin(NEWEST, is_sure=False)
"""For inputs that are still to come."""


def find_toolchain(origins: Iterable[Origin] = ()) -> Toolchain:
    """The toolchain for these inputs, installed now if there is none at all."""
    origins = sorted(origins, reverse=True)
    wanted = min(max((origin.major for origin in origins), default=OLDEST), NEWEST)
    needed = max((origin.major for origin in origins if origin.is_sure), default=OLDEST)
    if needed > NEWEST and not existing_toolchain():
        raise RabbetError(f"{origins[0].name}: this bitcode is from LLVM {needed}; {how_to_get(needed)}")
    toolchain = existing_toolchain(wanted) or own_toolchain(max(needed, OLDEST))
    for origin in origins:
        origin.check(toolchain)
    return toolchain


def existing_toolchain(wanted: int = OLDEST) -> Toolchain | None:
    """The oldest that is at least this new, or else the newest."""
    if chosen := _chosen_major():
        if toolchain := toolchain_of(chosen):
            return toolchain
        raise RabbetError(f"RABBET_LLVM: there is no LLVM {chosen}; {how_to_get(chosen)}")
    if prefix := os.environ.get("RABBET_LLVM"):
        try:
            return _with_what_belongs(toolchain_at(prefix))
        except RabbetError as error:
            cure = f"point it at the prefix of an LLVM {_SUPPORTED}, or unset it"
            raise RabbetError(f"RABBET_LLVM: {error}; {cure}") from None
    majors = (*range(max(wanted, OLDEST), NEWEST + 1), *range(wanted - 1, OLDEST - 1, -1))
    return next(filter(None, map(toolchain_of, majors)), None)


def toolchain_of(major: int) -> Toolchain | None:
    """One of exactly this version, whatever `RABBET_LLVM` says."""
    for prefix in locations.likely_prefixes(major) if major in RELEASES else ():
        try:
            return with_tuned(toolchain_at(prefix, [RELEASES[major]]))
        except RabbetError:
            continue
    return None


def own_toolchain(major: int = OLDEST) -> Toolchain:
    """The one that Rabbet installs for itself. A new one gets the tuned library too, if that can be had."""
    from rabbet.toolchain import downloading, installation
    from rabbet.toolchain.tuned_installation import install_tuned

    is_new, release = not locations.is_own(locations.own_prefix(major)), RELEASES[major]
    toolchain = toolchain_at(installation.install(release), [release])
    if is_new and release.tuned_rust and not tuned.is_turned_off():
        try:
            install_tuned(toolchain)
        except RabbetError as error:
            downloading.say(f"{error}; builds will be slower until `rabbet toolchain install --fast` succeeds")
    return with_tuned(toolchain)


def how_to_get(major: int) -> str:
    """For a message about an input that needs this version."""
    if major not in RELEASES:
        return f"this Rabbet works with LLVM {_SUPPORTED}, so use one of those, or upgrade Rabbet"
    steps = [] if toolchain_of(major) else [f"run `rabbet toolchain install --llvm {major}`"]
    if os.environ.get("RABBET_LLVM", str(major)) not in ("", str(major)):
        steps.append("unset RABBET_LLVM")
    return ", and ".join(steps) or f"set RABBET_LLVM={major}"


def with_tuned(toolchain: Toolchain, data: str = "") -> Toolchain:
    return toolchain._replace(tuned=tuned.to_use(data or locations.data_directory(), toolchain.release))


def toolchain_at(prefix: str, releases: Iterable[Release] = RELEASES.values()) -> Toolchain:
    """The tools there, with their own library."""
    prefix, releases = os.path.abspath(prefix), list(releases)
    libraries = dict(_libraries_near(prefix, releases)) or dict(_libraries_loaded_by(prefix, releases))
    if not libraries:
        raise RabbetError(f"'{prefix}' has no lib/{releases[0].library_names[0]}, and no clang that loads one")
    majors = {name: locations.major_of(os.path.join(prefix, "bin", name)) for name in TOOLS}
    # An older library may lie beside the newer, for the tools that are borrowed.
    major = majors["clang"] if majors["clang"] in libraries else max(libraries)
    assert major
    toolchain = Toolchain(prefix, libraries[major], major, is_whole=set(majors.values()) == {major})
    for name in (name for name in TOOLS if majors[name] != major):
        may_borrow = major > OLDEST and name != "clang"
        if not may_borrow or (name in _NEEDED_OF_ANY and not locations.find_tool(name, prefix, major)):
            path = os.path.join(prefix, "bin", name)
            fault = f"is not from LLVM {major}" if os.access(path, os.X_OK) else "is missing"
            raise RabbetError(f"'{path}' {fault}" + (", and no older LLVM has one" if may_borrow else ""))
    return toolchain


def _chosen_major() -> int | None:
    """`RABBET_LLVM` may be a version instead of a prefix."""
    choice = os.environ.get("RABBET_LLVM", "")
    return int(choice) if choice.isdecimal() and not os.path.isdir(os.path.join(choice, "bin")) else None


def _with_what_belongs(toolchain: Toolchain) -> Toolchain:
    """A prefix that Rabbet has installed includes the tuned library beside it."""
    is_own = toolchain.is_conda and locations.is_own(toolchain.prefix)
    return with_tuned(toolchain, os.path.dirname(toolchain.prefix)) if is_own else toolchain


def _libraries_near(prefix: str, releases: list[Release]) -> Iterator[tuple[int, str]]:
    # Debian keeps it in the multiarch directory, beside the prefix. Only its -dev package links to it from `lib`.
    directories = [os.path.join(prefix, name) for name in ("lib", "lib64", f"lib/{_MULTIARCH}")]
    directories.append(os.path.join(os.path.dirname(prefix), _MULTIARCH))
    for release in releases:
        paths = (os.path.join(directory, name) for directory in directories for name in release.library_names)
        if path := next(filter(os.path.isfile, paths), None):
            yield release.major, path


def _libraries_loaded_by(prefix: str, releases: list[Release]) -> Iterator[tuple[int, str]]:
    """Ask the dynamic loader, as ldd does."""
    clang = os.path.join(prefix, "bin", "clang")
    if not any(release.major == locations.major_of(clang) for release in releases):
        return
    listing = run_command([clang, "--version"], environment=os.environ | {"LD_TRACE_LOADED_OBJECTS": "1"}).output
    for name, path in re.findall(r"(?m)^\s*(\S+) => (.+) \(0x\w+\)$", os.fsdecode(listing)):
        yield from ((release.major, os.path.abspath(path)) for release in releases if name in release.library_names)
