"""`cargo rabbet`: cargo itself, with our wrapper around rustc.

A wrapper is no part of cargo's fingerprints. So both commands share a target directory, and every library is the one
that plain cargo would have built.
"""

import os
import re
import tomllib
from collections.abc import Sequence
from typing import NoReturn

from rabbet.adapters.cargo.freshness import settings_for_profile
from rabbet.adapters.cargo.shim import built_shim
from rabbet.adapters.profiles import wants_profile
from rabbet.system.errors import HandOver, RabbetError, warn
from rabbet.tasks.cache.sharing import SharedPlace
from rabbet.toolchain.rust import ask_rustc
from rabbet.toolchain.spawning import Started, become, original_environment

_WITHOUT_LTO = 'rabbet: note: this profile has no LTO, so rustc does all the work; set `lto = "fat"` in it'


def run_cargo(arguments: Sequence[str], own_path: str) -> NoReturn:
    cargo, environment = os.environ.get("CARGO") or "cargo", original_environment()
    if arguments[0].startswith("+"):
        become(["cargo", arguments[0], "rabbet", *arguments[1:]], environment=environment)  # Only rustup knows these.
    SharedPlace.from_environment()  # A mistake in it is told now, and not after all libraries have been built.
    try:
        configured = _configured_tools(cargo, arguments)
        settings = _settings(configured, arguments, own_path)
    except RabbetError as reason:
        settings = {}
        if str(reason):
            warn(f"{reason}; running plain cargo")
    if settings and wants_profile():
        settings |= settings_for_profile(configured.get("rustc-workspace-wrapper", ""))
    environment |= {os.fsencode(name): os.fsencode(value) for name, value in settings.items()}
    become([cargo, *arguments], environment=environment)


def _settings(configured: dict[str, str], arguments: Sequence[str], own_path: str) -> dict[str, str]:
    wrapper = os.environ.get("RUSTC_WRAPPER", configured.get("rustc-wrapper", ""))
    if "RABBET_CARGO" in os.environ and os.path.basename(os.path.dirname(wrapper)).startswith("cargo-"):
        return {}  # An outer `cargo rabbet` has seen to it all.
    ask_rustc(os.environ.get("RUSTC") or configured.get("rustc", "rustc"))
    displaced = os.environ.get("RUSTC_WRAPPER")
    return {
        # Build scripts compile their C through a wrapper too, if it is called `sccache`.
        "RUSTC_WRAPPER": built_shim(os.path.basename(wrapper) or "rustc-wrapper"),
        "RABBET_CARGO": own_path,
        "RABBET_CARGO_COMMAND": f"{os.getpid()}-{os.urandom(4).hex()}",
        "RABBET_CARGO_WRAPPER": _from_anywhere(wrapper, os.getcwd()),
        "RABBET_CARGO_DISPLACED": "" if displaced is None else f"RUSTC_WRAPPER={displaced}",
        "RABBET_CARGO_HINT": _WITHOUT_LTO if os.isatty(2) and not {"-q", "--quiet"} & set(arguments) else "",
    }


def _configured_tools(cargo: str, arguments: Sequence[str]) -> dict[str, str]:
    """`build.rustc` and its two wrappers. Only cargo knows all the places that they may come from."""
    given = [word for value in _values_of("--config", arguments) for word in ("--config", _as_found_here(value))]
    directory = os.getcwd()
    if "install" in arguments[:1]:
        home = os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")
        directory = next(filter(os.path.isdir, [*_values_of("--path", arguments), home]), directory)
    query = [cargo, "-Zunstable-options", "-C", directory, *given, "config", "get", "--show-origin"]
    with Started(query, os.environ | {"RUSTC_BOOTSTRAP": "1"}) as asked:
        status, listing, messages = asked.finish()
    if status:
        # Of a fault in the configuration, cargo is about to tell the user itself.
        is_unable = re.search(rb"no such command|unexpected argument|unstable", messages)
        raise HandOver("cargo cannot show its configuration" if is_unable else "")
    tools = {}
    for name, spelled, origin in re.findall(
        r"(?m)^build\.(rustc(?:[\w-]*-wrapper)?) = (.*?) # (.*)", os.fsdecode(listing)
    ):
        # A path in `ROOT/.cargo/config.toml` starts from ROOT.
        root = os.path.dirname(os.path.dirname(origin)) if os.path.isabs(origin) else os.getcwd()
        tools[name] = _from_anywhere(tomllib.loads(f"path = {spelled}")["path"], root)
    for name in {"rustc", "rustc-wrapper", "rustc-workspace-wrapper"} - tools.keys():
        if value := os.environ.get(f"CARGO_BUILD_{name.upper().replace('-', '_')}"):
            tools[name] = value
    return tools


def _values_of(option: str, arguments: Sequence[str]) -> list[str]:
    """What follows `--` is not for cargo."""
    values, remaining = [], iter(arguments)
    while (argument := next(remaining, "--")) != "--":
        name, equals, value = argument.partition("=")
        if name == option:
            values.append(value if equals else next(remaining, ""))
    return values


def _as_found_here(setting: str) -> str:
    return os.path.abspath(setting) if os.path.isfile(setting) else setting


def _from_anywhere(program: str, root: str) -> str:
    """cargo starts rustc in other directories. A bare name is looked up in PATH."""
    return os.path.join(root, program) if os.sep in program else program
