"""Which modules may be merged, and the format that holds them as one."""
