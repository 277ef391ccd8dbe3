"""How clang spells offloading in IR: the runtimes' calls, the registration of symbols, and the kernels."""
