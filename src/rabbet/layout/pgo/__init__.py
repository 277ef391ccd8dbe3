"""LLVM's own profile-guided optimization, of each module as a whole, as clang does it."""
