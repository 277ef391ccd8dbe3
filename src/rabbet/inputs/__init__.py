"""From what users have (sources, IR text, bitcode, native files) to modules, and joining modules."""
