"""LTO on the inputs themselves, which are never joined. `steps.py` lists the steps."""
