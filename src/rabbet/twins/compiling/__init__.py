"""From a trace to an IR function with guards. `pipeline.py` lists the steps."""
