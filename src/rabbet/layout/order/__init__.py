"""Stage 2: the order of blocks and functions. Plain data in and out; no LLVM."""
