"""Prefetching what a profile has seen to miss the cache, in a part's optimized IR."""
