"""`cargo rabbet tune`: `rabbet tune --build`, with `cargo rabbet build` for the command."""

import json
import os
import shlex
import tempfile
from collections.abc import Sequence
from functools import partial

from rabbet.layout.own_build import OwnBuild, tune_build
from rabbet.layout.training import Training
from rabbet.layout.tuning import TuneResult
from rabbet.system.errors import UsageError
from rabbet.system.files import read_file
from rabbet.toolchain.discovery import Origin, find_toolchain
from rabbet.toolchain.rust import ask_rustc

_ADVICE = (
    'cargo\'s profile must have `lto = "fat"` and an opt-level above 0, and the target must be a program or a cdylib'
)


def tune_with_cargo(arguments: Sequence[str], training: Training, own_path: str) -> TuneResult:
    """The profile is `release`, unless the arguments choose one."""
    if any(word.startswith("--message-format") for word in arguments):
        raise UsageError("tune reads cargo's messages itself, so leave out --message-format")
    has_profile = any(word in ("-r", "--release") or word.startswith("--profile") for word in arguments)
    chosen = [*arguments, *([] if has_profile else ["--release"]), "--message-format=json-render-diagnostics"]
    toolchain = find_toolchain([Origin(ask_rustc(os.environ.get("RUSTC") or "rustc").toolchain.major, "Rust")])
    with tempfile.NamedTemporaryFile(prefix="rabbet-") as messages:
        command = f"{shlex.join([own_path, 'build', *chosen])} > {shlex.quote(messages.name)}"
        return tune_build(OwnBuild(command, _ADVICE, partial(_artifacts, messages.name)), training, toolchain)


def _artifacts(messages: str) -> list[str]:
    """A procedural macro may print among cargo's messages."""
    lines = (line for line in read_file(messages).splitlines() if line.startswith(b'{"reason":"compiler-artifact"'))
    built = (each for each in map(json.loads, lines) if {"bin", "cdylib"} & set(each["target"]["crate_types"]))
    return [path for each in built for path in each["filenames"]]
