"""Running compile tasks on any executor, and on Dask."""
