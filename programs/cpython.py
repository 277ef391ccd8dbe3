"""CPython's objects, and the command line of its last link. The sources come from Debian."""

import shlex
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

from programs import once, run, tool, unpack

FLAGS = ("-g", "-O3")


class CPython:
    """A tree in which `make python` has run, with `-flto=full` or `-flto=thin`."""

    def __init__(self, lto: str) -> None:
        self.lto = f"-flto={lto}"
        self._optimizing = f"OPT=-DNDEBUG -fwrapv {' '.join(FLAGS)} {self.lto}"
        self.sources = once("cpython-sources", partial(unpack, "python3.11"))
        self.tree = once(f"cpython-{lto}", self._build)

    def copy_objects(self, into: Path) -> list[str]:
        """The arguments of the link, which now name copies."""
        words = self._command_for("python")
        objects = [word for word in words if word.endswith(".o")]
        for name in objects:
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(self.tree / name, into / name)
        libraries = [word for word in words if word.startswith("-l")]
        return [*FLAGS, self.lto, "-fuse-ld=lld", "-rdynamic", *(str(into / name) for name in objects), *libraries]

    def compile(self, name: str, text: str, into: Path) -> None:
        """Replace the copy of the object of `name`, such as `Objects/abstract.c`, by that of an edited text."""
        target = Path(name).with_suffix(".o")
        original, edited = self.sources / name, into / name
        edited.write_text(text)
        words = self._command_for(str(target))
        flags = [word for word in words[1 : words.index("-o")] if word != str(original)]
        as_if_in_place = ["-Xclang", "-remap-file", "-Xclang", f"{original};{edited}"]
        run(*tool("clang"), *flags, *as_if_in_place, original, "-o", into / target, cwd=self.tree)

    def _command_for(self, target: str) -> list[str]:
        source = self.sources / Path(target).with_suffix(".c")
        newer = source if source.exists() else "Programs/python.o"
        commands = run("make", "-n", "-W", newer, target, self._optimizing, cwd=self.tree).splitlines()
        return shlex.split(next(line for line in commands if f"-o {target} " in line))

    def _build(self, tree: Path) -> None:
        tree.mkdir()
        run(self.sources / "configure", f"CC={shlex.join(tool('clang'))}", "MODULE_BUILDTYPE=shared", cwd=tree)
        # The build runs two interpreters of its own, which need not be quick.
        quick_link = f"LDFLAGS={self.lto} -fuse-ld=lld -Wl,--lto-O0,--lto-CGO0,--strip-debug"
        archiver = f"AR={tool('llvm-ar')[0]}"
        run("make", "-j2", "python", self._optimizing, quick_link, archiver, cwd=tree)


class WholeCPython:
    """A tree with all extension modules. Any interpreter that is linked into it can run them, and the tests."""

    PGO_TASK = ("-m", "test", "--pgo")

    def __init__(self) -> None:
        self.sources = once("cpython-sources", partial(unpack, "python3.11"))
        self.tree = once("cpython-whole", self._build)

    def link_arguments(self, name: str, flags: Sequence[str]) -> list[str]:
        """Like `compile_into`, once for each name."""
        return self._link_of(once(f"cpython-{name}-objects", partial(self.compile_into, flags=flags)))

    def compile_into(self, directory: Path, flags: Sequence[str]) -> list[str]:
        """The interpreter's objects, at `-O3` and with these flags. Returns the arguments of their link."""

        def compile_(output: Path) -> None:
            line = next(
                each for each in self._commands if f"-o {output.relative_to(directory)}" in each and " -c " in each
            )
            output.parent.mkdir(parents=True, exist_ok=True)
            run("sh", "-c", f"{line} {shlex.join(['-O3', '-w', *flags, '-o', str(output)])}", cwd=self.tree)

        link = self._link_of(directory)
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(compile_, (Path(word) for word in link if word.endswith(".o"))))
        return link

    @cached_property
    def _commands(self) -> list[str]:
        listing = run("make", "-n", "-W", self.sources / "Include/Python.h", "python", cwd=self.tree)
        return listing.replace("\\\n", " ").splitlines()

    def _link_of(self, directory: Path) -> list[str]:
        words = shlex.split(next(line for line in self._commands if "-o python " in line))
        objects = (str(directory / word) for word in words if word.endswith(".o"))
        return ["-O3", "-rdynamic", *objects, *(word for word in words if word.startswith("-l"))]

    def _build(self, tree: Path) -> None:
        tree.mkdir()
        run(self.sources / "configure", f"CC={shlex.join(tool('clang'))}", "OPT=-DNDEBUG -fwrapv -O2", cwd=tree)
        run("make", "-j2", cwd=tree)
