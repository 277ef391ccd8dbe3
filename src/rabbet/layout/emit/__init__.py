"""Stage 3: code with an address map, with counters, or in the planned order."""
