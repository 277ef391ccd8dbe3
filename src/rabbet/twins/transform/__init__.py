"""Twinning and cloning a module. `pipeline.py` lists the steps. They all run in a worker."""
