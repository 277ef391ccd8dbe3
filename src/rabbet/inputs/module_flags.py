"""What a module flag does to the other modules that it is joined with, and so comes to govern.

Cutting needs no such care. Each part has every flag, and LLVM reads them there. Only three go into the target machine,
which `llvm/target.py` and `codegen/backend.py` see to: the code model, its threshold for large data, and the ABI.
"""

from collections.abc import Mapping, Sequence

from rabbet.llvm.module import Module

_HARMLESS = {
    # These choose among correct ways to reach a symbol.
    "PIC Level", "PIE Level", "RtLibUseGOT", "SemanticInterposition",
    # These are only the defaults for functions that LLVM makes.
    "uwtable", "frame-pointer", "probe-stack", "stack-probe-size",
    # LLVM keeps these only if all modules have them, as a linker does with the notes that they become.
    "cf-protection-branch", "cf-protection-return", "branch-target-enforcement", "branch-protection-pauth-lr",
    "guarded-control-stack", "sign-return-address", "sign-return-address-all", "sign-return-address-with-bkey",
    # These concern debug info and profiles.
    "Debug Info Version", "Dwarf Version", "DWARF64", "CodeView", "debug-info-assignment-tracking", "ProfileSummary",
    "CSProfileSummary", "CG Profile",
    # These tell how a module was made, or what it uses.
    "ThinLTO", "EnableSplitLTOUnit", "UnifiedLTO", "SDK Version", "openmp", "riscv-isa",
    "Unique Source File Identifier",
}  # fmt: skip
_GOVERNING = (
    "Code Model", "Large Data Threshold", "SmallDataLimit", "MaxTLSAlign", "direct-access-external-data", "target-abi",
    "override-stack-alignment", "NumRegisterParameters", "SkipRaxSetup", "wchar_size", "min_enum_size",
    "stack-protector-guard", "function_return_thunk_extern", "indirect_branch_cs_prefix", "kcfi", "cfi-", "cfguard",
    "Cross-DSO CFI", "CFI Canonical Jump Tables", "Virtual Function Elim", "nosanitize_", "alloc-token", "ehcontguard",
    "ms-kernel", "ptrauth-", "aarch64-elf-pauthabi", "nvvm-reflect-ftz", "amdhsa_", "amdgpu_", "openmp-device",
    "StrictVTablePointers", "RegCallv4", "exception-model",
)  # fmt: skip
_SAME_AS_NONE = {"Code Model": "i32 1", "wchar_size": "i32 4"}


def notable_flags(module: Module) -> dict[str, str]:
    """The printed value of each flag that is set, and is not known to be harmless."""
    values = ((name, value.printed) for name, value in module.flags().items() if name not in _HARMLESS)
    return {name: value for name, value in values if value not in ("i32 0", _SAME_AS_NONE.get(name))}


def disagreements(names: Sequence[str], flags: Sequence[Mapping[str, str]]) -> dict[str, str]:
    """For each flag that these modules do not all have alike, a sentence that says so."""
    found = {}
    for flag in sorted({flag for table in flags for flag in table}):
        holder, value = next((name, table[flag]) for name, table in zip(names, flags, strict=True) if flag in table)
        if others := [name for name, table in zip(names, flags, strict=True) if table.get(flag) != value]:
            found[flag] = f"the module flag '{flag}' of {holder} would govern {others[0]} too"
    return found


def changes_code(flag: str) -> bool:
    """False for one that this version of LLVM does not read."""
    return flag.startswith(_GOVERNING)
