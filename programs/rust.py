"""ripgrep, fd and bat, from Debian's sources and Debian's crates. bat needs `libgit2-dev` and `libonig-dev`."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from programs import ARM64, apt_for_sources, once, private_apt, run
from rabbet.toolchain.downloading import download_packages
from rabbet.toolchain.version import OLDEST, RELEASES

RUST = RELEASES[OLDEST].tuned_rust
_REGISTRY = "usr/share/cargo/registry"


class RustProgram(NamedTuple):
    package: str
    binary: str
    library: str
    """A crate that upstream keeps in the workspace, or that stands in for one. Empty if the package has its own."""

    def check_out(self, into: Path) -> Path:
        """A workspace that builds offline. Its release profile is cargo's default."""
        fetched = once(self.package, self._fetch)
        shutil.copytree(fetched / "source", into, symlinks=True)
        (into / "Cargo.lock").unlink(missing_ok=True)
        manifest = re.sub(r"(?m)^\[profile\..*\]\n(?:[^\[\n].*\n|\n)*", "", (into / "Cargo.toml").read_text())
        # Debian has taken this feature out of ripgrep's crates.
        manifest = re.sub(r"(?m)^simd-accel = .*\n", "", manifest) + "\n[workspace]\n"
        # Nor does it keep the versions that tests ask for.
        manifest = re.sub(r"(dev-dependencies\.[\w-]+\]\nversion = ).*", r'\1"*"', manifest)
        if self.library:
            shutil.copytree(next((fetched / _REGISTRY).glob(f"{self.library}-[0-9]*")), into / self.library)
            manifest += f'[patch.crates-io]\n{self.library} = {{ path = "{self.library}" }}\n'
        (into / "Cargo.toml").write_text(manifest)
        (into / ".cargo").mkdir(exist_ok=True)
        sources = f'[source]\ncrates-io.replace-with = "debian"\ndebian.directory = "{fetched / _REGISTRY}"\n'
        (into / ".cargo" / "config.toml").write_text(sources)
        return into

    def _fetch(self, out: Path) -> None:
        out.mkdir()
        with apt_for_sources() as (apt, scratch):
            run(*apt, "source", "--download-only", self.package, cwd=scratch)
            run("dpkg-source", "--extract", next(scratch.glob("*.dsc")), out / "source")
            needs = re.findall(r"(?m)^Build-Depends:.*", next(scratch.glob("*.dsc")).read_text())[0]
            wanted = re.findall(r"librust-[\w.+-]+-dev", needs)
            for_tests = re.findall(r"dev-dependencies\.([\w-]+)\]", (out / "source/Cargo.toml").read_text())
            wanted += [f"librust-{name.replace('_', '-')}-dev" for name in for_tests]
            plan = run("apt-get", "-oDir::State::status=/dev/null", "--simulate", "satisfy", ", ".join(wanted))
            run("apt-get", "-qq", "download", *re.findall(r"(?m)^Inst (librust-\S+)", plan), cwd=scratch)
            for crate in scratch.glob("*.deb"):
                run("dpkg-deb", "--extract", crate, out)


def toolchain() -> Path:
    """The prefix of a Rust with our LLVM, from conda-forge."""
    return once("rust", lambda out: download_packages(str(out), f"{out}-downloads", [f"rust=={RUST}"]))


def cross_compiler() -> dict[str, str]:
    """The environment for Debian's rustc, which has our LLVM, and a standard library for AArch64 too."""

    def unpack(out: Path) -> None:
        out.mkdir()
        ours = ["rustc-web", "libstd-rust-web-dev", f"libstd-rust-web-{RUST.rpartition('.')[0]}"]
        for settings, packages in (({}, ours), (ARM64, ["libstd-rust-web-dev"])):
            with private_apt(lambda listing: listing, settings) as (apt, scratch):
                run(*apt, "download", *packages, cwd=scratch)
                for package in scratch.glob("*.deb"):
                    run("dpkg-deb", "--extract", package, out)

    prefix = once("rust-cross", unpack) / "usr"
    return {
        "RUSTC": f"{prefix}/bin/rustc",
        "LD_LIBRARY_PATH": str(next(prefix.glob("lib/*/librustc_driver*")).parent),
        "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER": "aarch64-linux-gnu-gcc",
    }


RUST_PROGRAMS = {
    "ripgrep": RustProgram("rust-ripgrep", "rg", "ignore"),
    "fd": RustProgram("rust-fd-find", "fd", "ignore"),
    "bat": RustProgram("rust-bat", "bat", ""),
}
