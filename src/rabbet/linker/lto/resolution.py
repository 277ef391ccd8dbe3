"""Asking lld which files a link is made of. It alone decides; we only read its trace, and repeat it as a list."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import cache
from typing import NamedTuple

from rabbet.linker.lto.options import Effect, LldOptions
from rabbet.llvm.hacks import bitstream
from rabbet.system import archives, elf
from rabbet.system.arguments import response_file
from rabbet.system.errors import HandOver
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import Toolchain, ToolRun, as_operand

# Stop once the bitcode is joined. No module has this name, so none with a ThinLTO summary is compiled.
_ONLY_JOIN = ("--lto-emit-llvm", "--lto-O0", "--thinlto-single-module=\n", "--no-color-diagnostics")
_TELL_ALL = ("--trace", "--verbose", "--save-temps=resolution")
_OF_OUR_OWN_OPTIONS = r"(?m)^warning: \[ThinLTO\] No module compiled\n?"
_FAT_SECTION = ".llvm.lto"
_STRUCTORS = rb"\.(init_array|fini_array|ctors|dtors)"


class Loaded(NamedTuple):
    """An object that takes part in the link."""

    path: str
    member: str | None
    content: bytes

    @property
    def is_bitcode(self) -> bool:
        return bitstream.is_bitcode(self.content)


class Resolution:
    """Raises HandOver if the link fails, or is of a kind that a list of files cannot repeat."""

    def __init__(self, toolchain: Toolchain, options: LldOptions, scratch: str) -> None:
        self._toolchain, self.options, self.scratch = toolchain, options, scratch
        self._file_numbers = itertools.count(len(os.listdir(scratch)))  # An earlier attempt may have left some.
        self._members = cache(archives.read_members)
        self._stand_ins: dict[str, str] = {}
        self._takes_fat_bitcode = options.is_on("fat-lto-objects")
        try:
            trace, self.opened = self._trace()
            self._archives = [path for path in self.opened if archives.is_archive(path)]
            if ambiguous := [path for path in self._archives if self._is_ambiguous(path, trace)]:
                self._stand_ins = {path: self._with_distinct_names(path) for path in ambiguous}
                trace, _ = self._trace()
            self.loaded = [found for line in trace if (found := self._identify(line))]
        except (FileNotFoundError, ValueError) as error:
            raise HandOver(f"an archive of the link cannot be read ({error})") from None
        if scripts := list(filter(_lays_out_sections, self.opened)):
            raise HandOver(f"the script '{scripts[0]}' may know objects by their names")
        self._unchanged = {item for item in self.loaded if item.member is None}

    def prevailing(self) -> list[set[bytes]]:
        """For each bitcode file, the symbols whose definition the link takes from it."""
        with open(f"{self._joined}.resolution.txt", "rb") as file:
            lines = file.read().split(b"\n")[:-1]
        found: list[set[bytes]] = []
        prefix = b"\n"
        # A line with the file's name, and then `-r=FILE,SYMBOL,FLAGS` for each symbol.
        for line in lines:
            if line.startswith(prefix):
                name, _, flags = line.removeprefix(prefix).rpartition(b",")
                if b"p" in flags:
                    found[-1].add(name)
            else:
                prefix = b"-r=%s," % line
                found.append(set())
        if len(found) != sum(item.is_bitcode for item in self.loaded):
            raise HandOver("the name of a file or a symbol has a line break")
        return found

    def joined_bitcode(self, loaded: Sequence[Loaded]) -> bytes:
        """The one module that lld makes of these, in which all that nothing native uses is local."""
        if loaded != self.loaded:
            self._join(self.listing(loaded, self.options.spelled()), self._joined)
        with open(self._joined, "rb") as file:
            return file.read()

    def check_late_members(self, added: Set[str]) -> None:
        """lld's LTO puts a member that only code generation asks for before the compiled code, and a second link after.

        That changes nothing, unless it has constructors. `added` are the calls that code generation has added.
        """
        wanted, loaded = set(map(os.fsencode, added)), {item.content for item in self.loaded}
        for archive in self._archives:
            indexed = archives.indexed_symbols(archive)
            for name, content in self._members(archive) if indexed is None or wanted & indexed else ():
                if content.startswith(elf.MAGIC) and content not in loaded and re.search(_STRUCTORS, content):
                    symbols = Relocatable(content).symbols(globals_only=True)
                    if any(symbol.is_defined and symbol.name in wanted for symbol in symbols):
                        raise HandOver(f"{archive}({name}) has constructors, and only code generation asks for it")

    def reports(self) -> ToolRun:
        """What lld has to say of the original files, which a second link would not repeat."""
        if not self._has_warnings and all(o.effect is not Effect.REPORTS_RESOLUTION for o in self.options.all):
            return ToolRun(0, b"", "")
        run = self._join(self.options.spelled(Effect.REPORTS_RESOLUTION), f"{self._joined}.again")
        return run._replace(messages=re.sub(_OF_OUR_OWN_OPTIONS, "", run.messages))

    def listing(self, loaded: Sequence[Loaded], arguments: Sequence[str], last: Iterable[str] = ()) -> list[str]:
        """Arguments for the same link, with exactly these objects.

        The original `arguments` stay for their options and shared libraries. Archives move to the end, where they can
        displace nothing, but still supply what code generation has come to need.
        """
        objects = [argument for item in loaded for argument in self._spell(item)]
        plain = [path for path in self.opened if path not in self._archives and _is_object(path)]
        dropped = [_remap(path, os.devnull) for path in (*plain, *self._archives)]
        unused = set(plain) - {item.path for item in self.loaded}
        spare = ["--no-whole-archive"]
        for path in self.opened:
            if path in unused:
                spare += ["--start-lib", _respelled(path), "--end-lib"]
            elif path in self._archives:
                spare.append(_respelled(path))
        return [*dropped, *objects, *last, *arguments, *spare]

    def write(self, name: str, content: bytes) -> str:
        """A new scratch file. Messages and `--exclude-libs` go by its name."""
        directory = os.path.join(self.scratch, f"file-{next(self._file_numbers)}")
        os.mkdir(directory)
        path = os.path.join(directory, os.path.basename(name))
        with open(path, "wb") as file:
            file.write(content)
        return path

    def in_response_file(self, arguments: Iterable[str]) -> list[str]:
        return ["@" + self.write("arguments", response_file(arguments))]

    @property
    def _joined(self) -> str:
        return os.path.join(self.scratch, "joined.bc")

    def _join(self, arguments: Sequence[str], output: str) -> ToolRun:
        run = self._toolchain.run("ld.lld", self.in_response_file([*arguments, *_ONLY_JOIN, "-o", output]))
        if run.status:
            raise HandOver(f"lld cannot join the bitcode: {first_error(run.messages)}")
        return run

    def _trace(self) -> tuple[list[str], list[str]]:
        """What lld loads, in order, and every file that it opens."""
        remaps = [_remap(path, stand_in) for path, stand_in in self._stand_ins.items()]
        run = self._join([*remaps, *self.options.spelled(), *_TELL_ALL], self._joined)
        self._has_warnings = "ld.lld: warning: " in run.messages
        logged = dict.fromkeys(re.findall(r"(?m)^ld\.lld: (.*)", run.messages))
        return os.fsdecode(run.output).split("\n")[:-1], list(filter(os.path.isfile, logged))

    def _is_ambiguous(self, archive: str, trace: Sequence[str]) -> bool:
        traced = {line.removeprefix(archive) for line in trace if line.startswith(f"{archive}(")}
        counts = Counter(f"({member.name})" for member in self._members(archive)) if traced else Counter()
        return any(counts[name] > 1 for name in traced)

    def _with_distinct_names(self, archive: str) -> str:
        numbered = (member._replace(name=f"{at}-{member.name}") for at, member in enumerate(self._members(archive)))
        return self.write(archive, archives.pack(numbered))

    def _identify(self, line: str) -> Loaded | None:
        """None for a shared library."""
        if line in self.opened:
            if _is_object(line):
                with open(line, "rb") as file:
                    return Loaded(line, None, self._as_lld_reads(file.read()))
            if elf.is_shared_library(_head_of(line)):
                return None
        for archive in self._archives:
            if line.startswith(f"{archive}("):
                wanted = line[len(archive) + 1 : -1]
                for name, content in self._members(self._stand_ins.get(archive, archive)):
                    if name == wanted:
                        return Loaded(archive, name, self._as_lld_reads(content))
        raise HandOver(f"lld loads '{line}', which is no object that can be listed")

    def _as_lld_reads(self, content: bytes) -> bytes:
        return (self._takes_fat_bitcode and bitcode_in(content)) or content

    def _spell(self, item: Loaded) -> list[str]:
        if item.member is not None:
            alone = self.write(item.path, archives.pack([archives.Member(item.member, item.content)]))
            return ["--whole-archive", alone, "--no-whole-archive"]
        return [_respelled(item.path) if item in self._unchanged else self.write(item.path, item.content)]


def bitcode_in(content: bytes) -> bytes:
    """That of a bitcode file or a fat object. Empty for any other file."""
    if bitstream.is_bitcode(content):
        return content
    return content[elf.find_section(content, _FAT_SECTION) or slice(0)] if _FAT_SECTION.encode() in content else b""


def first_error(messages: str) -> str:
    return (messages.partition("error: ")[2] or messages).partition("\n")[0]


def _head_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(elf.HEADER_BYTES)


def _is_object(path: str) -> bool:
    head = _head_of(path)
    return bitstream.is_bitcode(head) or (head.startswith(elf.MAGIC) and not elf.is_shared_library(head))


def _lays_out_sections(path: str) -> bool:
    if _head_of(path).startswith((elf.MAGIC, archives.MAGIC, archives.THIN_MAGIC)) or _is_object(path):
        return False
    with open(path, "rb") as file:
        return b"SECTIONS" in file.read()


def _remap(path: str, replacement: str) -> str:
    # The path is read as a pattern, which ends at the first `=`.
    return "--remap-inputs=" + re.sub(r"[=*\[\\{]", "?", path) + f"={replacement}"


def _respelled(path: str) -> str:
    """The same file, under a name that is not remapped."""
    directory, name = os.path.split(path)
    return as_operand(os.path.join(directory, os.curdir, os.curdir, name))
