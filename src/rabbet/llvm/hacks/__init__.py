"""All that leans on the insides of libLLVM, or of its formats. Check these first with a new LLVM."""
