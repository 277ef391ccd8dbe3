"""All that depends on LLVM's version. `RELEASES` has what differs between those that Rabbet works with.

The classes below it have what no header of the C API declares, and what has so far been the same in all of them.
"""

from collections.abc import Mapping
from typing import NamedTuple


class Release(NamedTuple):
    """A major version of LLVM. Each is written as its changes to the one before."""

    major: int
    tuned_rust: str
    """The Rust release on conda-forge whose libLLVM is this one. Empty if there is none."""
    value_kinds: Mapping[int, int]
    opcodes: Mapping[int, int]
    """These two lead from the numbers of its C API to those in `llvm/enums.py`, where they differ."""
    size_levels: Mapping[str, str]
    """The level of the optimizer's pipeline for -Os and for -Oz."""
    linker_symbols: int
    """The version of the symbol table in its bitcode."""
    raw_profile: int
    """The version of the counts that its instrumented programs write."""
    has_assembly_fragments: bool
    """Whether module-level assembly is a list of pieces, each for its own processor."""
    text_marks: tuple[bytes, ...]
    """What tells its IR text from that of the version before, whose parser may not take it."""

    @property
    def library_names(self) -> tuple[str, ...]:
        return f"libLLVM.so.{self.major}.1", f"libLLVM-{self.major}.so"

    @property
    def clang_library_name(self) -> str:
        return f"libclang-cpp.so.{self.major}.1"

    @property
    def debian_packages(self) -> str:
        return " ".join(f"{name}-{self.major}" for name in ("llvm", "clang", "lld"))


_LLVM_22 = Release(
    major=22,
    tuned_rust="1.96.0",
    value_kinds={},
    opcodes={},
    size_levels={"s": "s", "z": "z"},
    linker_symbols=3,
    raw_profile=10,
    has_assembly_fragments=False,
    text_marks=(),
)
_LLVM_23 = _LLVM_22._replace(
    major=23,
    tuned_rust="",
    # Constant bytes are a new kind, in the middle of the others. Here they come last.
    value_kinds={19: 28} | {kind + 1: kind for kind in range(19, 28)},
    # `br` is two instructions.
    opcodes={70: 2, 71: 2},
    # The functions' attributes alone now ask for small code.
    size_levels={"s": "2", "z": "2"},
    linker_symbols=4,
    raw_profile=11,
    has_assembly_fragments=True,
    text_marks=(b"clang version 23.", b" f0x", b"\nmodule asm(", b"\nmodule asm\n", b" denormal_fpenv("),
)

RELEASES = {release.major: release for release in (_LLVM_22, _LLVM_23)}
OLDEST, NEWEST = min(RELEASES), max(RELEASES)

# Debian and Ubuntu, Fedora, Gentoo, Arch and Alpine.
SYSTEM_PREFIXES = ("/usr/lib/llvm-{}", "/usr/lib64/llvm{}", "/usr/lib/llvm/{}", "/usr/lib/llvm{}")

BACKENDS = (
    "AArch64", "AMDGPU", "ARM", "AVR", "BPF", "Hexagon", "Lanai", "LoongArch", "M68k", "MSP430", "Mips",
    "NVPTX", "PowerPC", "RISCV", "SPIRV", "Sparc", "SystemZ", "VE", "WebAssembly", "X86", "XCore", "Xtensa",
)  # fmt: skip
BACKEND_COMPONENTS = ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser")


class Bitstream:
    """How the writer lays out bitcode."""

    MODULE_ABBREVIATION_WIDTH = 3
    FUNCTION_BLOCK, FUNCTION_ABBREVIATION_WIDTH = 12, 5
    CONSTANTS_BLOCK, CONSTANTS_ABBREVIATION_WIDTH = 11, 4
    SYMBOL_TABLE_BLOCK, SYMBOL_TABLE_ABBREVIATION_WIDTH = 14, 4
    THIN_SUMMARY_BLOCK, FULL_SUMMARY_BLOCK, SUMMARY_ABBREVIATION_WIDTH = 20, 24, 4
    STRINGS_BLOCK, LINKER_SYMBOLS_BLOCK = 23, 25
    BLOCK_ADDRESS_RECORD = 21
    INLINE_ASSEMBLY_RECORD = 30


class Operand:
    """Where debug metadata keeps the fields that the C API has no getter for."""

    UNIT_FILE = 0
    UNIT_ENUMS, UNIT_RETAINED_TYPES, UNIT_GLOBALS, UNIT_IMPORTS, UNIT_MACROS = 4, 5, 6, 7, 8
    FILE_NAME, FILE_CHECKSUM = 0, 2
    EXPRESSION_VARIABLE = 0
    VARIABLE_SCOPE = 0
    VARIABLE_NAME, VARIABLE_TYPE = 1, 3
    BLOCK_SCOPE = 1
    SUBPROGRAM_NAME, SUBPROGRAM_LINKAGE_NAME, SUBPROGRAM_UNIT = 2, 3, 5


class MemoryEffects:
    """The value of the attribute `memory`: for each kind of memory, a bit for reading and one for writing."""

    READS_ARGUMENTS, WRITES_ARGUMENTS, INACCESSIBLE, OTHER = 1, 2, 3 << 2, 3 << 6
    ANY = (1 << 12) - 1


class AddressMap:
    """The section of `-basic-block-address-map`."""

    SECTION_TYPE, VERSION = 0x6FFF4C0A, 5
    ENTRIES, FREQUENCIES, SUCCESSORS, CLUSTERS, CALLS, HASHES = 1, 1 << 1, 1 << 2, 1 << 3, 1 << 5, 1 << 6
    KNOWN_FEATURES = ENTRIES | FREQUENCIES | SUCCESSORS | CLUSTERS | CALLS | HASHES
