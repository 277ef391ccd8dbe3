"""Stage 2: which symbols go into which part. Plain data in and out; no LLVM."""
