"""The only code that touches libLLVM. LLVM can abort, so it is loaded in worker processes only."""
