"""All that depends on LLVM's version. To move to the next one, start here, then run `make bindings`."""

MAJOR = 22

LIBRARY_NAMES = (f"libLLVM.so.{MAJOR}.1", f"libLLVM-{MAJOR}.so")
CLANG_LIBRARY_NAME = f"libclang-cpp.so.{MAJOR}.1"
SYMBOL_VERSION = f"LLVM_{MAJOR}.".encode()

# Debian and Ubuntu, Fedora, Gentoo, Arch and Alpine.
SYSTEM_PREFIXES = (
    f"/usr/lib/llvm-{MAJOR}",
    f"/usr/lib64/llvm{MAJOR}",
    f"/usr/lib/llvm/{MAJOR}",
    f"/usr/lib/llvm{MAJOR}",
)
DEBIAN_PACKAGES = f"llvm-{MAJOR} clang-{MAJOR} lld-{MAJOR}"
DEBIAN_OFFLOAD_PACKAGES = f"libomp-{MAJOR}-dev liboffload-{MAJOR}-dev"
CONDA_PACKAGES = (f"libllvm{MAJOR}", *(f"{name}={MAJOR}" for name in ("llvm-tools", "clang", "clangxx", "lld")))
# The Rust release with this LLVM, as conda-forge has it.
TUNED_PACKAGE = ("rust", "1.96.0")
TUNED_LIBRARY_NAME = f"libLLVM.so.{MAJOR}.1-rust-{TUNED_PACKAGE[1]}-stable"

BACKENDS = (
    "AArch64", "AMDGPU", "ARM", "AVR", "BPF", "Hexagon", "Lanai", "LoongArch", "M68k", "MSP430", "Mips",
    "NVPTX", "PowerPC", "RISCV", "SPIRV", "Sparc", "SystemZ", "VE", "WebAssembly", "X86", "XCore", "Xtensa",
)  # fmt: skip
BACKEND_COMPONENTS = ("TargetInfo", "Target", "TargetMC", "AsmPrinter", "AsmParser")


class Bitstream:
    """How this version's writer lays out bitcode."""

    MODULE_ABBREVIATION_WIDTH = 3
    FUNCTION_BLOCK, FUNCTION_ABBREVIATION_WIDTH = 12, 5
    CONSTANTS_BLOCK, CONSTANTS_ABBREVIATION_WIDTH = 11, 4
    SYMBOL_TABLE_BLOCK, SYMBOL_TABLE_ABBREVIATION_WIDTH = 14, 4
    THIN_SUMMARY_BLOCK, FULL_SUMMARY_BLOCK, SUMMARY_ABBREVIATION_WIDTH = 20, 24, 4
    STRINGS_BLOCK, LINKER_SYMBOLS_BLOCK, LINKER_SYMBOLS_VERSION = 23, 25, 3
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
    SUCCESSORS, CLUSTERS, CALLS = 1 << 2, 1 << 3, 1 << 5
    KNOWN_FEATURES = SUCCESSORS | CLUSTERS | CALLS
