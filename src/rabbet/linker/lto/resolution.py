"""Asking lld which files a link is made of. It alone decides; we only read its trace, and repeat it as a list."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import cache
from typing import NamedTuple

from rabbet.inputs.bitcode_files import bitcode_in
from rabbet.linker.lto.inputs import Verdicts
from rabbet.linker.lto.options import Effect, LldOptions
from rabbet.llvm.hacks import bitstream
from rabbet.llvm.hacks.linker_symbols import without_module
from rabbet.system import archives, elf
from rabbet.system.arguments import response_file
from rabbet.system.errors import HandOver
from rabbet.system.files import read_file, write_in
from rabbet.system.relocatable import Relocatable
from rabbet.toolchain.tools import Toolchain, ToolRun, as_operand

# Stop once the bitcode is joined. No module has this name, so none with a ThinLTO summary is compiled.
_ONLY_JOIN = ("--lto-emit-llvm", "--lto-O0", "--thinlto-single-module=\n", "--no-color-diagnostics")
_TELL_ALL = ("--trace", "--verbose", "--save-temps=resolution")
_OF_OUR_OWN_OPTIONS = r"(?m)^warning: \[ThinLTO\] No module compiled\n?"
_WARNING = "ld.lld: warning: "
_IN_PATTERNS = r"[=*?\[\\{]"
_STRUCTORS = rb"\.(init_array|fini_array|ctors|dtors)"


class Loaded(NamedTuple):
    """An object that takes part in the link."""

    path: str
    member: str | None
    content: bytes

    @property
    def is_bitcode(self) -> bool:
        return bitstream.is_bitcode(self.content)

    @property
    def name(self) -> str:
        return f"{self.path}({self.member})" if self.member else self.path


class Resolution:
    """Raises HandOver if the link fails, or is of a kind that a list of files cannot repeat."""

    def __init__(self, toolchain: Toolchain, options: LldOptions, scratch: str) -> None:
        self._toolchain, self.options, self.scratch = toolchain, options, scratch
        self._file_numbers = itertools.count(len(os.listdir(scratch)))  # An earlier attempt may have left some.
        self._members = cache(archives.read_members)
        self._content = cache(read_file)
        self._takes_fat_bitcode = options.is_on("fat-lto-objects")
        self._has_warnings = False
        try:
            # Loading the modules would take most of a rebuild, so lld gets only their symbols.
            self._stand_ins = self._without_modules()
            self.loaded = self._load()
        except (HandOver, OSError, ValueError):
            self._stand_ins = {}
            try:
                self.loaded = self._load()
            except (FileNotFoundError, ValueError) as error:
                raise HandOver(f"an archive of the link cannot be read ({error})") from None
        if scripts := list(filter(_lays_out_sections, self.opened)):
            raise HandOver(f"the script '{scripts[0]}' may know objects by their names")
        self._unchanged = {item.path: item.content for item in self.loaded if item.member is None}

    def verdicts(self) -> list[Verdicts]:
        """For each bitcode file."""
        lines = read_file(f"{self._joined}.resolution.txt").decode("utf-8", "surrogateescape").split("\n")[:-1]
        found: list[list[tuple[str, str, str]]] = []
        prefix = "\n"
        # A line with the file's name, and then `-r=FILE,SYMBOL,LETTERS` for each symbol.
        for line in lines:
            if line.startswith(prefix):
                found[-1].append(line[len(prefix) :].rpartition(","))
            else:
                prefix = f"-r={line},"
                found.append([])
        if len(found) != sum(item.is_bitcode for item in self.loaded):
            raise HandOver("the name of a file or a symbol has a line break")
        return [
            Verdicts(*({symbol for symbol, _, letters in symbols if letter in letters} for letter in "plxr"))
            for symbols in found
        ]

    def joined_bitcode(self, loaded: Sequence[Loaded]) -> bytes:
        """The one module that lld makes of these, in which all that nothing native uses is local."""
        if loaded != self.loaded:
            self._join(self.listing(loaded, self.options.spelled()), self._joined)
        elif self._stand_ins:
            self._has_warnings = _WARNING in self._join(self.options.spelled(), self._joined).messages
        return read_file(self._joined)

    def check_late_members(self, added: Set[bytes]) -> None:
        """lld's LTO puts a member that only code generation asks for before the compiled code, and a second link after.

        That changes nothing, unless it has constructors. `added` are the calls that code generation has added.
        """
        loaded = {item.content for item in self.loaded if not item.is_bitcode}
        for archive in self._archives:
            indexed = archives.indexed_symbols(archive)
            for name, content in self._members(archive) if indexed is None or added & indexed else ():
                if content.startswith(elf.MAGIC) and content not in loaded and re.search(_STRUCTORS, content):
                    symbols = Relocatable(content).symbols(globals_only=True)
                    if any(symbol.is_defined and symbol.name in added for symbol in symbols):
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
        return write_in(directory, os.path.basename(name), content)

    def write_quickly(self, name: str, content: bytes) -> str:
        """Like `write`, if the name may have a prefix. A directory for each would cost more than the file."""
        return write_in(self.scratch, f"file-{next(self._file_numbers)}-{name}", content)

    def in_response_file(self, arguments: Iterable[str]) -> list[str]:
        return ["@" + self.write_quickly("arguments", response_file(arguments))]

    @property
    def _joined(self) -> str:
        return os.path.join(self.scratch, "joined.bc")

    def _join(self, arguments: Sequence[str], output: str) -> ToolRun:
        run = self._toolchain.run("ld.lld", self.in_response_file([*arguments, *_ONLY_JOIN, "-o", output]))
        if run.status:
            raise HandOver(f"lld cannot join the bitcode: {first_error(run.messages)}")
        return run

    def _load(self) -> list[Loaded]:
        trace = self._trace()
        if ambiguous := [path for path in self._archives if self._is_ambiguous(path, trace)]:
            self._stand_ins |= {path: self._with_numbered_members(path, self._members(path)) for path in ambiguous}
            trace = self._trace()
        return [found for line in trace if (found := self._identify(line))]

    def _trace(self) -> list[str]:
        """What lld loads, in order. Also notes every file that it opens."""
        originals = {stand_in: path for path, stand_in in self._stand_ins.items()}
        remaps = [_remap(path, stand_in) for path, stand_in in self._stand_ins.items()]
        run = self._join([*remaps, *self.options.spelled(), *_TELL_ALL], self._joined)
        self._has_warnings = _WARNING in run.messages
        logged = (originals.get(path, path) for path in re.findall(r"(?m)^ld\.lld: (.*)", run.messages))
        self.opened = dict.fromkeys(filter(os.path.isfile, logged))
        self._archives = [path for path in self.opened if archives.is_archive(path)]
        return [originals.get(line, line) for line in os.fsdecode(run.output).split("\n")[:-1]]

    def _without_modules(self) -> dict[str, str]:
        """Stand-ins for the bitcode that the command line names. What this misses, lld loads whole."""
        stand_ins = {}
        for path in filter(os.path.isfile, self.options.likely_inputs()):
            if re.search(_IN_PATTERNS, path):
                continue
            if _head_of(path).startswith(bitstream.MAGIC):
                if symbols := without_module(self._content(path)):
                    stand_ins[path] = self.write_quickly("symbols.o", symbols)
            elif archives.is_archive(path) and _starts_with_bitcode(path):
                members = [m._replace(content=without_module(m.content) or m.content) for m in self._members(path)]
                stand_ins[path] = self._with_numbered_members(path, members)
        return stand_ins

    def _is_ambiguous(self, archive: str, trace: Sequence[str]) -> bool:
        traced = {line.removeprefix(archive) for line in trace if line.startswith(f"{archive}(")}
        if not traced or archive in self._stand_ins:
            return False
        counts = Counter(f"({member.name})" for member in self._members(archive))
        return any(counts[name] > 1 for name in traced)

    def _with_numbered_members(self, archive: str, members: Sequence[archives.Member]) -> str:
        return self.write(archive, archives.pack(m._replace(name=str(at)) for at, m in enumerate(members)))

    def _identify(self, line: str) -> Loaded | None:
        """None for a shared library."""
        if line in self.opened:
            if _is_object(line):
                return Loaded(line, None, self._as_lld_reads(self._content(line)))
            if elf.is_shared_library(_head_of(line)):
                return None
        for archive in self._archives:
            if line.startswith(f"{archive}("):
                wanted, members = line[len(archive) + 1 : -1], self._members(archive)
                is_numbered = archive in self._stand_ins
                for name, content in [members[int(wanted)]] if is_numbered else members:
                    if is_numbered or name == wanted:
                        return Loaded(archive, name, self._as_lld_reads(content))
        raise HandOver(f"lld loads '{line}', which is no object that can be listed")

    def _as_lld_reads(self, content: bytes) -> bytes:
        return (self._takes_fat_bitcode and bitcode_in(content)) or content

    def _spell(self, item: Loaded) -> list[str]:
        if item.member is not None:
            alone = self.write(item.path, archives.pack([archives.Member(item.member, item.content)]))
            return ["--whole-archive", alone, "--no-whole-archive"]
        is_unchanged = self._unchanged.get(item.path) == item.content
        return [_respelled(item.path) if is_unchanged else self.write(item.path, item.content)]


def first_error(messages: str) -> str:
    return (messages.partition("error: ")[2] or messages).partition("\n")[0]


def _starts_with_bitcode(archive: str) -> bool:
    with open(archive, "rb") as file:
        return archives.is_thin(archive) or archives.first_member(file).startswith(bitstream.MAGIC)


def _head_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(elf.HEADER_BYTES)


def _is_object(path: str) -> bool:
    head = _head_of(path)
    return bitstream.is_bitcode(head) or (head.startswith(elf.MAGIC) and not elf.is_shared_library(head))


def _lays_out_sections(path: str) -> bool:
    if _head_of(path).startswith((elf.MAGIC, archives.MAGIC, archives.THIN_MAGIC)) or _is_object(path):
        return False
    return b"SECTIONS" in read_file(path)


def _remap(path: str, replacement: str) -> str:
    # The path is read as a pattern, which ends at the first `=`.
    return "--remap-inputs=" + re.sub(_IN_PATTERNS, "?", path) + f"={replacement}"


def _respelled(path: str) -> str:
    """The same file, under a name that is not remapped."""
    directory, name = os.path.split(path)
    return as_operand(os.path.join(directory, os.curdir, os.curdir, name))
