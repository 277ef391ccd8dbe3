"""Running work: the session, its flows, the pool of workers, the cache and the cluster."""
