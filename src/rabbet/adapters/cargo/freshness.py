"""Making cargo link anew when a profile, or a step of `tune`, is not the one that a program was linked for.

A wrapper for the workspace's crates gives them other file names, so the plain programs stay beside these. And rustc's
list of what a crate depends on may name variables, which cargo then watches.
"""

import hashlib
import os

from rabbet.adapters.cargo.rustc_line import RustcLine
from rabbet.system.errors import RabbetError
from rabbet.system.files import read_file

_WATCHED, _WRAPPER = "RABBET_CARGO_PROFILE", "RUSTC_WORKSPACE_WRAPPER"
_WITHOUT_LTO = 'rabbet: warning: RABBET_USE_PROFILE is not applied without LTO; set `lto = "fat"` in cargo\'s profile'


def settings_for_profile(configured_wrapper: str) -> dict[str, str]:
    from rabbet.layout.link_requests import USE_PROFILE, LinkRequest

    request = LinkRequest.from_environment()  # A mistake in it is told now, and not after all libraries are built.
    state = os.fsencode(request.path) if request.is_within_tune else read_file(request.path)
    settings = {_WATCHED: hashlib.sha256(state).hexdigest(), USE_PROFILE: os.path.abspath(request.path)}
    if not request.is_within_tune:
        settings["RABBET_CARGO_HINT"] = _WITHOUT_LTO
    # Its path goes into the names of symbols, and so must be the same everywhere.
    return settings if os.environ.get(_WRAPPER) or configured_wrapper else settings | {_WRAPPER: "/usr/bin/env"}


def watch_profile(line: RustcLine) -> None:
    """After rustc has succeeded."""
    listing = os.path.join(*line.values("--out-dir")[-1:], f"{line.name}{line.codegen.get('extra-filename', '')}.d")
    try:
        with open(listing, "a") as file:
            file.write(f"# env-dep:{_WATCHED}={os.environ.get(_WATCHED, '')}\n")
    except OSError as error:
        raise RabbetError(f"cannot tell cargo of the profile in '{listing}': {error.strerror}") from None
