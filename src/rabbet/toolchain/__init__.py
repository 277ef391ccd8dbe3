"""Finds or installs LLVM. The only code that runs its tools."""
