"""Rabbet beside LLVM's own tools, on real programs. Run `make bench`."""
