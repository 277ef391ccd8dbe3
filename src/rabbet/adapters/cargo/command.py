"""`cargo rabbet`: cargo itself, with our wrapper around rustc.

A wrapper is no part of cargo's fingerprints. So both commands share a target directory, and every library is the one
that plain cargo would have built.
"""

import os
import re
import tomllib
from collections.abc import Sequence
from typing import NoReturn

from rabbet.adapters.cargo.shim import NAME, built_shim
from rabbet.system.errors import HandOver, RabbetError, warn
from rabbet.toolchain.rust import ask_rustc
from rabbet.toolchain.spawning import Started, become, original_environment

RABBET, USERS_WRAPPER, HINT = "RABBET_CARGO", "RABBET_CARGO_WRAPPER", "RABBET_CARGO_HINT"
"""What `shim.c` reads from the environment."""

_WITHOUT_LTO = 'rabbet: note: this profile has no LTO, so rustc has done all the work; set `lto = "fat"` in it'


def run_cargo(arguments: Sequence[str], own_path: str) -> NoReturn:
    cargo, environment = os.environ.get("CARGO") or "cargo", original_environment()
    try:
        settings = _settings(cargo, arguments, own_path)
        environment |= {os.fsencode(name): os.fsencode(value) for name, value in settings.items()}
    except RabbetError as reason:
        if str(reason):
            warn(f"{reason}; running plain cargo")
    become([cargo, *arguments], environment=environment)


def _settings(cargo: str, arguments: Sequence[str], own_path: str) -> dict[str, str]:
    configured = _configured_tools(cargo, arguments)
    wrapper = os.environ.get("RUSTC_WRAPPER", configured.get("rustc-wrapper", ""))
    if os.path.basename(wrapper) == NAME and RABBET in os.environ:
        return {}  # An outer `cargo rabbet` has seen to it all.
    ask_rustc(os.environ.get("RUSTC") or configured.get("rustc", "rustc"))
    settings = {"RUSTC_WRAPPER": built_shim(), RABBET: own_path, USERS_WRAPPER: _from_anywhere(wrapper, os.getcwd())}
    return settings | ({HINT: _WITHOUT_LTO} if os.isatty(2) else {})


def _configured_tools(cargo: str, arguments: Sequence[str]) -> dict[str, str]:
    """`build.rustc` and `build.rustc-wrapper`. Only cargo knows all the places that they may come from."""
    given = [word for value in _values_of("--config", arguments) for word in ("--config", _as_found_here(value))]
    directory = os.getcwd()
    if "install" in arguments[:1]:
        home = os.environ.get("CARGO_HOME") or os.path.expanduser("~/.cargo")
        directory = next(filter(os.path.isdir, [*_values_of("--path", arguments), home]), directory)
    query = [cargo, "-Zunstable-options", "-C", directory, *given, "config", "get", "--show-origin"]
    with Started(query, os.environ | {"RUSTC_BOOTSTRAP": "1"}) as asked:
        status, listing, _ = asked.finish()
    if status:
        raise HandOver("cargo cannot show its configuration")
    tools = {}
    for name, spelled, origin in re.findall(r"(?m)^build\.(rustc|rustc-wrapper) = (.*?) # (.*)", os.fsdecode(listing)):
        # A path in `ROOT/.cargo/config.toml` starts from ROOT.
        root = os.path.dirname(os.path.dirname(origin)) if os.path.isabs(origin) else os.getcwd()
        tools[name] = _from_anywhere(tomllib.loads(f"path = {spelled}")["path"], root)
    for name in {"rustc", "rustc-wrapper"} - tools.keys():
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
