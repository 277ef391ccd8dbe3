"""The only code that touches libLLVM. LLVM can abort, so it is loaded only in workers and in the JIT's server."""
