"""AArch64, little-endian, by the AAPCS64."""

from rabbet.arch.interface import Architecture, Relocations

ARCHITECTURE = Architecture(
    name="aarch64",
    title="AArch64",
    vendor="unknown",
    backend="AArch64",
    baseline_processor="generic",
    march_prefix="armv",
    elf_machine=183,
    lld_emulations=("aarch64linux", "aarch64elf"),
    relocations=Relocations(absolute=257, relative=261, jump_slot=1026, global_data=1025, calls=(282, 283)),
    largest_page=64 << 10,
    long_double="fp128",
    assembler_reset="",
    runtime_flags=("-mno-outline-atomics", "-mbranch-protection=none"),
    float_constraint="w",
    patchpoint_bytes=20,
    thread_address_space=0,
)
