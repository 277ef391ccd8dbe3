"""What a triple says, without LLVM. This knows of LLVM's other targets too, which have no folder here."""

_SYNONYMS = {"amd64": "x86_64", "arm64": "aarch64"}
_GPUS = ("nvptx", "amdgcn", "amdgpu", "r600", "spir")
_X86 = ("x86", "i386", "i486", "i586", "i686")
_WITH_LOCAL_ALIASES = (*_X86, "aarch64", "arm", "thumb", "riscv", "loongarch")


def processor_of(triple: str) -> str:
    name = triple.partition("-")[0]
    return _SYNONYMS.get(name, name)


def is_unspecified(triple: str) -> bool:
    # llvmlite writes "unknown-unknown-unknown" unless it is told otherwise.
    return processor_of(triple) in ("", "unknown")


def is_linux(triple: str) -> bool:
    return "-linux" in triple


def are_for_one_machine(triple: str, other: str) -> bool:
    """Whatever their vendors and C libraries."""
    return processor_of(triple) == processor_of(other) and is_linux(triple) == is_linux(other)


def is_gpu(triple: str) -> bool:
    return triple.startswith(_GPUS)


def prefers_local_aliases(triple: str) -> bool:
    """Whether code generation refers to a `dso_local` definition by a local label, which nothing can interpose on."""
    return processor_of(triple).startswith(_WITH_LOCAL_ALIASES)


def feature_for_fusing(triple: str) -> str:
    """The one without which no multiplication is fused with an addition. Empty if any processor may fuse them."""
    return "+fma" if processor_of(triple).startswith(_X86) else ""


def may_fuse(triple: str, processor: str, features: str) -> bool:
    """Whether code for a function with these attributes may fuse a multiplication with an addition."""
    is_baseline = processor_of(triple) == "x86_64" and processor in ("", "x86-64")
    return not is_baseline or "+avx" in features or "+fma" in features
