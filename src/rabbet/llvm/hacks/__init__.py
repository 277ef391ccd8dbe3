"""All that leans on the insides of libLLVM, or of its formats. With a new LLVM, check these first.

Each module has canary tests in `tests/fast/llvm/`, which name it when they fail. So have the numbers in
`toolchain/version.py` that no header of the C API declares.
"""
