"""x86-64, by the System V psABI."""

from rabbet.arch.interface import Architecture, Relocations

ARCHITECTURE = Architecture(
    name="x86_64",
    title="x86-64",
    vendor="pc",
    backend="X86",
    baseline_processor="x86-64",
    march_prefix="",
    elf_machine=62,
    lld_emulations=("elf_x86_64",),
    relocations=Relocations(absolute=1, relative=2, jump_slot=7, global_data=6, calls=(4,)),
    largest_page=4 << 10,
    long_double="x86_fp80",
    assembler_reset=".att_syntax\n.code64\n",
    runtime_flags=("-fcf-protection=none",),
    float_constraint="x",
    patchpoint_bytes=15,
    thread_address_space=257,  # %fs
)
