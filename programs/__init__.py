"""SQLite, Lua and GoogleTest as whole-program IR. Their sources come from Debian, and are never committed."""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import filelock

from rabbet.toolchain.discovery import find_toolchain

HOME = Path(__file__).resolve().parent.parent / "build" / "programs"
LUA_WORKLOAD = Path(__file__).with_name("workload.lua")
CASADI = "casadi==3.8.2"
ARM64 = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Dir::State::status": "/dev/null"}
"""For `private_apt`."""
_UNOPTIMIZED = ("-Xclang", "-disable-llvm-passes")


class Files(NamedTuple):
    """A program's sources, and the flags that they need."""

    paths: list[Path]
    flags: list[str]


def tool(name: str) -> list[str]:
    """The command for one of LLVM's tools."""
    return find_toolchain().command(name)


def run(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def sqlite(*, debug: bool = False, optimized: bool = True) -> Path:
    """The amalgamation and its `speedtest1`."""
    return _whole_program("sqlite", sqlite_files, debug, optimized)


def sqlite_shell() -> Path:
    return _whole_program("sqlite-shell", sqlite_shell_files, debug=False, optimized=True)


def lua(*, debug: bool = False, optimized: bool = True) -> Path:
    return _whole_program("lua", lua_files, debug, optimized)


def googletest(*, debug: bool = False, optimized: bool = True) -> Path:
    """The library and its first eight samples."""
    return _whole_program("googletest", googletest_files, debug, optimized)


def rollout(statements: int) -> Path:
    """C that CasADi has written, with one function of about this many statements. CasADi comes from PyPI."""
    packages = once("casadi", lambda out: run(sys.executable, "-m", "pip", "install", "--target", out, CASADI))
    script = Path(__file__).with_name("casadi_rollout.py")
    command = ["env", f"PYTHONPATH={packages}", sys.executable, str(script), str(statements)]
    return once(f"rollout-{statements}.c", partial(run, *command))


def sqlite_files(suite: str = "") -> Files:
    sources = sqlite_sources(suite)
    return Files([sources / "sqlite3.c", sources / "test" / "speedtest1.c"], [f"-I{sources}"])


def sqlite_shell_files() -> Files:
    sources = sqlite_sources()
    if not (sources / "shell.c").exists():
        run("make", "shell.c", cwd=sources)
    return Files([sources / "sqlite3.c", sources / "shell.c"], [f"-I{sources}"])


def lua_files(suite: str = "") -> Files:
    sources = lua_sources(suite) / "src"
    # Left to itself, it seeds its hashes and its sorting from the clock, and instruction counts vary by a percent.
    flags = ["-DLUA_USE_POSIX", "-Dluai_makeseed(L)=0", "-Dl_randomizePivot()=0"]
    return Files(sorted(file for file in sources.glob("*.c") if file.name != "luac.c"), flags)


def googletest_files() -> Files:
    root = googletest_sources() / "googletest"
    paths = [root / "src/gtest-all.cc", root / "src/gtest_main.cc", *sorted(root.glob("samples/sample[1-8][._]*cc"))]
    return Files(paths, [f"-I{root}", f"-I{root}/include"])


def lua_sources(suite: str = "") -> Path:
    return once(f"lua-sources{suite and '-'}{suite}", partial(unpack, "lua5.4", suite=suite))


def googletest_sources() -> Path:
    return once("googletest-sources", partial(unpack, "googletest"))


def sqlite_sources(suite: str = "") -> Path:
    def configure(out: Path) -> None:
        unpack("sqlite3", out, suite)
        run("./configure", cwd=out)
        run("make", "sqlite3.c", cwd=out)

    return once(f"sqlite-sources{suite and '-'}{suite}", configure)


def compile_edited_sqlite(amalgamation: Path, out: Path) -> None:
    """Unoptimized, and with debug info, which names the file: an edited copy must not differ by where it lies."""
    (original, *others), flags = sqlite_files()
    in_place = f"-ffile-prefix-map={amalgamation.parent}={original.parent}"
    _compile_and_join([amalgamation, *others], [*flags, "-g", *_UNOPTIMIZED, in_place], out)


def sqlite_times_ten() -> Path:
    """Unoptimized SQLite, and nine more copies of it that export their symbols under other names."""

    def multiply(out: Path) -> None:
        original = sqlite(optimized=False)
        exported = set(run(*tool("llvm-nm"), "--defined-only", "--extern-only", "-j", original).split())
        pieces = re.split(r"(?<=@)([\w.]+)", run(*tool("llvm-dis"), original, "-o", "-"))
        with tempfile.TemporaryDirectory() as scratch:
            copies = [Path(scratch, f"{number}.ll") for number in range(1, 10)]
            for copy in copies:
                copy.write_text("".join(f"{piece}_{copy.stem}" if piece in exported else piece for piece in pieces))
            run(*tool("llvm-link"), original, *copies, "-o", out)

    return once("sqlite-x10-unoptimized.bc", multiply)


def reference(kind: str, module: Path) -> Path:
    """For twins: `flag` or `always`."""
    output = module.with_suffix(f".{kind}.bc")
    run(sys.executable, "-m", "programs.twin_references", kind, module, output, cwd=Path(__file__).parent.parent)
    return output


def lua_with_edits(edits: Sequence[tuple[str, str, str]], into: Path, more_flags: Sequence[str] = ()) -> Path:
    """Unoptimized. Each edit is a file's name, a text that it has, and what replaces its first occurrence."""
    paths, flags = lua_files()
    for name, old, new in edits:
        at = [path.name for path in paths].index(name)
        text = paths[at].read_text()
        assert old in text, old
        paths[at] = into / name
        paths[at].write_text(text.replace(old, new, 1))
    _compile_and_join(paths, [*flags, *more_flags, f"-I{lua_sources() / 'src'}", *_UNOPTIMIZED], into / "edited.bc")
    return into / "edited.bc"


def of_next_debian(name: str) -> Path:
    """The later release of `lua` or `sqlite` that Debian 13 has, unoptimized."""
    files = partial({"lua": lua_files, "sqlite": sqlite_files}[name], "trixie")
    return _whole_program(f"{name}-trixie", files, debug=False, optimized=False)


def lua_with_control_points() -> Path:
    """At the four instructions that loop or call, as a tracing JIT would have them."""

    def files() -> Files:
        paths, flags = lua_files()
        (interpreter,) = (path for path in paths if path.name == "lvm.c")
        pattern = r"vmcase\(OP_(JMP|FORLOOP|TFORLOOP|CALL)\) \{"
        marked = re.sub(pattern, r"\g<0> rabbet_control_point();", interpreter.read_text())
        (copy := HOME / "lvm.c").write_text(f"void rabbet_control_point(void) __attribute__((nothrow));\n{marked}")
        return Files([copy if path == interpreter else path for path in paths], [*flags, f"-I{interpreter.parent}"])

    return _whole_program("lua-marked", files, debug=False, optimized=True)


def _whole_program(name: str, find_files: Callable[[], Files], debug: bool, optimized: bool) -> Path:
    def make(out: Path) -> None:
        paths, flags = find_files()
        _compile_and_join(paths, [*flags, *["-g"] * debug, *_UNOPTIMIZED * (not optimized)], out)

    return once(f"{name}{'-g' * debug}{'-unoptimized' * (not optimized)}.bc", make)


def _compile_and_join(files: Sequence[Path], flags: Sequence[str], out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as threads:
        modules = [Path(scratch, f"{file.stem}.bc") for file in files]
        command = [*tool("clang"), "-O2", "-fPIE", "-c", "-emit-llvm", *flags]
        list(threads.map(lambda file, module: run(*command, file, "-o", module, cwd=HOME), files, modules))
        run(*tool("llvm-link"), *modules, "-o", out)


def once(name: str, make: Callable[[Path], object]) -> Path:
    path, done = HOME / name, HOME / f"{name}.done"
    HOME.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(HOME / f"{name}.lock"):
        if not done.exists():
            shutil.rmtree(path, ignore_errors=True)
            make(path)
            done.touch()
    return path


def unpack(package: str, into: Path, suite: str = "", only: Sequence[str] = ()) -> str:
    """Unpacks the upstream archive of a Debian source package, or what matches `only`. Returns its name."""
    with apt_for_sources(suite) as (apt, scratch):
        run(*apt, "source", "--download-only", "--tar-only", package, cwd=scratch)
        into.mkdir()
        archive = next(scratch.glob("*.orig.tar.*z"))
        run("tar", "-xf", archive, "-C", into, "--strip-components=1", "--wildcards", *only)
        return archive.name


def apt_for_sources(suite: str = "") -> AbstractContextManager[tuple[list[str], Path]]:
    """Of this machine's release of Debian, unless another is named."""

    def rewrite(listing: str) -> str:
        listing = re.sub(r"(?m)^(Types: |)deb(?: deb-src)?(?=\s)", r"\1deb-src", listing)
        return listing.replace(platform.freedesktop_os_release()["VERSION_CODENAME"], suite) if suite else listing

    return private_apt(rewrite, {})


@contextmanager
def private_apt(rewrite: Callable[[str], str], more: Mapping[str, str]) -> Iterator[tuple[list[str], Path]]:
    """An `apt-get` with rewritten lists of sources, and a directory to download into. apt's own set-up is untouched."""
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        for folder in ("parts", "lists/partial", "cache/archives/partial"):
            (scratch / folder).mkdir(parents=True)
        for listing in [Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("*")]:
            if listing.is_file() and re.search("debian|ubuntu", text := listing.read_text()):
                (scratch / "parts" / listing.name).write_text(rewrite(text))
        settings = {
            "Dir::Etc::sourcelist": "/dev/null",
            "Dir::Etc::sourceparts": scratch / "parts",
            "Dir::State::lists": scratch / "lists",
            "Dir::Cache": scratch / "cache",
            **more,
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        run(*apt, "update")
        yield apt, scratch
