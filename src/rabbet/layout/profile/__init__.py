"""Stage 1: profiles, from counters or from perf, and their file."""
