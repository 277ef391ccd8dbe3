"""rustc's command line: whether its LTO is ours to do, and the line that leaves it to us. Plain data."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rabbet import arch
from rabbet.system.errors import HandOver

# Each of these ends up in the bitcode or on the linker's line, or is read below. Any other leaves LTO to rustc.
_KNOWN_OPTIONS = """
    code-model codegen-units collapse-macro-debuginfo control-flow-guard debug-assertions debuginfo
    default-linker-libraries dwarf-version embed-bitcode extra-filename force-frame-pointers force-unwind-tables
    incremental jump-tables link-arg link-args link-self-contained linker linker-features linker-flavor lto metadata
    no-redzone opt-level overflow-checks panic relocation-model relro-level rpath split-debuginfo strip
    symbol-mangling-version target-cpu target-feature
"""
_KNOWN_UNSTABLE_OPTIONS = """
    allow-features binary-dep-depinfo crate-attr fmt-debug force-unstable-if-unmarked inline-mir location-detail
    macro-backtrace mir-opt-level next-solver share-generics threads time-passes unstable-options
"""
_NAMES = {"-C": "--codegen", "-W": "--warn", "-A": "--allow", "-D": "--deny", "-F": "--forbid"}
_SHORTHANDS = {"-O": "opt-level=3", "-g": "debuginfo=2"}
_WITHOUT_VALUE = {"--test", "--verbose", "--version", "--help", "-v", "-V", "-h", "-vV"}
_OFF = ("n", "no", "off", "false")


class Option(NamedTuple):
    """One option or input, and the arguments that spell it."""

    name: str
    value: str
    words: Sequence[str]


class RustcLine:
    """The arguments of one call of rustc."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self._options = _parsed(arguments)
        self.codegen = dict(map(_as_setting, self.values("--codegen")))
        """The last value of each `-C` option."""
        self.level = self.codegen.get("opt-level", "0")
        self.name = "".join(self.values("--crate-name")[-1:])
        self.kinds = {"bin"} if self.values("--test") else _listed(self.values("--crate-type"))

    def values(self, name: str) -> list[str]:
        return [option.value for option in self._options if option.name == name]

    @property
    def does_lto(self) -> bool:
        links = "link" in {kind.partition("=")[0] for kind in _listed(self.values("--emit"))}
        is_final = not self.kinds <= {"lib", "rlib"}
        return links and is_final and self.codegen.get("lto", "no") not in _OFF and not self.values("--print")

    @property
    def drops_debug_info(self) -> bool:
        return self.codegen.get("strip", "none") != "none" and self.kinds != {"staticlib"}

    @property
    def has_known_order(self) -> bool:
        """Of the modules in LTO. Otherwise it goes by their sizes and by hashes."""
        is_one_unit = self.codegen.get("codegen-units") == "1" and "incremental" not in self.codegen
        return is_one_unit and self.codegen["lto"] != "thin"

    @property
    def is_pic(self) -> bool:
        return self.codegen.get("relocation-model", "pic") != "static"

    @property
    def target_options(self) -> list[str]:
        """Those that choose the processor."""
        chosen = (o for o in self._options if o.name == "--target" or _is_setting(o, "target-cpu", "target-feature"))
        return [word for option in chosen for word in option.words]

    def check(self, host: str) -> None:
        """Raises HandOver for whatever we could not do exactly as rustc does."""
        if unknown := self.codegen.keys() - _KNOWN_OPTIONS.split():
            raise HandOver(f"-C {min(unknown)} is not known to work in parts")
        if unknown := dict(map(_as_setting, self.values("-Z"))).keys() - _KNOWN_UNSTABLE_OPTIONS.split():
            raise HandOver(f"-Z {min(unknown)} is not known to work in parts")
        known = [f"{each.name}-unknown-linux-gnu" for each in arch.supported()]
        if (target := [host, *self.values("--target")][-1]) not in known:
            raise HandOver(f"it is for {target}, and not for {' or '.join(known)}")
        if self.kinds not in ({"bin"}, {"cdylib"}, {"staticlib"}):
            raise HandOver(f"its crate type is {' and '.join(sorted(self.kinds))}")
        if others := _listed(self.values("--emit")) - {"link", "dep-info", "metadata"}:
            raise HandOver(f"--emit={min(others)} needs the whole program in one module")
        if self.level == "0":
            raise HandOver("its opt-level is 0")
        has_debug_info = self.codegen.get("debuginfo", "0") not in ("0", "none")
        if has_debug_info and self.codegen.get("split-debuginfo", "off") != "off":
            raise HandOver("only rustc can write split debug info")
        if self.codegen.get("relocation-model", "pic") not in ("pic", "pie", "static"):
            raise HandOver(f"its relocation model is {self.codegen['relocation-model']}")
        if self.codegen.get("embed-bitcode", "yes") in _OFF or not self.values("--out-dir") or self.values("-o"):
            raise HandOver("cargo does not call rustc like this")

    def without_lto(self, linker: str) -> list[str]:
        """The crate stays one module of unoptimized bitcode, which goes to this linker."""
        replaced = ("lto", "codegen-units", "linker")
        kept = [word for option in self._options if not _is_setting(option, *replaced) for word in option.words]
        return [*kept, "-Clinker-plugin-lto", "-Cno-prepopulate-passes", "-Ccodegen-units=1", f"-Clinker={linker}"]


def _parsed(arguments: Sequence[str]) -> list[Option]:
    options, remaining = [], iter(arguments)
    for word in remaining:
        if word in _SHORTHANDS:
            options.append(Option("--codegen", _SHORTHANDS[word], [word]))
        elif word in _WITHOUT_VALUE or word == "-" or not word.startswith("-"):
            options.append(Option(word if word in _WITHOUT_VALUE else "", word, [word]))
        else:
            name, has_value, value = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
            following = [] if has_value else list(itertools.islice(remaining, 1))
            options.append(Option(_NAMES.get(name, name), value + "".join(following), [word, *following]))
    return options


def _as_setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.replace("_", "-"), value


def _is_setting(option: Option, *names: str) -> bool:
    return option.name == "--codegen" and _as_setting(option.value)[0] in names


def _listed(values: Sequence[str]) -> set[str]:
    return {item for value in values for item in value.split(",")}
