"""The formats of a trace and of its table. Reading them needs no LLVM."""
