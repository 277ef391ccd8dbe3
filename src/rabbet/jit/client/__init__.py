"""`rabbet.JIT`, in the user's process: it resolves symbols and maps code, and never loads LLVM."""
