"""Profiles, the counters that make them, and the order of blocks and functions that follows from them."""
