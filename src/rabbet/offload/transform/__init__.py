"""The changes to the host and its devices. `pipeline.py` lists them in order. They all run in a worker."""
