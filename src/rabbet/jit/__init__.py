"""The lazy JIT. A server process cuts, compiles and links; the process that runs the code only maps it."""
